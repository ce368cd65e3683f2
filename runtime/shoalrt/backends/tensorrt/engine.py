"""A loaded engine, as the `Model` of a GPU session. Use it only inside `cuda.current()`."""

from collections.abc import Mapping
from typing import Any

from shoalrt.backends.tensorrt.flavours import Flavour, failure, logger
from shoalrt.errors import BackendError


class Engine:
    """`compiled` is what `compiled_kernels` gave last time. RTX ignores any from another GPU."""

    def __init__(self, flavour: Flavour, plan: bytes, compiled: bytes = b"") -> None:
        self._trt = trt = flavour.bindings()
        self._runtime = trt.Runtime(logger(trt))
        self._engine = self._runtime.deserialize_cuda_engine(plan)
        if self._engine is None:
            raise failure(trt, "load the engine")
        self._config: Any = None
        self._kernels: Any = None
        if flavour.rtx:
            self._config = self._engine.create_runtime_config()
            # Only RTX knows when it has finished compiling, so it captures its own CUDA graph.
            self._config.cuda_graph_strategy = trt.CudaGraphStrategy.WHOLE_GRAPH_CAPTURE
            self._kernels = self._config.create_runtime_cache()
            if compiled:
                self._kernels.deserialize(compiled)
            self._config.set_runtime_cache(self._kernels)

    def runner(self, stream: int) -> "_Runner":
        trt, engine, outputs = self._trt, self._engine, {}
        for name in map(engine.get_tensor_name, range(engine.num_io_tensors)):
            if engine.get_tensor_mode(name) == trt.TensorIOMode.OUTPUT:
                if engine.get_tensor_dtype(name) != trt.float32:
                    raise BackendError(f"The model's {name} is not float32. Export it again.")
                outputs[name] = tuple(engine.get_tensor_shape(name))
        if self._config is None:
            context = engine.create_execution_context()
        else:
            context = engine.create_execution_context(self._config)
        if context is None:
            raise failure(trt, "prepare the engine to run")
        return _Runner(trt, context, stream, outputs, needs_capture=self._config is None)

    def compiled_kernels(self) -> bytes:
        """What RTX has compiled for this GPU so far. Empty for TensorRT."""
        blob = None if self._kernels is None else self._kernels.serialize()
        return b"" if blob is None else bytes(blob)

    def close(self) -> None:
        del self._config, self._kernels, self._engine, self._runtime  # each before what it uses


class _Runner:
    def __init__(
        self,
        trt: Any,
        context: Any,
        stream: int,
        outputs: dict[str, tuple[int, ...]],
        *,
        needs_capture: bool,
    ) -> None:
        self._trt, self._context, self._stream = trt, context, stream
        self.outputs, self.needs_capture = outputs, needs_capture

    def bind(self, addresses: Mapping[str, int]) -> None:
        for name, address in addresses.items():
            if not self._context.set_tensor_address(name, address):
                raise failure(self._trt, f"bind {name}")

    def enqueue(self) -> None:
        if not self._context.execute_async_v3(self._stream):
            raise failure(self._trt, "run the engine")

    def close(self) -> None:
        del self._context

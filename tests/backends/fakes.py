"""Stand-ins for the CUDA driver and for TensorRT's runtime, neither of which starts without a GPU.

They prove only our own side: the order of our calls, and that each fits the real bindings by name
and arguments. They say nothing of how a GPU behaves. "Device" memory is host memory, and a stream
runs its work only when it is waited for, so that a missing wait gives wrong results.
"""

import ctypes
import re
import threading
from collections import Counter
from dataclasses import dataclass, field
from itertools import count
from types import SimpleNamespace

import numpy as np

from shoalrt.backends.gpu import Gpu

GPU = Gpu("Fake RTX 4060", "sm89", 8188, (13, 0))


class Driver:
    """Takes the place of `cuda.bindings.driver`, with its real handle types and enums."""

    def __init__(self, real, rehearse):
        self._real, self._rehearse = real, rehearse
        self._numbers, self._thread = count(1), threading.local()
        self.calls = Counter()
        self.live = {}
        """Whatever has been made and not yet released, by handle."""
        self.failing = set()
        """The functions that return an error."""

    def __getattr__(self, name):
        real = getattr(self._real, name)
        if not name.startswith("cu"):
            return real

        def call(*arguments):
            if self._rehearse:  # the real one converts its arguments before it seeks the driver
                try:
                    real(*arguments)
                except RuntimeError as error:
                    assert "driver" in str(error) or "libcuda" in str(error)
            if not re.match("cuInit|cuDevice|cuCtxPush", name):
                assert self.contexts, f"{name} was called with no current context"
            self.calls[name] += 1
            if name in self.failing:
                return self._real.CUresult.CUDA_ERROR_OUT_OF_MEMORY, None
            value = getattr(self, f"_{name}")(*arguments)
            return self._real.CUresult.CUDA_SUCCESS, *([] if value is None else [value])

        return call

    @property
    def contexts(self):
        return self._thread.__dict__.setdefault("contexts", [])

    @property
    def capture_mode(self):
        """This thread's, by the end of its name."""
        return self._mode().name.removeprefix("CU_STREAM_CAPTURE_MODE_")

    def _mode(self):
        default = self._real.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL
        return getattr(self._thread, "mode", default)

    def put(self, stream, work):
        stream = self.live[int(stream)]
        (stream.queue if stream.capture is None else stream.capture).append(work)

    def capturing(self, stream):
        return self.live[int(stream)].capture is not None

    def array(self, address, shape, dtype):
        return np.frombuffer(self.live[address], dtype).reshape(shape)

    def _make(self, kind, thing):
        self.live[number := next(self._numbers)] = thing
        return kind(number)

    def _release(self, handle):
        del self.live[int(handle)]

    _cuStreamDestroy = _cuGraphDestroy = _cuGraphExecDestroy = _release

    def _cuMemFree(self, address):
        assert not any(isinstance(s, _Stream) and s.queue for s in self.live.values())
        self._release(address)

    _cuMemFreeHost = _cuMemFree

    def _cuInit(self, flags):
        assert flags == 0

    def _cuDeviceGet(self, ordinal):
        return self._real.CUdevice(ordinal)

    def _cuDevicePrimaryCtxRetain(self, device):
        return self._real.CUcontext(1)

    def _cuCtxPushCurrent(self, context):
        self.contexts.append(context)

    def _cuCtxPopCurrent(self):
        return self.contexts.pop()

    def _cuThreadExchangeStreamCaptureMode(self, mode):
        before, self._thread.mode = self._mode(), mode
        return before

    def _cuMemHostAlloc(self, size, flags):
        memory = ctypes.create_string_buffer(b"\xff" * size, size)
        self.live[ctypes.addressof(memory)] = memory
        return ctypes.addressof(memory)

    def _cuMemAlloc(self, size):
        return self._real.CUdeviceptr(self._cuMemHostAlloc(size, 0))

    def _copy(self, target, source, size, stream):
        assert len(self.live[int(target)]) == len(self.live[int(source)]) == size
        self.put(stream, lambda: ctypes.memmove(int(target), int(source), size))

    def _cuMemcpyHtoDAsync(self, target, source, size, stream):
        assert isinstance(target, self._real.CUdeviceptr)
        self._copy(target, source, size, stream)

    def _cuMemcpyDtoHAsync(self, target, source, size, stream):
        assert isinstance(source, self._real.CUdeviceptr)
        self._copy(target, source, size, stream)

    def _cuStreamCreate(self, flags):
        return self._make(self._real.CUstream, _Stream())

    def _cuStreamSynchronize(self, handle):
        assert not self.capturing(handle)
        assert self.capture_mode == "THREAD_LOCAL", "another thread's capture could break this"
        queue = self.live[int(handle)].queue
        while queue:
            queue.pop(0)()

    def _cuStreamBeginCapture(self, handle, mode):
        self.live[int(handle)].capture = []

    def _cuStreamEndCapture(self, handle):
        stream = self.live[int(handle)]
        work, stream.capture = stream.capture, None
        return self._make(self._real.CUgraph, work)

    def _cuGraphInstantiate(self, graph, flags):
        return self._make(self._real.CUgraphExec, self.live[int(graph)])

    def _cuGraphLaunch(self, executable, stream):
        for work in self.live[int(executable)]:
            self.put(stream, work)


@dataclass
class _Stream:
    queue: list = field(default_factory=list)
    capture: list | None = None


def arities(method):
    """How many arguments a real method takes, by the signatures in its docstring."""
    counts = set()
    for signature in re.findall(r"\(self: (.*)\) ->", method.__doc__):
        most = len(re.findall(r"\w: ", re.sub(r" = <.*?>", " = ", signature)))
        counts.update(range(most - signature.count(" = "), most + 1))
    return counts


def like(real, **members):
    """An object with only these members, which the real class must have, with the same arity."""

    def checked(name, method):
        def call(*arguments):
            assert len(arguments) in arities(getattr(real, name)), name
            return method(*arguments)

        return call

    assert not set(members) - set(dir(real))
    fake = type(real.__name__, (), {"__slots__": tuple(members)})()
    for name, member in members.items():
        setattr(fake, name, checked(name, member) if callable(member) else member)
    return fake


class TensorRt:
    """The real bindings, but for `Runtime`. An engine computes `compute`, whatever its plan."""

    def __init__(self, real, driver, compute, shape):
        self._real, self._driver, self._shape = real, driver, shape
        self.compute = compute
        self.refused = set()
        """Plans that do not load."""
        self.capturable = True
        self.seen = SimpleNamespace(plans=[], compiled=[], configs=[], enqueues=0)

    def __getattr__(self, name):
        return getattr(self._real, name)

    def Runtime(self, logger):
        assert isinstance(logger, self._real.ILogger) and self._driver.contexts

        def deserialize(plan):
            self.seen.plans.append(plan)
            if plan not in self.refused:
                return self._engine()
            self._real.ILogger.log(logger, self._real.ILogger.Severity.ERROR, "Wrong\nversion")
            return None

        return like(self._real.Runtime, deserialize_cuda_engine=deserialize)

    def _engine(self):
        trt, outputs = self._real, self.compute(np.zeros(self._shape, np.uint8))
        names, mode = [*outputs, "image"], self._real.TensorIOMode
        rtx = hasattr(trt, "CudaGraphStrategy")
        return like(
            trt.ICudaEngine,
            num_io_tensors=len(names),
            get_tensor_name=names.__getitem__,
            get_tensor_mode=lambda name: mode.OUTPUT if name in outputs else mode.INPUT,
            get_tensor_dtype=lambda name: trt.float32 if name in outputs else trt.uint8,
            get_tensor_shape=lambda name: trt.Dims(outputs[name].shape),
            create_execution_context=self._context,
            **({"create_runtime_config": self._config} if rtx else {}),
        )

    def _config(self):
        compiled = like(
            self._real.IRuntimeCache,
            serialize=lambda: memoryview(b"compiled\nkernels"),
            deserialize=self.seen.compiled.append,
        )
        return like(
            self._real.IRuntimeConfig,
            cuda_graph_strategy=self._real.CudaGraphStrategy.DISABLED,
            create_runtime_cache=lambda: compiled,
            set_runtime_cache=lambda cache: cache is compiled,
        )

    def _context(self, *config):
        self.seen.configs += config
        driver, addresses = self._driver, {}

        def bind(name, address):
            addresses[name] = address
            return type(address) is int

        def run():
            image = driver.array(addresses["image"], self._shape, np.uint8)
            for name, values in self.compute(image).items():
                driver.array(addresses[name], values.shape, np.float32)[:] = values

        def enqueue(stream):
            assert type(stream) is int and driver.contexts
            self.seen.enqueues += 1
            driver.put(stream, run)
            return self.capturable or not driver.capturing(stream)

        return like(self._real.IExecutionContext, set_tensor_address=bind, execute_async_v3=enqueue)

"""The `cuda` backend: the portable FP16 graph on onnxruntime-gpu."""

import io
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import onnxruntime

from shoalrt.backends import cuda
from shoalrt.backends.agreement import Disagreement
from shoalrt.backends.check import checked_session
from shoalrt.backends.gpu import ORDINAL, Gpu, Unavailable, require_driver
from shoalrt.backends.gpu_session import GpuSession
from shoalrt.backends.onnx_runtime import cpu_options
from shoalrt.backends.session import INPUT
from shoalrt.bundle import Bundle
from shoalrt.errors import BackendError

PROVIDER, MEMORY = "CUDAExecutionProvider", "cuda"
INSTALL = (  # 1.24 leaves our Resize nodes on the CPU
    'pip uninstall onnxruntime onnxruntime-gpu; pip install "onnxruntime-gpu[cuda,cudnn]>=1.32"'
)


def open_cuda(bundle: Bundle, gpu: Gpu) -> GpuSession:
    if PROVIDER not in onnxruntime.get_available_providers():
        raise Unavailable(f"onnxruntime-gpu is not installed, or is overwritten. Run `{INSTALL}`.")
    if built_for := getattr(onnxruntime, "cuda_version", ""):
        require_driver(gpu, "onnxruntime-gpu", int(built_for.partition(".")[0]))
    onnxruntime.set_default_logger_severity(4)  # providers load outside any session's logger
    with redirect_stdout(io.StringIO()):
        onnxruntime.preload_dlls()  # CUDA and cuDNN, if they came from wheels
    graph = bundle.verified_path(bundle.graph("fp16"))
    try:
        return checked_session(_Model(graph, replay=True), bundle, gpu)
    except Disagreement:
        raise
    except BackendError:
        # It refuses CUDA graphs if it has to leave a node on the CPU, and a capture can fail in
        # the warm-up. That may leave a stream unusable, so everything is made anew.
        pass
    session = checked_session(_Model(graph, replay=False), bundle, gpu)
    session.capture_failed = True
    return session


class _Model:
    def __init__(self, graph: Path, *, replay: bool) -> None:
        self._graph, self._replay = graph, replay

    def runner(self, stream: int) -> "_Runner":
        return _Runner(self._graph, stream, replay=self._replay)

    def close(self) -> None:
        """Each runner has a whole ONNX Runtime session, so there is nothing else to release."""


class _Runner:
    needs_capture = False

    def __init__(self, graph: Path, stream: int, *, replay: bool) -> None:
        options = cpu_options(1)
        settings = {
            "device_id": str(ORDINAL),
            "user_compute_stream": str(stream),
            "enable_cuda_graph": str(int(replay)),
        }
        try:
            self._session = session = onnxruntime.InferenceSession(
                graph, options, [(PROVIDER, settings)], enable_fallback=False
            )
        except Exception as error:  # its errors share no base class
            raise BackendError(f"{graph}: ONNX Runtime cannot load it on CUDA: {error}") from error
        if PROVIDER not in session.get_providers():  # it raises nothing, and runs on the CPU
            raise BackendError(f"onnxruntime-gpu cannot load CUDA or cuDNN. Run `{INSTALL}`.")
        self.outputs = {output.name: tuple(output.shape) for output in session.get_outputs()}
        self._binding = session.io_binding()
        self._options = onnxruntime.RunOptions()
        self._options.add_run_config_entry("disable_synchronize_execution_providers", "1")
        # It keeps a CUDA graph for each calling thread. With one, it captures only in the warm-up.
        self._thread = ThreadPoolExecutor(1, "shoalrt-cuda")

    def bind(self, addresses: Mapping[str, int]) -> None:
        shape = self._session.get_inputs()[0].shape
        self._binding.bind_input(INPUT, MEMORY, ORDINAL, np.uint8, shape, addresses[INPUT])
        for name, shape in self.outputs.items():
            self._binding.bind_output(name, MEMORY, ORDINAL, np.float32, shape, addresses[name])

    def enqueue(self) -> None:
        if error := self._thread.submit(self._run).exception():
            raise BackendError(f"ONNX Runtime failed on the GPU: {error}") from error

    def _run(self) -> None:
        with cuda.current():  # it may allocate or wait here while another session captures
            self._session.run_with_iobinding(self._binding, self._options)

    def close(self) -> None:
        self._thread.shutdown()
        del self._binding, self._session

"""The backends that ONNX Runtime provides."""

from pathlib import Path

import onnxruntime

from shoalrt.arrays import Image
from shoalrt.backends.session import INPUT, Outputs
from shoalrt.bundle import Bundle
from shoalrt.errors import BackendError
from shoalrt.hardware import cpu_name, usable_cores


def cpu_options() -> onnxruntime.SessionOptions:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # failures are raised, and a library prints nothing
    options.intra_op_num_threads = usable_cores()
    # A waiting thread would otherwise spin, on a core that decoding or the next frame needs.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return options


class CpuSession:
    def __init__(self, graph: Path) -> None:
        self.device = cpu_name()
        try:
            self._session = onnxruntime.InferenceSession(
                graph, cpu_options(), ["CPUExecutionProvider"]
            )
        except Exception as error:  # its errors share no base class
            raise BackendError(f"{graph}: ONNX Runtime cannot load it: {error}") from error
        self._names = [output.name for output in self._session.get_outputs()]

    def __call__(self, image: Image) -> Outputs:
        if (session := self._session) is None:
            raise BackendError("The session is closed.")
        return dict(zip(self._names, session.run(None, {INPUT: image[None]}), strict=True))

    def close(self) -> None:
        self._session = None


def open_cpu(bundle: Bundle, *, int8: bool = False) -> CpuSession:
    """The FP32 graph, or with `int8` the 8-bit one if the bundle has it."""
    quantised = bundle.manifest.int8 if int8 else None
    return CpuSession(bundle.verified_path(quantised or bundle.graph("fp32")))

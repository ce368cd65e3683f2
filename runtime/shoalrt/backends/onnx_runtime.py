"""The CPU backends, on ONNX Runtime."""

import math
import threading
import time
from pathlib import Path

import onnxruntime

from shoalrt.arrays import Image
from shoalrt.backends.session import INPUT, Outputs, Session
from shoalrt.bundle import Bundle
from shoalrt.errors import BackendError
from shoalrt.hardware import cpu_name, usable_cores

SPIN_US = 500
"""Longer than any serial step of a graph, and much shorter than the wait for a live frame."""
CROWDED_S = 0.5
"""How long after two calls overlapped more are expected to."""


def cpu_options(threads: int | None = None, *, spin: bool = False) -> onnxruntime.SessionOptions:
    """A spinning thread takes up work sooner, but holds a core that decoding may need."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # failures are raised, and a library prints nothing
    options.intra_op_num_threads = threads or usable_cores()
    if spin:
        options.add_session_config_entry("session.intra_op.spin_duration_us", str(SPIN_US))
        options.add_session_config_entry("session.dynamic_block_base", "4")
    else:
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return options


def load_graph(
    graph: Path | bytes, options: onnxruntime.SessionOptions | None = None
) -> onnxruntime.InferenceSession:
    return onnxruntime.InferenceSession(graph, options or cpu_options(), ["CPUExecutionProvider"])


class CpuSession:
    def __init__(self, graph: Path, options: onnxruntime.SessionOptions | None = None) -> None:
        self.device = cpu_name()
        try:
            self._session = load_graph(graph, options)
        except Exception as error:  # its errors share no base class
            raise BackendError(f"{graph}: ONNX Runtime cannot load it: {error}") from error
        self._names = [output.name for output in self._session.get_outputs()]

    def __call__(self, image: Image) -> Outputs:
        if (session := self._session) is None:
            raise BackendError("The session is closed.")
        return dict(zip(self._names, session.run(None, {INPUT: image[None]}), strict=True))

    def close(self) -> None:
        self._session = None


class Int8Session:
    """A graph of hundreds of brief steps, loaded twice, as the best threading depends on the load.

    A lone call gets every core, spinning. Calls that overlap have other work to fill the cores.
    """

    def __init__(self, graph: Path) -> None:
        self._alone = CpuSession(graph, cpu_options(spin=True))
        self._crowded = CpuSession(graph, cpu_options(max(usable_cores() - 1, 1)))
        self.device = self._alone.device
        self._lock, self._running, self._overlapped_s = threading.Lock(), 0, -math.inf

    def __call__(self, image: Image) -> Outputs:
        with self._lock:
            now_s = time.monotonic()
            self._overlapped_s = now_s if self._running else self._overlapped_s
            session = self._crowded if now_s - self._overlapped_s < CROWDED_S else self._alone
            self._running += 1
        try:
            return session(image)
        finally:
            with self._lock:
                self._running -= 1

    def close(self) -> None:
        self._alone.close()
        self._crowded.close()


def open_cpu(bundle: Bundle, *, int8: bool = False) -> Session:
    """The FP32 graph, or with `int8` the 8-bit one if the bundle has it."""
    if int8 and bundle.manifest.int8:
        return Int8Session(bundle.verified_path(bundle.manifest.int8))
    return CpuSession(bundle.verified_path(bundle.graph("fp32")))

"""Device memory, streams and graphs, through NVIDIA's bindings to the CUDA driver.

The driver's interface is used and not the CUDA runtime's, which would demand a driver as new as
the bindings. Whatever is made here is released by the `ExitStack` given, inside `current()`.
"""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from importlib import import_module
from math import prod
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from shoalrt.backends.gpu import ORDINAL, Unavailable
from shoalrt.errors import BackendError


@cache
def driver() -> Any:
    try:
        return import_module("cuda.bindings.driver")
    except ImportError as error:
        raise Unavailable(
            "NVIDIA's CUDA bindings are not installed. Run `pip install cuda-bindings`."
        ) from error


def call(function: str, *arguments: object) -> Any:
    """Call the driver, and return the one value that it gives besides its status, if any."""
    status, *values = getattr(driver(), function)(*arguments)
    if status:
        raise BackendError(f"The GPU failed: {function} gave {status.name}. See `shoalrt doctor`.")
    return values[0] if values else None


def _release(function: str, handle: object) -> None:
    with suppress(BackendError):  # after a fault every call fails, and the first error is the news
        call(function, handle)


@cache
def _primary_context() -> Any:
    """The one that TensorRT, ONNX Runtime and PyTorch use too. It lasts as long as the process."""
    call("cuInit", 0)
    return call("cuDevicePrimaryCtxRetain", call("cuDeviceGet", ORDINAL))


@contextmanager
def current() -> Iterator[None]:
    """Give this thread our GPU and our capture mode, and afterwards whichever it had.

    ONNX Runtime captures graphs in the global mode. Meanwhile, a wait or an allocation on any
    thread that is in the default mode fails, and spoils the capture too.
    """
    with ExitStack() as restore:
        call("cuCtxPushCurrent", _primary_context())
        restore.callback(driver().cuCtxPopCurrent)
        before = call("cuThreadExchangeStreamCaptureMode", _thread_local_mode())
        restore.callback(driver().cuThreadExchangeStreamCaptureMode, before)
        yield


def _thread_local_mode() -> Any:
    """The capture mode in which one thread's capture does not restrict another's calls."""
    return driver().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL


class Stream:
    def __init__(self, owner: ExitStack) -> None:
        self._owner = owner
        self.handle = call("cuStreamCreate", driver().CUstream_flags.CU_STREAM_NON_BLOCKING)
        owner.callback(_release, "cuStreamDestroy", self.handle)

    def wait(self) -> None:
        call("cuStreamSynchronize", self.handle)

    def record(self, enqueue: Callable[[], None]) -> Callable[[], None]:
        """Capture what `enqueue` puts on this stream as a CUDA graph, and return its replay."""
        with ExitStack() as scratch:
            call("cuStreamBeginCapture", self.handle, _thread_local_mode())
            try:
                enqueue()
            finally:
                graph = call("cuStreamEndCapture", self.handle)
                scratch.callback(_release, "cuGraphDestroy", graph)
            executable = call("cuGraphInstantiate", graph, 0)
        self._owner.callback(_release, "cuGraphExecDestroy", executable)
        return lambda: call("cuGraphLaunch", executable, self.handle)


class Buffer:
    """A tensor on the device, and its twin in pinned memory, which copies need not wait for."""

    def __init__(self, shape: tuple[int, ...], dtype: DTypeLike, owner: ExitStack) -> None:
        self._size = size = prod(shape) * np.dtype(dtype).itemsize
        self._pinned = call("cuMemHostAlloc", size, 0)
        owner.callback(_release, "cuMemFreeHost", self._pinned)
        self.device = call("cuMemAlloc", size)
        owner.callback(_release, "cuMemFree", self.device)
        memory = (ctypes.c_char * size).from_address(self._pinned)
        self.host = np.frombuffer(memoryview(memory), dtype).reshape(shape)
        """Valid only until the owner closes: copy it before handing it on."""
        self.host.fill(0)

    def upload(self, stream: Stream) -> None:
        call("cuMemcpyHtoDAsync", self.device, self._pinned, self._size, stream.handle)

    def download(self, stream: Stream) -> None:
        call("cuMemcpyDtoHAsync", self._pinned, self.device, self._size, stream.handle)

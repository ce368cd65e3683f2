"""The session of every GPU backend: fixed buffers, a CUDA graph, and two frames in flight."""

import threading
import weakref
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Protocol

import numpy as np

from shoalrt.arrays import Image
from shoalrt.backends import cuda
from shoalrt.backends.session import INPUT, Outputs
from shoalrt.errors import BackendError

SLOTS = 2
"""Each has its own stream, so one frame's copies overlap another's arithmetic."""
WARM_UP = 3
"""Runs in which a library allocates, compiles and captures, before the first frame."""

Shapes = dict[str, tuple[int, ...]]


class Runner(Protocol):
    """A model tied to one CUDA stream. One thread at a time uses it."""

    outputs: Shapes
    """All are float32."""
    needs_capture: bool
    """False if its library does any capturing of CUDA graphs itself."""

    def bind(self, addresses: Mapping[str, int]) -> None:
        """Take the device address of the input and of each output, once."""

    def enqueue(self) -> None: ...

    def close(self) -> None: ...


class Model(Protocol):
    """What a GPU backend provides. It is only called inside `cuda.current()`."""

    def runner(self, stream: int) -> Runner: ...

    def close(self) -> None:
        """Called after its runners are closed."""


class GpuSession:
    """Runs `model` on pictures of `shape`, H x W x 3. It owns the model, even if it fails."""

    def __init__(self, model: Model, shape: tuple[int, ...], device: str) -> None:
        self.device, self._shape = device, shape
        with cuda.current(), ExitStack() as owner:
            owner.callback(model.close)
            slots = [_Slot(model, shape, owner) for _ in range(SLOTS)]
            self._pool = _Pool(slots, owner.pop_all())
        self.capture_failed = any(slot.capture_failed for slot in slots)
        """If so, each frame launches its kernels one by one: the same results, more slowly."""
        weakref.finalize(self, self._pool.close)

    def __call__(self, image: Image) -> Outputs:
        if image.shape != self._shape or image.dtype != np.uint8:
            raise BackendError(
                f"Expected uint8 of shape {self._shape}, not {image.dtype} of shape {image.shape}."
            )
        with self._pool.borrow() as slot, cuda.current():
            return slot.run(image)

    def close(self) -> None:
        self._pool.close()


class _Slot:
    """Everything that one frame needs, allocated once."""

    def __init__(self, model: Model, shape: tuple[int, ...], owner: ExitStack) -> None:
        self._stream = cuda.Stream(owner)
        self._runner = runner = owner.enter_context(closing(model.runner(int(self._stream.handle))))
        self._input = cuda.Buffer((1, *shape), np.uint8, owner)
        self._outputs = {n: cuda.Buffer(s, np.float32, owner) for n, s in runner.outputs.items()}
        owner.callback(self._drain)
        buffers = {INPUT: self._input, **self._outputs}
        runner.bind({name: int(buffer.device) for name, buffer in buffers.items()})
        for _ in range(WARM_UP):
            self._enqueue()
            self._stream.wait()
        self._launch, self.capture_failed = self._enqueue, False
        if runner.needs_capture:
            try:
                self._launch = self._stream.record(self._enqueue)
            except BackendError:
                self.capture_failed = True

    def run(self, image: Image) -> Outputs:
        self._input.host[0] = image
        self._launch()
        self._stream.wait()
        return {name: buffer.host.copy() for name, buffer in self._outputs.items()}

    def _enqueue(self) -> None:
        self._input.upload(self._stream)
        self._runner.enqueue()
        for buffer in self._outputs.values():
            buffer.download(self._stream)

    def _drain(self) -> None:
        """An interrupted call may have left work that still uses the buffers."""
        with suppress(BackendError):
            self._stream.wait()


class _Pool:
    """Lends the slots in rotation, and releases what they hold once all are back."""

    def __init__(self, slots: list[_Slot], owner: ExitStack) -> None:
        self._free, self._count, self._owner = deque(slots), len(slots), owner
        self._changed = threading.Condition()
        self._closed = self._released = False

    @contextmanager
    def borrow(self) -> Iterator[_Slot]:
        with self._changed:
            self._changed.wait_for(lambda: self._free or self._closed)
            if self._closed:
                raise BackendError("The session is closed.")
            slot = self._free.popleft()
        try:
            yield slot
        finally:
            with self._changed:
                self._free.append(slot)
                self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
            self._changed.wait_for(lambda: len(self._free) == self._count)
            if not self._released:
                self._released = True
                with suppress(BackendError), cuda.current():
                    self._owner.close()

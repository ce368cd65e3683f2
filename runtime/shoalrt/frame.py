"""One picture and its place in a source."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

import cv2
import numpy as np

from shoalrt.arrays import Array, Image
from shoalrt.errors import InputError
from shoalrt.resize import resize

MAX_LONG_SIDE, MAX_SHORT_SIDE = 8192, 4320
GRID = (256, 144)
"""The most single pixels that `Frame.sampled` gives, across and down."""


class Reduced(NamedTuple):
    small: Array
    """The picture, halved at least once."""
    samples: Image
    """A `GRID` of the whole picture's single pixels."""
    shown: Callable[[Array], Image]
    """Turns `small` into 8-bit RGB if it is not that yet, which is cheapest after a resize."""


class LargePicture:
    """A picture that is made small, or whole, by the first thread that asks."""

    def __init__(
        self,
        size: tuple[int, int],
        reduce: Callable[[], Reduced],
        make: Callable[[], Image],
        stretch: Callable[[int, int], Image] | None,
    ) -> None:
        """The functions are called one at a time. `stretch` makes any size, if `make` is slow."""
        self.size, self._stretch = size, stretch
        self._reduced: Reduced | Callable[[], Reduced] = reduce
        self._whole: Image | Callable[[], Image] = make
        self._lock = threading.Lock()

    def reduced(self) -> Reduced:
        with self._lock:
            if callable(self._reduced):
                self._reduced = self._reduced()
            return self._reduced

    def whole(self) -> Image:
        with self._lock:
            if callable(self._whole):
                self._whole = self._whole()
            return self._whole

    def resized(self, width: int, height: int) -> Image:
        if 2 * width <= self.size[0] and 2 * height <= self.size[1]:
            small, _, shown = self.reduced()
            if width <= small.shape[1] and height <= small.shape[0]:
                return shown(resize(small, width, height))
        if self._stretch:
            with self._lock:
                return self._stretch(width, height)
        return resize(self.whole(), width, height)

    def __reduce__(self) -> tuple[object, ...]:
        return np.asarray, (self.whole(),)


class _Pixels:
    """A field that takes either kind of picture, and always reads as an array."""

    def __get__(self, frame: object, owner: type) -> Image:
        if frame is None:
            raise AttributeError("image")  # which tells `dataclass` that there is no default
        held = vars(frame)["image"]
        return held.whole() if isinstance(held, LargePicture) else held

    def __set__(self, frame: object, picture: Image | LargePicture) -> None:
        vars(frame)["image"] = picture


@dataclass(frozen=True, eq=False, repr=False)
class Frame:
    image: _Pixels = _Pixels()
    """H x W x 3 uint8 RGB, upright and at display size."""
    index: int = 0
    """Its position among the source's decoded frames."""
    time_s: float = 0.0
    """Seconds since the source's first frame: by a file's timestamps, or live by our clock."""
    damaged: bool = False
    """Whether it was decoded from damaged data, or predicted from a frame that was."""
    utc: datetime | None = None
    """When a live frame arrived."""
    dropped: int = 0
    """How many of a live source's frames were dropped so far, because a newer one had come."""
    arrived_s: float | None = None
    """`time.perf_counter()` when a live frame arrived."""

    @property
    def size(self) -> tuple[int, int]:
        """Width and height."""
        held = vars(self)["image"]
        return held.size if isinstance(held, LargePicture) else (held.shape[1], held.shape[0])

    def resized(self, width: int, height: int) -> Image:
        """A new array."""
        held = vars(self)["image"]
        if isinstance(held, LargePicture):
            return held.resized(width, height)
        return resize(held, width, height)

    def sampled(self, width: int, height: int) -> Image:
        """Single pixels, so that their noise is kept, on a grid of up to `GRID`."""
        held = vars(self)["image"]
        pixels = held.reduced().samples if isinstance(held, LargePicture) else held
        return cv2.resize(pixels, (width, height), interpolation=cv2.INTER_NEAREST)

    def __repr__(self) -> str:
        shown = ("index", "time_s", "damaged", "utc", "dropped")
        return f"Frame({', '.join(f'{name}={getattr(self, name)!r}' for name in shown)})"


@dataclass(frozen=True)
class Gap:
    """A moment at which a live source was giving no frames."""

    start_s: float
    """The time of the last frame before it."""
    time_s: float
    utc: datetime


def check_size(width: int, height: int, what: object) -> None:
    if max(width, height) > MAX_LONG_SIDE or width * height > MAX_LONG_SIDE * MAX_SHORT_SIDE:
        raise InputError(
            f"{what}: {width}x{height} is larger than 8K ({MAX_LONG_SIDE}x{MAX_SHORT_SIDE}). "
            "Scale it down first."
        )


def own_rgb(image: object, *, bgr: bool) -> Image:
    """Check a caller's array, and return an RGB copy that the caller cannot overwrite."""
    expected = "Expected an H x W x 3 uint8 array"
    if not isinstance(image, np.ndarray):
        raise InputError(f"{expected}, not {type(image).__name__}.")
    if image.ndim != 3 or image.shape[2] != 3 or image.dtype != np.uint8 or not image.size:
        raise InputError(f"{expected}, not {image.dtype} of shape {image.shape}.")
    check_size(image.shape[1], image.shape[0], "The image")
    return cv2.cvtColor(image, cv2.COLOR_BGR2RGB) if bgr else image.copy()

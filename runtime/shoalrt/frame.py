"""One picture and its place in a source."""

from dataclasses import dataclass, field
from datetime import datetime

import cv2
import numpy as np

from shoalrt.arrays import Image
from shoalrt.errors import InputError

MAX_LONG_SIDE, MAX_SHORT_SIDE = 8192, 4320


@dataclass(frozen=True, eq=False)
class Frame:
    image: Image = field(repr=False)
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
    arrived_s: float | None = field(default=None, repr=False)
    """`time.perf_counter()` when a live frame arrived."""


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

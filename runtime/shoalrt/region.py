"""The part of the picture in which fish count."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np

from shoalrt.arrays import Floats, Mask
from shoalrt.errors import InputError

Shape = tuple[float, ...]
"""left, top, right, bottom, or x, y of each of three or more corners."""

SUBPIXEL_BITS = 4
SAMPLES_PER_CELL = 8


@dataclass(frozen=True, init=False)
class Region:
    """Inside `include`, or the whole picture, and outside every shape in `exclude`.

    Positions are fractions of the upright picture's width and height, so they hold at any size.
    """

    include: Shape | None
    exclude: tuple[Shape, ...]

    def __init__(
        self, include: Sequence[float] | None = None, exclude: Iterable[Sequence[float]] = ()
    ) -> None:
        object.__setattr__(self, "include", None if include is None else _shape(include))
        object.__setattr__(self, "exclude", tuple(map(_shape, exclude)))
        if not self.mask(256, 144).any():
            raise InputError("The region leaves nothing of the picture.")

    def mask(self, width: int, height: int) -> Mask:
        """1 inside and 0 outside. It is shared, and so read-only."""
        return _mask(self, width, height)

    def coverage(self, width: int, height: int) -> Floats:
        """The share of each cell of a coarse map that is inside. It is read-only too."""
        return _coverage(self, width, height)


def _shape(values: Sequence[float]) -> Shape:
    try:
        shape = tuple(map(float, np.ravel(values)))
    except (TypeError, ValueError):
        shape = ()
    if len(shape) < 4 or len(shape) % 2:
        raise InputError(f"Expected left, top, right, bottom, or corners as x, y, not {values}.")
    if not all(0 <= value <= 1 for value in shape):
        raise InputError(f"Positions are fractions of the picture from 0 to 1, not {values}.")
    if len(shape) == 4 and not (shape[0] < shape[2] and shape[1] < shape[3]):
        raise InputError(f"Expected left, top, right, bottom, not a width and height: {values}.")
    return shape


def _paint(region: Region, width: int, height: int) -> Mask:
    mask = np.full((height, width), region.include is None, np.uint8)
    for shape, value in ((region.include, 1), *((shape, 0) for shape in region.exclude)):
        corners = np.reshape(shape or (), (-1, 2)) * (width, height)
        if len(corners) == 2:
            left, top, right, bottom = corners.round().astype(int).flat
            mask[top:bottom, left:right] = value
        elif shape:
            fixed = ((corners - 0.5) * 2**SUBPIXEL_BITS).round().astype(np.int32)
            cv2.fillPoly(mask, [fixed], (value,), shift=SUBPIXEL_BITS)
    return mask


@lru_cache(8)
def _mask(region: Region, width: int, height: int) -> Mask:
    mask = _paint(region, width, height)
    mask.flags.writeable = False
    return mask


@lru_cache(8)
def _coverage(region: Region, width: int, height: int) -> Floats:
    fine = _paint(region, SAMPLES_PER_CELL * width, SAMPLES_PER_CELL * height)
    coverage = cv2.resize(fine.astype(np.float32), (width, height), interpolation=cv2.INTER_AREA)
    coverage.flags.writeable = False
    return coverage

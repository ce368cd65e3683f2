"""Training examples made of several others.

People who label a picture with a large fish in it tend to skip the small ones behind. A network
that sees only whole pictures learns that habit, and drops a school whenever one fish swims close.
"""

from collections.abc import Callable, Sequence

import cv2
import numpy as np
from numpy.random import Generator

from shoalrt.arrays import Floats
from shoalrt_export.data.augment import Size
from shoalrt_export.data.sample import IGNORE, Example

SEAM_STEP = 8
REACH_PX = 31


def mosaic(draw: Callable[[Size], Example], size: Size, rng: Generator) -> Example:
    """Two to four examples side by side. `draw` gives one of the size that it is asked for."""
    width, height = size
    image, mask = np.empty((height, width, 3), np.uint8), np.full((height, width), IGNORE, np.uint8)
    points = []
    for left, right in _halves(width, rng):
        for top, bottom in _halves(height, rng) if rng.random() < 0.6 else [(0, height)]:
            part, box = draw((right - left, bottom - top)), np.s_[top:bottom, left:right]
            image[box] = part.image
            if part.mask is not None:
                mask[box] = part.mask
            points.append(None if part.points is None else part.points + np.array([left, top], "f"))
    return Example(image, mask, _together(points))


def pasted(front: Example, back: Example) -> Example:
    """The fish of `front` over all of `back`, which has the same size."""
    if front.mask is None or (fish := front.fish()) is None:
        return back
    opacity = cv2.GaussianBlur(fish.astype(np.float32), (0, 0), 1)
    image = np.asarray(cv2.blendLinear(front.image, back.image, opacity, 1 - opacity))
    mask = np.where(fish, front.mask, IGNORE if back.mask is None else back.mask)
    # The centre of a bent fish lies beside its outline, but a point far from any is left behind.
    far = (cv2.dilate(fish, np.ones((REACH_PX, REACH_PX), np.uint8)) == 0).view(np.uint8)
    return Example(image, mask, _together([front.points_outside(far), back.points_outside(fish)]))


def _halves(length: int, rng: Generator) -> list[tuple[int, int]]:
    seam = round(rng.uniform(0.35, 0.65) * length / SEAM_STEP) * SEAM_STEP
    return [(0, seam), (seam, length)]


def _together(parts: Sequence[Floats | None]) -> Floats | None:
    """The whole has a count only if every part has one."""
    known = [part for part in parts if part is not None]
    return np.concatenate(known) if len(known) == len(parts) else None

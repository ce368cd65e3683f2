"""Pictures that show no scene: black, blank and frozen ones."""

import cv2
import numpy as np

from shoalrt.arrays import Image
from shoalrt.frame import GRID, Frame
from shoalrt.region import Region

GLANCE = (GRID[0], 6)
BLACK_LEVEL = 16
"""No sample of a black picture is brighter. It is the black of video at the wrong range."""
BLANK_RANGE, BLANK_DEVIATION = 4, 0.3
"""Levels. Even the clearest water has more shading or noise."""
FROZEN_S = 2.0
MOVED_LEVELS = 8
"""What an encoder's keyframe may do to a picture that has not changed, once it is blurred."""
ALIVE_SHARE = 0.02
"""The share of its samples that noise changes, at the least, in a camera's picture."""


def probe(frame: Frame, region: Region | None) -> Image:
    """Single pixels. Those outside the region are left out."""
    samples = frame.sampled(*GRID)
    if region:
        return samples.reshape(-1, 3).compress(region.mask(*GRID).ravel(), 0)[None]
    return samples


def emptiness(frame: Frame, region: Region | None) -> str | None:
    """`black`, `blank` or None."""
    glance = frame.sampled(*GLANCE)  # a few of the grid's rows, which clear most pictures
    if not (region or _is_black(glance) or _is_narrow(glance)):
        return None
    if _is_black(samples := probe(frame, region)):
        return "black"
    flat = cv2.meanStdDev(samples)[1].max() <= BLANK_DEVIATION
    return "blank" if flat and _is_narrow(samples) else None


def _is_black(samples: Image) -> bool:
    return cv2.blur(samples, (3, 1)).max() <= BLACK_LEVEL


def _is_narrow(samples: Image) -> bool:
    return all(np.ptp(plane) <= BLANK_RANGE for plane in cv2.split(samples))


class FreezeWatch:
    """Frozen is when nothing has moved for a while, and most frames lack even noise."""

    def __init__(self) -> None:
        self._anchor: Image | None = None
        self._last: Image | None = None
        self._since_s = self._last_s = self._quiet_s = 0.0

    def frozen(self, samples: Image, time_s: float) -> bool:
        smooth = cv2.blur(samples, (9, 1))
        anchor, last = self._anchor, self._last
        if anchor is None or last is None or cv2.norm(smooth, anchor, cv2.NORM_INF) > MOVED_LEVELS:
            self._anchor, self._since_s, self._quiet_s = smooth, time_s, 0.0
        else:
            quiet = np.count_nonzero(samples != last) < ALIVE_SHARE * samples.size
            step_s = min(time_s - self._last_s, FROZEN_S)
            self._quiet_s = min(max(self._quiet_s + (step_s if quiet else -step_s), 0), FROZEN_S)
        self._last, self._last_s = samples, time_s
        return time_s - self._since_s > FROZEN_S + 1e-6 and self._quiet_s > FROZEN_S / 2

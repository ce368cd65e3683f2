"""What the networks found in one frame."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import cv2
import numpy as np

from shoalrt import shoal
from shoalrt.arrays import Floats, Mask
from shoalrt.frame import Frame
from shoalrt.picture.clarity import Quality
from shoalrt.picture.faults import emptiness
from shoalrt.region import Region

SMALLEST_SHOAL = 0.5
"""A lower count is no fish, and has no centre."""


@dataclass(frozen=True, eq=False)
class Result:
    """Its arrays are its own, and each map covers the whole frame.

    With no counter among the models, `density` and the counts are None. With no segmenter,
    `scores`, `mask` and `fish_fraction` are.
    """

    frame: Frame
    backend: str
    count: float | None
    """Fish in view: the sum of `density`."""
    count_smooth: float | None
    """In a stream, the median count of the last second's `ok` frames, or the last three's."""
    density: Floats | None = field(repr=False)
    """h x w float32 fish per cell, at 1/8 of the counter's input size."""
    scores: Floats | None = field(repr=False)
    """(classes - 1) x h x w float32 logits over the background's, at the segmenter's scale."""
    region: Region | None = field(default=None, repr=False)
    """What the counts, `density`, `mask` and `fish_fraction` are confined to."""
    fault: str | None = field(default=None, repr=False)
    """`black`, `blank` or `frozen`."""
    quality: Quality | None = None
    """In a stream, the picture's latest scores, which are at most a quarter of a second old."""
    age_s: float | None = None
    """For a live frame, the time from its arrival until this result was ready."""

    @classmethod
    def from_outputs(
        cls, frame: Frame, backend: str, outputs: Mapping[str, Floats], region: Region | None = None
    ) -> Self:
        """From a graph's `mask`, `density` or both, which it then owns."""
        scores = outputs["mask"][0] if "mask" in outputs else None
        density = outputs["density"][0, 0] if "density" in outputs else None
        if region and density is not None:
            density *= region.coverage(density.shape[1], density.shape[0])
        count = None if density is None else float(density.sum())
        fault = emptiness(frame, region)
        return cls(frame, backend, count, None, density, scores, region, fault)

    @property
    def status(self) -> str:
        """`ok`, or the reason why this result must stay out of statistics."""
        return "damaged" if self.frame.damaged else self.fault or "ok"

    @cached_property
    def mask(self) -> Mask | None:
        """H x W uint8 class ids at the frame's size, where 0 is background."""
        return self.mask_at(*self.frame.size)

    def mask_at(self, width: int, height: int) -> Mask | None:
        """The same at another size."""
        if self.scores is None:
            return None
        ids = class_ids(self.scores, width, height)
        return ids * self.region.mask(width, height) if self.region else ids

    @cached_property
    def fish_fraction(self) -> float | None:
        """The share of the frame, or of the region, that fish cover, from 0 to 1."""
        if self.scores is None:
            return None
        fish = (self.scores > 0).any(0)
        if self.region:
            return float(np.average(fish, weights=self.region.coverage(*fish.shape[::-1])))
        return int(np.count_nonzero(fish)) / fish.size

    @cached_property
    def crowding(self) -> float | None:
        """How many others the average fish has near it in the picture."""
        return None if self.density is None else shoal.crowding(self.density)

    @cached_property
    def centre(self) -> tuple[float, float] | None:
        """The shoal's x and y, as fractions of the frame. None with no fish."""
        if self.density is None or (self.count or 0) < SMALLEST_SHOAL:
            return None
        return shoal.centre(self.density)


def class_ids(scores: Floats, width: int, height: int) -> Mask:
    """The best class at each pixel of a width x height picture.

    Stretching the scores, and not the ids, keeps outlines smooth.
    """
    best = cv2.resize(scores[0], (width, height))
    ids = (best > 0).view(np.uint8)
    for class_id, plane in enumerate(scores[1:], 2):
        if plane.max() > 0:
            score = cv2.resize(plane, (width, height))
            ids[(score > best) & (score > 0)] = class_id
            np.maximum(best, score, out=best)
    return ids

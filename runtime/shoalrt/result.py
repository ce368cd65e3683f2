"""What the networks found in one frame."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import cv2
import numpy as np

from shoalrt.arrays import Floats, Mask
from shoalrt.frame import Frame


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
    """In a stream, the median count of the last second's undamaged frames. Otherwise None."""
    density: Floats | None = field(repr=False)
    """h x w float32 fish per cell, at 1/8 of the counter's input size."""
    scores: Floats | None = field(repr=False)
    """(classes - 1) x h x w float32 logits over the background's, at the segmenter's scale."""

    @classmethod
    def from_outputs(cls, frame: Frame, backend: str, outputs: Mapping[str, Floats]) -> Self:
        """From a graph's `mask`, `density` or both, which it then owns."""
        scores = outputs["mask"][0] if "mask" in outputs else None
        density = outputs["density"][0, 0] if "density" in outputs else None
        count = None if density is None else float(density.sum())
        return cls(frame, backend, count, None, density, scores)

    @property
    def status(self) -> str:
        """`ok`, or the reason why this result must stay out of statistics."""
        return "damaged" if self.frame.damaged else "ok"

    @cached_property
    def mask(self) -> Mask | None:
        """H x W uint8 class ids at the frame's size, where 0 is background."""
        height, width = self.frame.image.shape[:2]
        return None if self.scores is None else class_ids(self.scores, width, height)

    @cached_property
    def fish_fraction(self) -> float | None:
        """The share of the frame that fish cover, from 0 to 1."""
        return None if self.scores is None else float((self.scores.max(0) > 0).mean())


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

"""Both papers' metrics, as shares from 0 to 1. One that is undefined on the data is None."""

from collections.abc import Sequence
from itertools import pairwise

import cv2
import numpy as np
from numpy.typing import NDArray

from shoalrt.arrays import Mask

Metrics = dict[str, float | None]
Confusion = NDArray[np.int64]
"""[classes, classes] pixels, by true class and then by predicted class."""

RANGE_EDGES = (0, 60, 100, 140, 180, np.inf)
RANGE_NAMES = ("under 60", "60-99", "100-139", "140-179", "180 or more")
"""Table 2 of the counting paper."""
EXACT_PIXELS = 1 << 24
"""The most that OpenCV's float32 histogram counts exactly."""


def confusion(truth: Mask, found: Mask, classes: int) -> Confusion:
    """Pixels whose true id is not a class, which are those to ignore, are left out."""
    pixels = np.zeros((classes, classes), np.int64)
    rows = EXACT_PIXELS // truth.shape[1]
    for top in range(0, len(truth), rows):
        bands = [truth[top : top + rows], found[top : top + rows]]
        pixels += cv2.calcHist(bands, [0, 1], None, [classes] * 2, [0, classes] * 2).astype(
            np.int64
        )
    return pixels


def mask_metrics(pixels: Confusion) -> Metrics:
    """Equations 15-21 of the DMSNet paper.

    The first three treat every class but the background as fish. The means are over the classes
    for which the ratio exists.
    """
    fish, errors = pixels[1:, 1:].sum(), pixels[0, 1:].sum() + pixels[1:, 0].sum()
    hits, true, found = pixels.diagonal(), pixels.sum(1), pixels.sum(0)
    return {
        "acc": _mean_ratio(fish + pixels[0, 0], pixels.sum()),
        "iou": _mean_ratio(fish, fish + errors),
        "f1": _mean_ratio(2 * fish, 2 * fish + errors),
        "pa": _mean_ratio(hits.sum(), pixels.sum()),
        "mcpa": _mean_ratio(hits, true),
        "miou": _mean_ratio(hits, true + found - hits),
        "mf1": _mean_ratio(2 * hits, true + found),
    }


def count_metrics(pairs: Sequence[tuple[float, float]]) -> Metrics:
    """Equations 6-9 of the counting paper, from one or more (true, predicted) counts.

    MAPE and accuracy cover the frames with fish, and `empty_mean` the others.
    """
    truth, found = np.array(pairs, float).T
    errors = np.abs(found - truth)
    mape = _mean_ratio(errors, truth)
    varied = np.ptp(truth) > 0 and np.ptp(found) > 0
    return {
        "mae": float(errors.mean()),
        "rmse": float(np.sqrt(np.square(errors).mean())),
        "mape": mape,
        "accuracy": None if mape is None else 1 - mape,
        "pearson_r": float(np.corrcoef(truth, found)[0, 1]) if varied else None,
        "empty_mean": _mean_ratio(found, truth == 0),
    }


def by_range(pairs: Sequence[tuple[float, float]]) -> dict[str, Metrics]:
    """Count metrics for each range of true counts that has any frames."""
    ranges = {
        name: [pair for pair in pairs if low <= pair[0] < high]
        for name, (low, high) in zip(RANGE_NAMES, pairwise(RANGE_EDGES), strict=True)
    }
    return {
        name: {"images": len(some), **count_metrics(some)} for name, some in ranges.items() if some
    }


def _mean_ratio(above: NDArray[np.number] | np.number, below: NDArray | np.number) -> float | None:
    above, below = np.atleast_1d(above, below)
    exists = below > 0
    return float((above[exists] / below[exists]).mean()) if exists.any() else None

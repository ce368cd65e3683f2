"""Underwater colour and contrast correction: equations 1-3 of the counting paper."""

import math

import cv2
import numpy as np

from shoalrt.arrays import Floats, Image

DARK_LEVEL = 40
DARK_SHARE = 0.7
SHIFT = 0.4
"""The paper's lambda."""
ALPHA = 0.5
MAX_SLOPE = 8.0
"""A nearly flat channel would otherwise have its noise stretched over the whole range."""
SETTLE_S = 1.0
"""Time constant of the colour curves on video."""

_LEVELS = np.arange(256, dtype=np.float32)


def enhance(image: Image) -> Image:
    """Return a corrected copy of a still picture."""
    return _apply(image, colour_curves(image))


class VideoEnhancer:
    """Corrects successive frames, easing the curves so that equation 2's switch cannot flicker."""

    def __init__(self) -> None:
        self._curves = np.zeros((256, 3), np.float32)
        self._time_s = -math.inf

    def __call__(self, image: Image, time_s: float) -> Image:
        weight = -math.expm1(-abs(time_s - self._time_s) / SETTLE_S)
        self._curves += weight * (colour_curves(image) - self._curves)
        self._time_s = time_s
        return _apply(image, self._curves)


def colour_curves(image: Image) -> Floats:
    """Equations 1-2, as a [256, 3] table of the corrected value of each level."""
    histograms = (cv2.calcHist([image], [c], None, [256], [0, 256]).ravel() for c in range(3))
    return np.stack([_curve(counts / counts.sum()) for counts in histograms], 1).clip(0, 255)


def _curve(shares: Floats) -> Floats:
    mean = float(shares @ _LEVELS)
    if shares[: DARK_LEVEL + 1].sum() > DARK_SHARE:
        return _LEVELS - SHIFT * (mean - 128)
    fixed = float(_LEVELS[shares > 0][0 if mean <= 128 else -1])
    slope = min(abs(fixed - 128) / max(abs(fixed - mean), 1e-6), MAX_SLOPE)
    return (_LEVELS - mean) * slope + 128


def _apply(image: Image, curves: Floats) -> Image:
    corrected = cv2.LUT(image, curves.round().astype(np.uint8)[:, None])
    lightness, *colour = cv2.split(cv2.cvtColor(corrected, cv2.COLOR_RGB2Lab))
    reference = cv2.createCLAHE(clipLimit=2.0, tileGridSize=(8, 8)).apply(lightness)
    # Both terms of equation 3 use the same norm, so its exact minimiser is this blend.
    blend = cv2.addWeighted(lightness, ALPHA, reference, 1 - ALPHA, 0)
    return cv2.cvtColor(cv2.merge([blend, *colour]), cv2.COLOR_Lab2RGB)

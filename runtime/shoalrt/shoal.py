"""How the fish of a density map are gathered."""

import cv2

from shoalrt.arrays import Floats

WINDOW = 0.2
"""The share of the picture's width, and of its height, within which fish are neighbours."""


def crowding(density: Floats) -> float:
    """Lloyd's mean crowding: how many others the average fish has in the window around it."""
    height, width = density.shape
    window = [int(WINDOW * side) | 1 for side in (width, height)]
    around = cv2.boxFilter(density, -1, window, normalize=False, borderType=cv2.BORDER_CONSTANT)
    return max(float((density * around).sum()) / max(float(density.sum()), 1e-9) - 1, 0)


def centre(density: Floats) -> tuple[float, float]:
    """The mean position, as fractions of the width and the height. The map must not be empty."""
    moments, (height, width) = cv2.moments(density), density.shape
    x, y = (moments[name] / moments["m00"] + 0.5 for name in ("m10", "m01"))
    return x / width, y / height

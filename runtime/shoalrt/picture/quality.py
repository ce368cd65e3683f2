"""UCIQE and UIQM. Implementations disagree widely; docs/measures.md states ours."""

import math

import cv2
import numpy as np

from shoalrt.arrays import Floats, Image
from shoalrt.picture.clarity import Quality
from shoalrt.resize import resize

SIDE = 256
"""UIQM depends on the picture's size, so it is fixed."""
BLOCK = 10
LUMA = (0.299, 0.587, 0.114)

_LEVELS = np.arange(256) / 255
_LINEAR = np.where(_LEVELS > 0.04045, ((_LEVELS + 0.055) / 1.055) ** 2.4, _LEVELS / 12.92)
_TO_XYZ = np.array(
    [[0.412453, 0.357580, 0.180423], [0.212671, 0.715160, 0.072169], [0.019334, 0.119193, 0.950227]]
) / [[0.95047], [1], [1.08883]]  # the D65 white


def score(image: Image) -> Quality:
    small = resize(image, SIDE, SIDE)
    return Quality(uciqe(small), uiqm(small))


def uciqe(image: Image) -> float:
    lightness, a, b = _lab(image)
    chroma = np.sqrt(a * a + b * b)
    ordered, extreme = np.sort(lightness), max(round(lightness.size / 100), 1)
    contrast = ordered[-extreme:].mean() - ordered[:extreme].mean()
    return float(
        0.4680 * chroma.std() + 0.2745 * contrast + 0.2576 * _ratio(chroma, lightness).mean()
    )


def uiqm(image: Image) -> float:
    planes = [plane.astype(np.float32) for plane in cv2.split(image)]
    sharpness = sum(weight * _sharpness(plane) for weight, plane in zip(LUMA, planes, strict=True))
    return 0.0282 * _colourfulness(*planes) + 0.2953 * sharpness + 3.5753 * _contrast(planes)


def _lab(image: Image) -> tuple[Floats, Floats, Floats]:
    """CIELab. OpenCV's own is approximate, and takes over 0.1 s to build its tables."""
    xyz = cv2.transform(cv2.LUT(image, _LINEAR.astype(np.float32)), _TO_XYZ).reshape(-1, 3).T.copy()
    x, y, z = np.where(xyz > 0.008856, np.cbrt(xyz), 7.787 * xyz + 16 / 116)
    return np.where(xyz[1] > 0, 116 * y - 16, 0), 500 * (x - y), 200 * (y - z)


def _colourfulness(red: Floats, green: Floats, blue: Floats) -> float:
    means, variance = [], 0.0
    for opponent in (red - green, (red + green) / 2 - blue):
        ordered, tenth = np.sort(opponent, None), opponent.size // 10
        means.append(float(ordered[tenth : ordered.size - tenth].mean()))
        variance += float(np.square(ordered - means[-1]).mean())
    return -0.0268 * math.hypot(*means) + 0.1586 * math.sqrt(variance)


def _sharpness(plane: Floats) -> float:
    slopes = (cv2.Sobel(plane, -1, x, 1 - x, borderType=cv2.BORDER_REFLECT) for x in (0, 1))
    blocks = _blocks(plane * np.sqrt(sum(slope * slope for slope in slopes)))
    return 2 * float(_log(_ratio(blocks.max(1), blocks.min(1))).mean())


def _contrast(planes: list[Floats]) -> float:
    high = _blocks(np.maximum.reduce(planes)).max(1)
    low = _blocks(np.minimum.reduce(planes)).min(1)
    michelson = _ratio(high - low, high + low)
    return -float((michelson * _log(michelson)).mean())


def _blocks(plane: Floats) -> Floats:
    """A row for each whole block."""
    rows, columns = (side // BLOCK for side in plane.shape)
    grid = plane[: rows * BLOCK, : columns * BLOCK].reshape(rows, BLOCK, columns, BLOCK)
    return grid.swapaxes(1, 2).reshape(rows * columns, -1)


def _ratio(top: Floats, bottom: Floats) -> Floats:
    """Like `_log`, it gives 0 where it is undefined, so that flat pictures have a score."""
    return np.divide(top, bottom, out=np.zeros_like(top), where=bottom > 0)


def _log(values: Floats) -> Floats:
    return np.log(values, out=np.zeros_like(values), where=values > 0)

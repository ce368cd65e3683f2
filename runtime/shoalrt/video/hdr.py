"""HLG and PQ pictures as a standard display would show them, by ITU-R BT.2100 and BT.2408.

FFmpeg's scaler can do this, but takes seconds to set up and several times as long for each pixel.
"""

from collections.abc import Callable
from functools import cache, partial

import av
import cv2
import numpy as np

from shoalrt.arrays import Array, Floats, Image

PQ, HLG = 16, 18
BT709 = 1
WHITE_NITS, HLG_PEAK_NITS, PQ_PEAK_NITS = 203, 1000, 10000
"""The first is the reference white. Anything brighter is clipped."""
DISPLAY_GAMMA, HLG_SYSTEM_GAMMA = 2.4, 1.2
STRIP_VALUES = 100_000
"""So many stay in a core's cache between the steps, which halves the time."""
LUMINANCE = np.array([[0.2627, 0.6780, 0.0593]])
KNEE = 0.04 * LUMINANCE.repeat(3, 0)
"""Water has almost no red. Cut off sharply at 0, its noise grows into bands that change counts."""
TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]]
)
"""From BT.2020's primaries, as BT.2407 gives it."""


def is_hdr(frame: av.VideoFrame) -> bool:
    return frame.color_trc in (PQ, HLG)


def tone_map(frame: av.VideoFrame) -> Callable[[Array], Image]:
    """For its 16-bit RGB, at any size. 8 bits would leave bands in the water."""
    primaries = np.eye(3) if frame.color_primaries == BT709 else TO_BT709
    convert = partial(_standard, _hlg_nits if frame.color_trc == HLG else _pq_nits, primaries)

    def in_strips(signal: Array) -> Image:
        strips = np.array_split(signal, min(1 + signal.size // STRIP_VALUES, len(signal)))
        return np.concatenate([convert(strip) for strip in strips])

    return in_strips


def _standard(nits: Callable[[Array], Floats], primaries: Floats, signal: Array) -> Image:
    wide = nits(signal)
    light, knee = (cv2.transform(wide, m / (2 * WHITE_NITS)) for m in (primaries, KNEE))
    cv2.add(light, cv2.magnitude(light, knee, knee), light)  # a smooth maximum with 0
    np.power(light.clip(0, 1, light), np.float32(1 / DISPLAY_GAMMA), light)
    return cv2.convertScaleAbs(light, alpha=255)


def _hlg_nits(signal: Array) -> Floats:
    scene = _hlg_curve().take(signal)
    gain = HLG_PEAK_NITS * cv2.transform(scene, LUMINANCE) ** (HLG_SYSTEM_GAMMA - 1)
    return cv2.multiply(scene, cv2.merge([gain] * 3), scene)


def _pq_nits(signal: Array) -> Floats:
    return _pq_curve().take(signal)


@cache
def _hlg_curve() -> Floats:
    level, a, c = np.linspace(0, 1, 1 << 16, dtype=np.float32), 0.17883277, 0.55991073
    return np.where(level <= 0.5, level**2 / 3, (np.exp((level - c) / a) + 1 - 4 * a) / 12)


@cache
def _pq_curve() -> Floats:
    root = np.linspace(0, 1, 1 << 16) ** (32 / 2523)
    share = ((root - 107 / 128).clip(0) / (2413 / 128 - 299 / 16 * root)) ** (8192 / 1305)
    return (PQ_PEAK_NITS * share).astype(np.float32)

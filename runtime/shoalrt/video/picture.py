"""From a decoded frame to the picture that a player would show."""

import struct
from collections import defaultdict
from copy import copy

import av
import cv2
import numpy as np
from av.video.reformatter import Colorspace, Interpolation, VideoReformatter

from shoalrt.arrays import Image
from shoalrt.frame import SAMPLES, LargePicture, check_size

UNSPECIFIED = 2
HD_HEIGHT = 720
LARGE_SHORT_SIDE = 1440
"""From here on, half the size is enough for the overlay and for the shipped models."""


class Converter:
    """Makes upright RGB with square pixels. The size can change from frame to frame."""

    def __init__(self, pixel_aspect: av.AVRational | None, name: object) -> None:
        self._pixel_aspect, self._name = pixel_aspect or 1, name
        self._reformatters: dict[Interpolation | None, VideoReformatter] = defaultdict(
            VideoReformatter
        )
        self._orientation: tuple[bool, ...] = ()

    def __call__(self, frame: av.VideoFrame) -> Image:
        return self._rgb(frame, *self._measure(frame))

    def deferred(self, frame: av.VideoFrame) -> Image | LargePicture:
        """The same, but of a large frame only a half-size copy is made for now."""
        width, height = self._measure(frame)
        if min(width, height) < LARGE_SHORT_SIDE:
            return self(frame)
        half = self._rgb(_halved(frame), width // 2, height // 2, Interpolation.AREA)
        samples = self._rgb(frame, SAMPLES, SAMPLES, Interpolation.POINT)
        later = copy(self)
        later._reformatters = defaultdict(VideoReformatter)  # it may run on any thread
        size = (height, width) if self._orientation[0] else (width, height)
        return LargePicture(half, samples, size, lambda: later(frame))

    def _measure(self, frame: av.VideoFrame) -> tuple[int, int]:
        """Its size with square pixels. The first frame also fixes the orientation."""
        self._orientation = self._orientation or _orientation(frame)
        width = max(round(frame.width * self._pixel_aspect), 1)
        check_size(width, frame.height, self._name)
        return width, frame.height

    def _rgb(
        self, frame: av.VideoFrame, width: int, height: int, method: Interpolation | None = None
    ) -> Image:
        # Players take untagged HD for BT.709, where FFmpeg would take it for BT.601.
        untagged_hd = frame.colorspace == UNSPECIFIED and frame.height >= HD_HEIGHT
        # FFmpeg makes RGBA so much faster than RGB that it pays to drop the alpha afterwards.
        rgba = self._reformatters[method].reformat(
            frame,
            width=width,
            height=height,
            interpolation=method,
            format="rgba",
            src_colorspace=Colorspace.ITU709 if untagged_hd else None,
            threads=1,
        )
        rgb: Image = cv2.cvtColor(rgba.to_ndarray(), cv2.COLOR_RGBA2RGB)
        transpose, mirror, upend = self._orientation
        if transpose:
            rgb = cv2.transpose(rgb)
        if mirror or upend:
            return cv2.flip(rgb, -1 if mirror and upend else int(mirror))
        return rgb


def _halved(frame: av.VideoFrame) -> av.VideoFrame:
    """OpenCV does this three times as fast as FFmpeg, which is left the rarer layouts."""
    if frame.format.name not in ("yuv420p", "yuvj420p"):
        return frame
    half = av.VideoFrame(frame.width // 2, frame.height // 2, frame.format.name)
    half.colorspace, half.color_range = frame.colorspace, frame.color_range
    for planes in zip(frame.planes, half.planes, strict=True):
        source, target = (
            np.asarray(memoryview(p)).reshape(p.height, -1)[:, : p.width] for p in planes
        )
        cv2.resize(source, target.shape[::-1], target)
    return half


def _orientation(frame: av.VideoFrame) -> tuple[bool, bool, bool]:
    """Whether to transpose, then to reverse x, then y. `frame.rotation` cannot tell of a mirror."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    a, b, _, c, d = struct.unpack_from("5i", bytes(matrix)) if matrix else (1, 0, 0, 0, 1)
    return (True, c < 0, b < 0) if abs(b) > abs(a) else (False, a < 0, d < 0)

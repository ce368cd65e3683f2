"""From a decoded frame to the picture that a player would show."""

import struct
import threading
from collections import defaultdict
from collections.abc import Callable
from functools import partial

import av
import cv2
import numpy as np
from av.video.reformatter import Colorspace, Interpolation, VideoReformatter

from shoalrt.arrays import Array, Image
from shoalrt.frame import GRID, LargePicture, Reduced, check_size
from shoalrt.video.hdr import is_hdr, tone_map

UNSPECIFIED = 2
HD_HEIGHT = 720
LARGE_WIDTH, LARGE_HEIGHT = 1440, 1080
"""From here on, half the upright size is enough for the default model."""
HUGE_SHORT_SIDE = 1440
"""From here on, half the size is enough for the overlay too, and it is halved before it is RGB."""


class _Reformatters(threading.local):
    """Setting one up takes longer than using it, and threads cannot share one."""

    def __init__(self) -> None:
        self.by_method: dict[Interpolation | None, VideoReformatter] = defaultdict(VideoReformatter)


class Converter:
    """Makes upright RGB with square pixels. The size can change from frame to frame."""

    def __init__(self, pixel_aspect: av.AVRational | None, name: object) -> None:
        self._pixel_aspect, self._name = pixel_aspect or 1, name
        self._reformatters = _Reformatters()
        self._orientation: tuple[bool, ...] = ()
        self._proven: tuple[object, ...] = ()

    def __call__(self, frame: av.VideoFrame) -> Image:
        return self._stretched(frame, *self._turned(self._measure(frame)), method=None)

    def now(self, frame: av.VideoFrame) -> Image | LargePicture:
        """The same, but of a frame that is slow to convert only a small copy is made for now."""
        size = self._measure(frame)
        if not self._is_large(size) or (_is_plain(frame, size) and min(size) < HUGE_SHORT_SIDE):
            return self(frame)
        (picture := self._large(frame, size)).reduced()
        return picture

    def deferred(self, frame: av.VideoFrame) -> Image | LargePicture:
        """The same, but a large frame is left to the threads that read it.

        The first of each kind is not, so that one which FFmpeg cannot convert fails here.
        """
        if not self._is_large(size := self._measure(frame)):
            return self(frame)
        picture = self._large(frame, size)
        tags = frame.colorspace, frame.color_range, frame.color_primaries, frame.color_trc
        if (kind := (size, frame.format.name, tags)) != self._proven:
            picture.reduced()
            self._proven = kind
        return picture

    def _is_large(self, size: tuple[int, int]) -> bool:
        width, height = self._turned(size)
        return width >= LARGE_WIDTH and height >= LARGE_HEIGHT

    def _large(self, frame: av.VideoFrame, size: tuple[int, int]) -> LargePicture:
        reduce, make = partial(self._reduced, frame, size), partial(self, frame)
        stretch = None if _is_plain(frame, size) else partial(self._stretched, frame)
        return LargePicture(self._turned(size), reduce, make, stretch)

    def _stretched(
        self,
        frame: av.VideoFrame,
        width: int,
        height: int,
        method: Interpolation | None = Interpolation.BILINEAR,
    ) -> Image:
        pixels = self._pixels(frame, *self._turned((width, height)), method)
        return _shown(frame)(self._upright(pixels))

    def _reduced(self, frame: av.VideoFrame, size: tuple[int, int]) -> Reduced:
        (width, height), plain = size, _is_plain(frame, size)
        if plain and min(size) < HUGE_SHORT_SIDE:
            whole = self._pixels(frame, width, height)
            small = cv2.resize(whole, (width // 2, height // 2))
            grid = cv2.resize(whole, self._turned(GRID), interpolation=cv2.INTER_NEAREST)
            return Reduced(self._upright(small), self._upright(grid), np.asarray)
        times = 4 if not plain and self._is_large((width // 2, height // 2)) else 2
        source = _halved(frame) if plain else frame
        small = self._pixels(source, width // times, height // times, Interpolation.AREA)
        samples = self._stretched(frame, *GRID, Interpolation.POINT)
        return Reduced(self._upright(small), samples, _shown(frame))

    def _turned(self, size: tuple[int, int]) -> tuple[int, int]:
        return size[::-1] if self._orientation[0] else size

    def _measure(self, frame: av.VideoFrame) -> tuple[int, int]:
        """Its size with square pixels. The first frame also fixes the orientation."""
        self._orientation = self._orientation or _orientation(frame)
        width = max(round(frame.width * self._pixel_aspect), 1)
        check_size(width, frame.height, self._name)
        return width, frame.height

    def _pixels(
        self, frame: av.VideoFrame, width: int, height: int, method: Interpolation | None = None
    ) -> Array:
        # Players take untagged HD for BT.709, where FFmpeg would take it for BT.601.
        untagged_hd = frame.colorspace == UNSPECIFIED and frame.height >= HD_HEIGHT
        # FFmpeg makes RGBA so much faster than RGB that it pays to drop the alpha afterwards.
        converted = self._reformatters.by_method[method].reformat(
            frame,
            width=width,
            height=height,
            interpolation=method,
            format="rgb48le" if is_hdr(frame) else "rgba",
            src_colorspace=Colorspace.ITU709 if untagged_hd else None,
            threads=1,
        )
        return converted.to_ndarray()

    def _upright(self, pixels: Array) -> Array:
        rgb = cv2.cvtColor(pixels, cv2.COLOR_RGBA2RGB) if pixels.shape[2] == 4 else pixels
        transpose, mirror, upend = self._orientation
        if transpose:
            rgb = cv2.transpose(rgb)
        if mirror or upend:
            return cv2.flip(rgb, -1 if mirror and upend else int(mirror))
        return rgb


def _is_plain(frame: av.VideoFrame, size: tuple[int, int]) -> bool:
    """Whether FFmpeg has a quick way to convert it whole, to `size`."""
    return frame.width == size[0] and frame.format.components[0].bits == 8 and not is_hdr(frame)


def _shown(frame: av.VideoFrame) -> Callable[[Array], Image]:
    return tone_map(frame) if is_hdr(frame) else np.asarray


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

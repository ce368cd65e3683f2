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
        return _shown(frame)(self._upright(self._pixels(frame, *self._measure(frame))))

    def now(self, frame: av.VideoFrame) -> Image | LargePicture:
        """The same, but of a huge frame only a half-size copy is made for now."""
        size = self._measure(frame)
        if min(size) < HUGE_SHORT_SIDE:
            return self(frame)
        (picture := self._large(frame, size)).reduced()
        return picture

    def deferred(self, frame: av.VideoFrame) -> Image | LargePicture:
        """The same, but a large frame is left to the threads that read it.

        The first of each kind is not, so that one which FFmpeg cannot convert fails here.
        """
        width, height = self._turned(size := self._measure(frame))
        if width < LARGE_WIDTH or height < LARGE_HEIGHT:
            return self(frame)
        picture = self._large(frame, size)
        tags = frame.colorspace, frame.color_range, frame.color_primaries, frame.color_trc
        if (kind := (size, frame.format.name, tags)) != self._proven:
            picture.reduced()
            self._proven = kind
        return picture

    def _large(self, frame: av.VideoFrame, size: tuple[int, int]) -> LargePicture:
        reduce = partial(self._reduced, frame, *size)
        return LargePicture(self._turned(size), reduce, partial(self, frame))

    def _reduced(self, frame: av.VideoFrame, width: int, height: int) -> Reduced:
        grid = self._turned(GRID)
        plain = frame.width == width and frame.format.components[0].bits == 8 and not is_hdr(frame)
        if plain and min(width, height) < HUGE_SHORT_SIDE:  # FFmpeg has a quick way for those
            whole = self._pixels(frame, width, height)
            half = cv2.resize(whole, (width // 2, height // 2))
            samples = cv2.resize(whole, grid, interpolation=cv2.INTER_NEAREST)
        else:
            half = self._pixels(_halved(frame), width // 2, height // 2, Interpolation.AREA)
            samples = self._pixels(frame, *grid, Interpolation.POINT)
        shown = _shown(frame)
        return Reduced(self._upright(half), shown(self._upright(samples)), shown)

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


def _shown(frame: av.VideoFrame) -> Callable[[Array], Image]:
    return tone_map(frame) if is_hdr(frame) else np.asarray


def _halved(frame: av.VideoFrame) -> av.VideoFrame:
    """OpenCV does this three times as fast as FFmpeg, which is left the rarer layouts."""
    if frame.format.name not in ("yuv420p", "yuvj420p") or is_hdr(frame):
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

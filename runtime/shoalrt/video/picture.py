"""From a decoded frame to the picture that a player would show."""

import struct
from fractions import Fraction

import av
import cv2
from av.video.reformatter import Colorspace, VideoReformatter

from shoalrt.arrays import Image
from shoalrt.frame import check_size

UNSPECIFIED = 2
HD_HEIGHT = 720


class Converter:
    """Makes upright RGB with square pixels. The size can change from frame to frame."""

    def __init__(self, pixel_aspect: Fraction | None, name: object) -> None:
        self._pixel_aspect, self._name = pixel_aspect or 1, name
        self._reformatter = VideoReformatter()
        self._orientation: tuple[bool, bool, bool] | None = None

    def __call__(self, frame: av.VideoFrame) -> Image:
        width = max(round(frame.width * self._pixel_aspect), 1)
        check_size(width, frame.height, self._name)
        # Players take untagged HD for BT.709, where FFmpeg would take it for BT.601.
        untagged_hd = frame.colorspace == UNSPECIFIED and frame.height >= HD_HEIGHT
        # FFmpeg makes RGBA so much faster than RGB that it pays to drop the alpha afterwards.
        rgba = self._reformatter.reformat(
            frame,
            width=width,
            format="rgba",
            src_colorspace=Colorspace.ITU709 if untagged_hd else None,
            threads=1,
        )
        rgb: Image = cv2.cvtColor(rgba.to_ndarray(), cv2.COLOR_RGBA2RGB)
        self._orientation = self._orientation or _orientation(frame)
        transpose, mirror, upend = self._orientation
        if transpose:
            rgb = cv2.transpose(rgb)
        if mirror or upend:
            return cv2.flip(rgb, -1 if mirror and upend else int(mirror))
        return rgb


def _orientation(frame: av.VideoFrame) -> tuple[bool, bool, bool]:
    """Whether to transpose, then to reverse x, then y. `frame.rotation` cannot tell of a mirror."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    a, b, _, c, d = struct.unpack_from("5i", bytes(matrix)) if matrix else (1, 0, 0, 0, 1)
    return (True, c < 0, b < 0) if abs(b) > abs(a) else (False, a < 0, d < 0)

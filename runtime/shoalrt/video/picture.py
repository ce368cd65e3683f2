"""From a decoded frame to the picture that a player would show."""

from fractions import Fraction

import av
import cv2
from av.video.reformatter import Colorspace, VideoReformatter

from shoalrt.arrays import Image
from shoalrt.frame import check_size

UNSPECIFIED = 2
HD_HEIGHT = 720
TURNS = {1: cv2.ROTATE_90_COUNTERCLOCKWISE, 2: cv2.ROTATE_180, 3: cv2.ROTATE_90_CLOCKWISE}


class Converter:
    """Makes upright RGB with square pixels. The size can change from frame to frame."""

    def __init__(self, pixel_aspect: Fraction | None, name: object) -> None:
        self._pixel_aspect, self._name = pixel_aspect or 1, name
        self._reformatter = VideoReformatter()

    def __call__(self, frame: av.VideoFrame) -> Image:
        width = max(round(frame.width * self._pixel_aspect), 1)
        check_size(width, frame.height, self._name)
        # Players take untagged HD for BT.709, where FFmpeg would take it for BT.601.
        untagged_hd = frame.colorspace == UNSPECIFIED and frame.height >= HD_HEIGHT
        rgb = self._reformatter.reformat(
            frame,
            width=width,
            format="rgb24",
            src_colorspace=Colorspace.ITU709 if untagged_hd else None,
            threads=1,
        ).to_ndarray()
        if (turn := TURNS.get(round(frame.rotation / 90) % 4)) is not None:
            return cv2.rotate(rgb, turn)
        # An RGB source comes back unconverted, in memory that the decoder may predict from.
        return rgb.copy() if frame.format.is_rgb else rgb

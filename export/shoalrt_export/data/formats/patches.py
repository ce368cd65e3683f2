"""Outlines as pixels. Coordinates are continuous: pixel (i, j) has its centre at (i + ½, j + ½)."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from shoalrt.arrays import Floats, Mask
from shoalrt_export.data.formats.pictures import Canvas


@dataclass(frozen=True)
class Patch:
    """Some of a picture's pixels, compressed so that every outline of a set fits in memory."""

    left: int
    top: int
    width: int
    height: int
    packed: bytes

    @classmethod
    def of(cls, pixels: NDArray[Any], left: int = 0, top: int = 0) -> "Patch":
        """From an H x W bool array whose corner lies at `left` and `top`."""
        rows, columns = np.flatnonzero(pixels.any(1)), np.flatnonzero(pixels.any(0))
        if not rows.size:
            return cls(0, 0, 0, 0, zlib.compress(b""))
        pixels = pixels[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        packed = zlib.compress(np.packbits(pixels).tobytes(), 1)
        return cls(left + int(columns[0]), top + int(rows[0]), len(pixels[0]), len(pixels), packed)

    def pixels(self) -> NDArray[np.bool_]:
        packed = np.frombuffer(zlib.decompress(self.packed), np.uint8)
        bits = np.unpackbits(packed, count=self.width * self.height)
        return bits.view(bool).reshape(self.height, self.width)

    def corners(self) -> Floats:
        """[2, 2] top left and bottom right."""
        return np.array([[0, 0], [self.width, self.height]], float) + np.array(
            [self.left, self.top]
        )

    def paint(self, target: NDArray[Any], value: int, left: int = 0, top: int = 0) -> None:
        """Set its pixels in the part of the picture that starts at `left` and `top`."""
        x, y = self.left - left, self.top - top
        window = target[max(y, 0) : max(y + self.height, 0), max(x, 0) : max(x + self.width, 0)]
        if window.size:
            window[self.pixels()[max(-y, 0) :, max(-x, 0) :][: len(window), : len(window[0])]] = (
                value
            )


def fill_polygon(vertices: Floats) -> Patch:
    """The pixels whose centres lie inside [N, 2] vertices, by the even-odd rule.

    OpenCV and Pillow also paint the outline itself, which fattens a small fish by a pixel.
    """
    left, top = np.floor(vertices.min(0)).astype(int).tolist()
    start = vertices - (left + 0.5, top + 0.5)
    end = np.roll(start, -1, axis=0)
    width, height = np.ceil(start.max(0)).astype(int) + 1
    first, last = np.sort(np.ceil([start[:, 1], end[:, 1]]).astype(int), axis=0)
    # One entry for each row of pixel centres that each edge crosses.
    spans = last - first
    edge = np.repeat(np.arange(len(start)), spans)
    row = np.arange(len(edge)) - np.repeat(spans.cumsum() - spans - first, spans)
    (x0, y0), (x1, y1) = start[edge].T, end[edge].T
    column = np.ceil(x0 + (row - y0) * (x1 - x0) / (y1 - y0)).astype(int).clip(0, width)
    crossings = np.zeros((height, width + 1), bool)
    np.logical_xor.at(crossings, (row, column), True)
    return Patch.of(np.logical_xor.accumulate(crossings, axis=1), left, top)


def inner_point(patches: Sequence[Patch], canvas: Canvas) -> Floats | None:
    """[2] the centroid of the largest connected part or, on a bent fish, its pixel nearest to that.

    None if the patches cover no pixel of the canvas.
    """
    corners = [patch.corners() for patch in patches if patch.width]
    if not corners:
        return None
    extent = np.concatenate(corners).clip(0, canvas.size).astype(int)
    origin = extent.min(0)
    body = np.zeros((extent.max(0) - origin)[::-1], np.uint8)
    for patch in patches:
        patch.paint(body, 1, *origin)
    if not body.any():
        return None
    _, parts, statistics, centroids = cv2.connectedComponentsWithStats(body)
    largest = 1 + statistics[1:, cv2.CC_STAT_AREA].argmax()
    centre = centroids[largest]
    if parts[int(centre[1] + 0.5), int(centre[0] + 0.5)] != largest:
        inside = np.argwhere(parts == largest)[:, ::-1]
        centre = inside[np.square(inside - centre).sum(1).argmin()]
    return origin + centre + 0.5


def paint_mask(canvas: Canvas, layers: Sequence[tuple[Patch, int]]) -> Mask:
    """The upright mask of patches and their class ids. Later ones cover earlier ones."""
    mask = np.zeros((canvas.height, canvas.width), np.uint8)
    for patch, class_id in layers:
        patch.paint(mask, class_id)
    return canvas.upright_mask(mask)

"""A picture's size and orientation, and whether its file is sound."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import PIL.Image
from PIL import ExifTags

from shoalrt.arrays import Floats, Mask
from shoalrt_export.data.formats.faults import Fault

MAX_PIXELS = 80_000_000
"""Over twice an 8K frame, and just under the size at which Pillow starts to warn."""

_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF")
_TOO_LARGE = f"larger than the limit of {MAX_PIXELS // 10**6} megapixels. Scale it down."
_QUARTER_TURNS = {5: (False, False), 6: (True, False), 7: (True, True), 8: (False, True)}
"""By EXIF orientation: whether x and y are mirrored, after they have been swapped."""


@dataclass(frozen=True)
class Canvas:
    """The pixel grid that labels were drawn on, and the EXIF orientation that sets it upright."""

    width: int
    height: int
    orientation: int = 1

    @property
    def size(self) -> tuple[int, int]:
        return self.width, self.height

    def for_labels(self, stated: tuple[int, int] | None) -> "Canvas":
        """Given a picture as stored, the canvas of labels that state this width and height.

        Labelling tools show pictures upright, so only a size that fits the stored picture alone
        marks labels as needing the turn.
        """
        upright = self.size[::-1] if self.orientation in _QUARTER_TURNS else self.size
        if stated is None or stated == upright:
            return Canvas(*upright)
        if stated == self.size:
            return self
        raise Fault(
            f"made for a {stated[0]}x{stated[1]} picture, but the picture is "
            f"{upright[0]}x{upright[1]}. Use the picture that was labelled, or label it again."
        )

    def upright_mask(self, mask: Mask) -> Mask:
        if self.orientation not in _QUARTER_TURNS:
            return mask
        mirror_x, mirror_y = _QUARTER_TURNS[self.orientation]
        return np.ascontiguousarray(mask.T[:: -1 if mirror_y else 1, :: -1 if mirror_x else 1])

    def upright_points(self, points: Floats) -> Floats:
        """[N, 2] points on the upright picture, and strictly inside it."""
        size = np.array(self.size)
        if self.orientation in _QUARTER_TURNS:
            points, size = points[:, ::-1], size[::-1]
            points = np.where(_QUARTER_TURNS[self.orientation], size - points, points)
        return points.clip(0, size - 0.01).astype(np.float32)


def check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise Fault(f"{width}x{height} is {_TOO_LARGE}")


@contextmanager
def opened(source: Path | bytes) -> Iterator[PIL.Image.Image]:
    """An image of a tolerable size, not yet decoded."""
    with io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as file:
        try:
            with PIL.Image.open(file, formats=_FORMATS) as image:
                check_size(*image.size)
                yield image
        except PIL.Image.DecompressionBombError:
            raise Fault(_TOO_LARGE) from None
        except (OSError, SyntaxError, ValueError, EOFError):  # Pillow's decoders raise them all
            raise Fault(
                "damaged, or not a JPEG, PNG, WebP, BMP or TIFF image. Replace or remove it."
            ) from None


def inspect_picture(source: Path | bytes) -> Canvas:
    """Check that a picture is whole, as cheaply as its format allows, and describe it as stored."""
    with opened(source) as image:
        if image.mode in ("F", "I"):
            raise Fault("has 32 bits per value. Save it with 8 or 16.")
        size = image.size  # A TIFF's is upright already, and its orientation is not in `info`.
        if image.format != "WEBP":  # which is slow to decode, and was measured on opening
            image.draft(None, (1, 1))
            image.load()
        # Not `getexif`: it also believes XMP, which OpenCV does not when it reads the picture.
        exif = PIL.Image.Exif()
        try:
            exif.load(image.info.get("exif", b""))
        except SyntaxError:
            return Canvas(*size)
        return Canvas(*size, exif.get(ExifTags.Base.Orientation, 1))

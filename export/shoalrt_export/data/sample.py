"""A labelled image on disk, and the same in memory."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import cv2
import numpy as np

from shoalrt.arrays import Floats, Image, Mask
from shoalrt.errors import InputError
from shoalrt.resize import resize

IGNORE = 255
"""The class id of pixels that count in no loss and no metric."""

Subset = Literal["train", "val", "test"]


@dataclass(frozen=True)
class Example:
    """An upright picture and its labels. None means unlabelled, which does not mean no fish."""

    image: Image
    mask: Mask | None
    points: Floats | None
    """[N, 2] x and y of each fish, in pixels from the picture's top left corner."""
    placed: Floats | None = None
    """If it was cut from a picture: the 2x3 map back to that one, with both from -1 to 1."""

    def resized(self, width: int, height: int) -> "Example":
        scale = np.array([width / self.image.shape[1], height / self.image.shape[0]], np.float32)
        mask = self.mask
        if mask is not None:
            mask = cv2.resize(mask, (width, height), interpolation=cv2.INTER_NEAREST_EXACT)
        points = None if self.points is None else self.points * scale
        return Example(resize(self.image, width, height), mask, points)

    def fish(self) -> Mask | None:
        """1 where the mask has a fish of any class."""
        if self.mask is None:
            return None
        return ((self.mask > 0) & (self.mask != IGNORE)).view(np.uint8)

    def points_outside(self, covered: Mask) -> Floats | None:
        """The points that lie where `covered`, which has the picture's size, is 0."""
        if self.points is None:
            return None
        xs, ys = self.points.astype(int).clip(0, np.array(covered.shape[::-1]) - 1).T
        return self.points[covered[ys, xs] == 0]


@dataclass(frozen=True, eq=False)
class Sample:
    """Where to find an `Example`. It pickles, so that loader processes can take it."""

    image_path: Path
    source: str
    """The name of the set that it belongs to."""
    read_mask: Callable[[], Mask] | None
    points: Floats | None
    subset: Subset | None = None
    """Where the set's own split puts it, if the set states one."""
    read_embedded: Callable[[], bytes] | None = None
    """For a picture that is stored inside its label file, which `image_path` then names."""

    def load(self) -> Example:
        mask = None if self.read_mask is None else self.read_mask()
        encoded = None if self.read_embedded is None else self.read_embedded()
        return Example(read_image(self.image_path, encoded), mask, self.points)


@dataclass(frozen=True)
class Dataset:
    samples: list[Sample]
    classes: tuple[str, ...]
    """Names by class id. The first is the background."""


def read_image(path: Path, encoded: bytes | None = None) -> Image:
    """Read a picture as RGB, turned upright by its EXIF orientation.

    `encoded` stands in for the file's contents.
    """
    # OpenCV cannot open every path on Windows.
    data = np.frombuffer(path.read_bytes() if encoded is None else encoded, np.uint8)
    image = cv2.imdecode(data, cv2.IMREAD_COLOR_RGB) if data.size else None
    if image is None:
        raise InputError(f"{path}: not a readable image. Replace or remove it.")
    return image

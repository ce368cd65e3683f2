"""COCO: one JSON file for many pictures."""

import re
from collections import defaultdict
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat, NonNegativeInt, PositiveInt

from shoalrt_export.data.formats.classes import FISH
from shoalrt_export.data.formats.faults import Fault, blame
from shoalrt_export.data.formats.files import Finder, subfolders
from shoalrt_export.data.formats.frames import Entry, Labels, stated_size
from shoalrt_export.data.formats.pairing import refuse_orphan
from shoalrt_export.data.formats.patches import Patch
from shoalrt_export.data.formats.pictures import check_size
from shoalrt_export.data.formats.shapes import Shape
from shoalrt_export.data.names import first_subset, fold, subset_named
from shoalrt_export.data.sample import Subset

_Id = Annotated[int | str, Field(union_mode="left_to_right")]
"""A number where it can be one, because some files write 7 in one place and "7" in another."""


class _Image(BaseModel):
    id: _Id
    file_name: str
    width: int | None = None
    height: int | None = None


class _Category(BaseModel, coerce_numbers_to_str=True):
    id: _Id
    name: str


class _Link(BaseModel, extra="allow"):
    image_id: _Id


class _File(BaseModel):
    images: list[_Image]
    annotations: list[_Link]
    categories: list[_Category] = []


class _Runs(BaseModel):
    size: tuple[PositiveInt, PositiveInt]
    counts: list[NonNegativeInt] | str


class _Annotation(BaseModel):
    category_id: _Id | None = None
    segmentation: list[list[FiniteFloat]] | list[FiniteFloat] | _Runs | None = None
    bbox: list[FiniteFloat] | None = None
    keypoints: list[FiniteFloat] | None = None
    iscrowd: bool | None = None
    attributes: Any = None


def is_coco(document: Any) -> bool:
    return isinstance(document, dict) and {"images", "annotations"} <= document.keys()


def read_set(path: Path, document: Any) -> list[Entry]:
    with blame(path):
        file = _File.model_validate(document)
        links: dict[_Id, list[_Link]] = defaultdict(list)
        for link in file.annotations:
            links[link.image_id].append(link)
        ids = {image.id for image in file.images}
        names = {category.id: category.name for category in file.categories}
        if len(ids) < len(file.images) or len(names) < len(file.categories):
            raise Fault("two images or two categories share an id. Give each its own.")
        if strays := links.keys() - ids:
            raise Fault(
                f"no image has the id {min(strays, key=str)}. List it, or remove its annotations."
            )
    subset = first_subset(reversed(re.split(r"[\W_]+", path.stem)))
    # Label Studio shows pictures upright, yet states their size as stored.
    upright_only = "Label Studio" in str(document.get("info"))
    folders, finder = _picture_folders(path, subset), Finder()

    def read(image: _Image) -> Labels:
        picture = finder.find(image.file_name, folders) or refuse_orphan(path, image.file_name)
        size = stated_size(image.width, image.height)
        with blame(f"{path} ({image.file_name})"):
            annotations = [_Annotation.model_validate(link.model_extra) for link in links[image.id]]
            for runs in (each.segmentation for each in annotations):
                if isinstance(runs, _Runs):
                    size = size or runs.size[::-1]
                    if size != runs.size[::-1]:
                        raise Fault(f"a mask is not {size[0]}x{size[1]} like its image. Redraw it.")
            shapes = [shape for each in annotations for shape in _convert(each, names)]
        return Labels(picture, path, shapes, size, upright_only, subset=subset)

    return [partial(read, image) for image in sorted(file.images, key=lambda i: i.file_name)]


def _picture_folders(path: Path, subset: Subset | None) -> list[Path]:
    """Where tools put the pictures, with the likeliest first."""
    root = path.parent.parent if fold(path.parent.name) == "annotations" else path.parent
    usual = [sub for sub in subfolders(root) if fold(sub.name) in ("images", "data", "jpegimages")]
    own = [
        sub
        for folder in (*usual, root)
        for sub in subfolders(folder)
        if fold(path.stem).endswith(f"_{fold(sub.name)}")
        or (subset and subset_named(sub.name) == subset)
    ]
    return [*own, path.parent, *usual, root]


def _convert(annotation: _Annotation, names: dict[Any, str]) -> list[Shape]:
    if names and annotation.category_id not in names:
        raise Fault(f"no category has the id {annotation.category_id}. List it under categories.")
    name = names.get(annotation.category_id, "").strip() or FISH
    shapes = _outlines(annotation, name) or [_marker(annotation, name)]
    # CVAT sets iscrowd on every shape drawn with a brush, and is known by this attribute.
    from_cvat = isinstance(annotation.attributes, dict) and "occluded" in annotation.attributes
    crowd = bool(annotation.iscrowd) and not from_cvat
    return [replace(shape, group=shapes[0].group, crowd=crowd) for shape in shapes]


def _outlines(annotation: _Annotation, name: str) -> list[Shape]:
    segmentation: Any = annotation.segmentation or [[]]
    if isinstance(segmentation, _Runs):
        patch = _decode(segmentation)
        return [Shape.of_patch(name, patch)] if patch.width else []
    polygons = segmentation if isinstance(segmentation[0], list) else [segmentation]
    if any(len(polygon) % 2 for polygon in polygons):
        raise Fault("a polygon has an odd number of coordinates. Correct or remove it.")
    return [Shape("outline", name, np.reshape(p, (-1, 2))) for p in polygons if len(p) >= 6]


def _marker(annotation: _Annotation, name: str) -> Shape:
    """For a fish with no outline: its box, or else the middle of its keypoints."""
    box, keypoints = annotation.bbox or [], annotation.keypoints or []
    if len(box) == 4 and any(box):
        return Shape("box", name, np.reshape(box, (2, 2)).cumsum(0))
    if len(keypoints) % 3 == 0 and any(keypoints[2::3]):
        rows = np.reshape(keypoints, (-1, 3))
        return Shape("point", name, rows[rows[:, 2] != 0, :2].mean(0, keepdims=True))
    raise Fault("an annotation has no outline, box of 4 numbers or keypoint. Correct or remove it.")


def _decode(runs: _Runs) -> Patch:
    """Runs go down the columns, and alternate between outside and inside.

    pycocotools leaves uninitialised memory in a mask whose runs end early, and raises nothing.
    """
    height, width = runs.size
    check_size(width, height)
    counts = _unpack(runs.counts) if isinstance(runs.counts, str) else runs.counts
    if sum(counts) != width * height or min(counts) < 0:
        raise Fault(f"a mask's run lengths do not fill {width}x{height} pixels. Export it again.")
    return Patch.of(np.repeat(np.arange(len(counts)) % 2 == 1, counts).reshape(width, height).T)


def _unpack(text: str) -> list[int]:
    """Compressed run lengths: signed numbers in base 32, lowest digit first.

    A digit is written from "0" if it is its number's last, and otherwise from "P". From the fourth
    on, a number is the difference from the run before last.
    """
    counts: list[int] = []
    for word in re.findall(r"[P-o]{0,12}[0-O]", text):
        digits = [(ord(character) - ord("0")) % 32 for character in word]
        digits[-1] -= 32 * (digits[-1] >= 16)
        number = sum(digit * 32**place for place, digit in enumerate(digits))
        counts.append(number + (counts[-2] if len(counts) >= 3 else 0))
    return counts

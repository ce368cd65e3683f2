"""LabelMe: one JSON file for each picture."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Base64Bytes, BaseModel, Field, FiniteFloat, StringConstraints

from shoalrt.arrays import Floats
from shoalrt_export.data.formats.faults import Fault, blame
from shoalrt_export.data.formats.files import IMAGE_SUFFIXES, Finder, files_below
from shoalrt_export.data.formats.frames import Entry, Labels, stated_size
from shoalrt_export.data.formats.masks import read_codes
from shoalrt_export.data.formats.pairing import note_unlabelled, refuse_orphan
from shoalrt_export.data.formats.patches import Patch
from shoalrt_export.data.formats.shapes import Shape
from shoalrt_export.data.formats.text import read_json
from shoalrt_export.data.names import first_subset, fold

_CIRCLE = np.exp(2j * np.pi * np.arange(128) / 128).view(float).reshape(-1, 2)
_FEWEST_POINTS = {"polygon": 3, "rectangle": 2, "oriented_rectangle": 2, "circle": 2}


class _Shape(BaseModel, coerce_numbers_to_str=True):
    label: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
    points: Annotated[list[tuple[FiniteFloat, FiniteFloat]], Field(min_length=1)]
    shape_type: (
        Literal["polygon", "point", "points", "rectangle", "oriented_rectangle", "circle", "mask"]
        | None
    ) = None
    group_id: str | None = None
    mask: Base64Bytes | None = None


class _File(BaseModel):
    shapes: list[_Shape]
    imagePath: str | None = None
    imageData: str | None = None
    imageWidth: int | None = None
    imageHeight: int | None = None


class _Embedded(BaseModel):
    imageData: Base64Bytes


def is_labelme(document: Any) -> bool:
    return isinstance(document, dict) and "shapes" in document


def read_set(folder: Path) -> list[Entry]:
    files, finder = files_below(folder, [".json"]), Finder()
    pictures = {path.with_suffix(""): path for path in files_below(folder, IMAGE_SUFFIXES)}
    labelled = {path.stem for path in files}
    note_unlabelled([path for path in pictures.values() if path.stem not in labelled])

    def read(path: Path) -> Labels | None:
        document, namesake = read_json(path), pictures.get(path.with_suffix(""))
        if not namesake and not is_labelme(document):
            return None  # some other program's file
        with blame(path):
            file = _File.model_validate(document)
            size = stated_size(file.imageWidth, file.imageHeight)
            shapes = [each for shape in file.shapes for each in _convert(shape, size)]
        named = finder.find(file.imagePath, [path.parent]) if file.imagePath else None
        picture = named or namesake  # Renaming both files leaves the old name in `imagePath`.
        if not picture and not file.imageData:
            refuse_orphan(path, file.imagePath or path.stem)
        return Labels(
            picture or path,
            path,
            shapes,
            size,
            subset=first_subset(path.relative_to(folder).parts[:-1]),
            read_embedded=None if picture else partial(_read_embedded, path),
        )

    return [partial(read, path) for path in files]


def _read_embedded(path: Path) -> bytes:
    with blame(path):
        return _Embedded.model_validate(read_json(path)).imageData


def _convert(shape: _Shape, size: tuple[int, int] | None) -> list[Shape]:
    name, xy, kind = shape.label, np.array(shape.points), shape.shape_type or "polygon"
    if len(xy) < _FEWEST_POINTS.get(kind, 1):
        raise Fault(f"the {kind} at ({xy[0, 0]:g}, {xy[0, 1]:g}) has too few points. Redraw it.")
    match kind:
        case "polygon":
            shapes = [Shape("outline", name, xy)]
        case "circle":
            shapes = [Shape("outline", name, _circle(xy[0], xy[1], size))]
        case "mask":
            pixels = read_codes(shape.mask or b"") != 0
            shapes = [Shape.of_patch(name, Patch.of(pixels, int(xy[0, 0]), int(xy[0, 1])))]
        case "point" | "points":
            shapes = [Shape("point", name, point[None]) for point in xy]
        case _:
            shapes = [Shape("box", name, xy)]
    if not shape.group_id:
        return shapes
    return [replace(each, group=(fold(name), shape.group_id)) for each in shapes]


def _circle(centre: Floats, on_rim: Floats, size: tuple[int, int] | None) -> Floats:
    vertices = centre + np.linalg.norm(on_rim - centre) * _CIRCLE
    # A circle around a fish at the edge rightly reaches far outside.
    inside = size is not None and (centre == centre.clip(0, size)).all()
    return vertices.clip(0, size) if inside else vertices

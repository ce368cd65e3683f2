"""The plain layout: images/ with any of masks/, points.json and boxes.json."""

from pathlib import Path
from typing import Any

import numpy as np
from pydantic import FiniteFloat, TypeAdapter

from shoalrt.errors import InputError
from shoalrt_export.data.formats.faults import blame
from shoalrt_export.data.formats.files import IMAGE_SUFFIXES, by_key, child, key_of
from shoalrt_export.data.formats.frames import Entry, Labels
from shoalrt_export.data.formats.masks import read_legend
from shoalrt_export.data.formats.pairing import pair
from shoalrt_export.data.formats.shapes import Shape
from shoalrt_export.data.formats.text import read_json
from shoalrt_export.data.names import first_subset

_POINTS = TypeAdapter(list[tuple[FiniteFloat, FiniteFloat]])
_BOXES = TypeAdapter(list[tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]])


def recognise(folder: Path) -> list[Entry] | None:
    images, mask_folder = child(folder, "images"), child(folder, "masks")
    points_file, boxes_file = child(folder, "points.json"), child(folder, "boxes.json")
    if not images or not (mask_folder or points_file or boxes_file):
        return None
    pictures, masks = by_key(images, IMAGE_SUFFIXES), by_key(mask_folder, IMAGE_SUFFIXES)
    points, boxes = _read_table(points_file), _read_table(boxes_file)
    origins = {key: boxes_file for key in boxes if boxes_file}
    origins |= {key: points_file for key in points if points_file}
    legend = read_legend(folder, one_class=True)

    def read(key: str) -> Labels:
        origin, shapes = origins.get(key, folder), None
        with blame(f"{origin} ({pictures[key].name})"):
            if key in points:
                shapes = [
                    Shape("point", None, np.array([xy]))
                    for xy in _POINTS.validate_python(points[key])
                ]
            elif key in boxes:
                shapes = [
                    Shape("box", None, np.reshape(box, (2, 2)))
                    for box in _BOXES.validate_python(boxes[key])
                ]
        subset = first_subset(key.split("/")[:-1])
        return Labels(
            pictures[key],
            origin,
            shapes,
            mask=masks.get(key),
            legend=legend,
            subset=subset,
            counts_only=True,
        )

    return pair(pictures, masks | origins, read)


def _read_table(path: Path | None) -> dict[str, Any]:
    table = {} if path is None else read_json(path)
    if not isinstance(table, dict):
        raise InputError(f'{path}: not a table of pictures. Write it as {{"name": [[...], ...]}}.')
    names: dict[str, str] = {}
    for name in table:
        if (first := names.setdefault(key_of(name), name)) != name:
            raise InputError(f"{path}: {first!r} and {name!r} are one picture. Keep one of them.")
    return {key: table[name] for key, name in names.items() if table[name] is not None}

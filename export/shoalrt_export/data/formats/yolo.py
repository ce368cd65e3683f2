"""YOLO: one text file for each picture, with a box or a polygon on each line."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from pydantic import BaseModel

from shoalrt.errors import InputError
from shoalrt_export.data.formats.classes import FISH
from shoalrt_export.data.formats.faults import Fault, blame
from shoalrt_export.data.formats.files import IMAGE_SUFFIXES, Finder, child, files_below, files_in
from shoalrt_export.data.formats.frames import Entry, Labels
from shoalrt_export.data.formats.pairing import lie_beside_pictures, refuse_orphan
from shoalrt_export.data.formats.shapes import OVERSHOOT, Shape
from shoalrt_export.data.formats.text import parse_number, read_lines
from shoalrt_export.data.names import first_subset, fold, subset_named
from shoalrt_export.data.sample import Subset

SUFFIXES = (".yaml", ".yml")
_NAME_FILES = ("classes.txt", "obj.names", "classes.names")

Pictures = dict[Path, Subset | None]


class _Settings(BaseModel):
    names: dict[int, str] | list[str]
    path: str = ""
    kpt_shape: Any = None


def recognise_settings(folder: Path) -> list[Entry] | None:
    files = files_in(folder, SUFFIXES)
    usual = [path for path in files if fold(path.stem) in ("data", "dataset")]
    files = usual or [path for path in files if "names" in _read_yaml(path)]
    if len(files) > 1:
        raise InputError(
            f"{folder}: holds {files[0].name} and {files[1].name}. Name the one to use."
        )
    return read_set(files[0]) if files else None


def recognise_folder(folder: Path) -> list[Entry] | None:
    """A set with no YAML file: images/ and labels/, or labels beside their pictures."""
    images, labels = child(folder, "images"), child(folder, "labels")
    split_apart = bool(images and files_below(labels, [".txt"]))
    if not split_apart and not lie_beside_pictures(folder, ".txt"):
        return None
    homes = [labels, folder, folder.parent] if labels and split_apart else [folder, folder.parent]
    settings = _Settings(names=[FISH])
    if name_file := next(filter(None, (child(home, *_NAME_FILES) for home in homes)), None):
        settings = _Settings(names=[line for _, line in read_lines(name_file)])
    elif above := child(folder.parent, "data.yaml"):  # One part of a Roboflow export.
        with blame(above):
            settings = _Settings.model_validate(_read_yaml(above))
    pictures = _pictures_below(images if images and split_apart else folder)
    return _entries(folder, pictures, settings)


def read_set(path: Path) -> list[Entry]:
    document, finder = _read_yaml(path), Finder()
    with blame(path):
        settings = _Settings.model_validate(document)
    # `path` is often from another machine, or relative to a folder that only Ultralytics knows.
    roots = [finder.find(settings.path, [path.parent]) or path.parent, path.parent]
    pictures: Pictures = {}
    for key, places in sorted(document.items(), key=lambda item: subset_named(item[0]) != "train"):
        subset = subset_named(key)
        for place in map(str, places if isinstance(places, list) else [places]):
            if subset is None or place in ("", "null", "~"):
                continue
            # Roboflow writes ../train/images for a folder that is beside the file.
            found = finder.find(place.removeprefix("../"), roots) or finder.find(place, roots)
            if found is None and subset != "test":  # It also lists a test set that is not there.
                raise InputError(f"{path}: {key} is {place!r}, which was not found. Correct it.")
            for picture in _listed(found, roots, finder) if found else []:
                pictures.setdefault(picture, subset)
    pictures = pictures or _pictures_below(path.parent)
    return _entries(path, pictures, settings)


def _read_yaml(path: Path) -> dict[str, Any]:
    with blame(path):
        try:
            # This loader leaves every value as text, so a class called "no" or "007" stays that.
            document = yaml.load(path.read_bytes(), yaml.BaseLoader)
        except yaml.YAMLError as error:
            cause = " ".join(str(error).replace('in "<byte string>",', "at").split())
            raise Fault(f"not valid YAML ({cause}). Correct it.") from None
    return {fold(k): v for k, v in document.items()} if isinstance(document, dict) else {}


def _pictures_below(folder: Path) -> Pictures:
    paths = files_below(folder, IMAGE_SUFFIXES)
    return {path: first_subset(path.relative_to(folder).parts[:-1]) for path in paths}


def _listed(place: Path, roots: list[Path], finder: Finder) -> list[Path]:
    """The pictures in a folder, or in a text file that lists them."""
    if place.is_dir():
        return files_below(place, IMAGE_SUFFIXES)
    return [
        finder.find(line, [place.parent, *roots]) or refuse_orphan(place, line)
        for _, line in read_lines(place)
    ]


def _label_folder(folder: Path) -> Path:
    """A folder of pictures with its last `images` turned into `labels`, if there is such a one."""
    for above in (folder, *folder.parents):
        if fold(above.name) == "images" and (labels := child(above.parent, "labels")):
            return labels / folder.relative_to(above)
    return folder


def _entries(origin: Path, pictures: Pictures, settings: _Settings) -> list[Entry]:
    names = settings.names if isinstance(settings.names, dict) else dict(enumerate(settings.names))
    files = {
        (folder, fold(path.stem)): path
        for folder in {picture.parent for picture in pictures}
        for home in (folder, _label_folder(folder))
        for path in files_in(home, [".txt"])
    }
    label_files = {picture: files.get((picture.parent, fold(picture.stem))) for picture in pictures}
    # An absent file means no fish, so a misplaced folder of labels would pass for empty water.
    labelled = {pictures[picture] for picture, file in label_files.items() if file}
    for picture, subset in pictures.items():
        if subset not in labelled and subset != "test":
            raise InputError(
                f"{origin}: no label files were found for the pictures in {picture.parent}. "
                "Put them beside the pictures, or in labels/ as the pictures are in images/."
            )

    def read(picture: Path) -> Labels:
        path, shapes = label_files[picture], []
        for number, line in read_lines(path) if path else []:
            with blame(f"{path}, line {number}"):
                shapes.append(_convert(line, names, posed=bool(settings.kpt_shape)))
        return Labels(picture, path or origin, shapes, relative=True, subset=pictures[picture])

    return [partial(read, picture) for picture in pictures if pictures[picture] in labelled]


def _convert(line: str, names: Mapping[int, str], posed: bool) -> Shape:
    index, *values = map(parse_number, line.partition("#")[0].split())
    name = names.get(int(index), "").strip() if index.is_integer() else ""
    if not name:
        raise Fault(f"class {index:g} has no name. List it in data.yaml or classes.txt.")
    # A fifth number is a detector's confidence.
    is_box = len(values) in (4, 5) or (posed and len(values) > 4)
    if not is_box and (len(values) < 6 or len(values) % 2):
        raise Fault(
            f"has {len(values)} numbers after the class. Give 4 for a box, or x and y for 3 or "
            "more corners."
        )
    xy = np.reshape(values[:4] if is_box else values, (-1, 2))
    if xy.max() > 1 + OVERSHOOT:
        raise Fault(
            f"{xy.max():g} is not between 0 and 1. Divide by the picture's width or height."
        )
    if is_box:
        return Shape("box", name, np.array([xy[0] - xy[1] / 2, xy[0] + xy[1] / 2]))
    return Shape("outline", name, xy)

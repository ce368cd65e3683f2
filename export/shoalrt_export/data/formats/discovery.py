"""Finding the sets in a path, telling their formats apart and naming them."""

import logging
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from shoalrt.errors import InputError
from shoalrt_export.data.formats import coco, labelme, plain, voc, yolo
from shoalrt_export.data.formats.files import IMAGE_SUFFIXES, child, files_in, subfolders
from shoalrt_export.data.formats.frames import Entry
from shoalrt_export.data.formats.text import read_json
from shoalrt_export.data.names import first_subset, fold, subset_named
from shoalrt_export.data.sample import Subset

log = logging.getLogger(__name__)

MAX_DEPTH = 4
"""How far down sets are looked for, so that a mistyped path does not search the whole disk."""


class Part(NamedTuple):
    """A set, or one of the folders such as train/ and valid/ that make it up."""

    path: Path
    home: Path
    """The file or folder that the set is named after."""
    entries: list[Entry]
    subset: Subset | None = None


def find_parts(path: Path, problems: list[str]) -> list[Part]:
    """The parts in an absolute path. A set that cannot be read goes to `problems`."""
    if path.is_file():
        return [Part(path, path, _read_file(path))]
    if not path.is_dir():
        raise InputError(f"{path}: no such file or folder. Check the path.")
    known = len(problems)
    parts = _search(path, path, problems)
    if not parts and len(problems) == known:
        raise InputError(
            f"{path}: no labels found. Give a folder in LabelMe, COCO, YOLO or Pascal VOC format, "
            "or one with images/ and masks/, points.json or boxes.json."
        )
    return parts


def name_sets(homes: Iterable[Path]) -> dict[Path, str]:
    """A different name for each. At most one folder above is added, as the names get published."""
    short = {home: _short_name(home) for home in homes}
    uses = Counter(name for name, _ in short.values())
    names: dict[Path, str] = {}
    for home, (name, above) in short.items():
        if above and (uses[name] > 1 or subset_named(name)):
            name = f"{above}/{name}"
        names[home], copy = name, 1
        while [*names.values()].count(names[home]) > 1:
            copy += 1
            names[home] = f"{name}-{copy}"
    return names


def _short_name(home: Path) -> tuple[str, str]:
    """The nearest name that says more than how the set is laid out, and the name above that."""
    own = home.stem if home.is_file() else home.name
    generic = ["annotations", "_annotations.coco", "images", "labels", "obj_train_data", ""]
    if home.is_file():
        generic += ["data", "dataset", "instances_default", "result"]
    names = [n for n in (own, *(p.name for p in home.parents)) if fold(n) not in generic]
    return (*names, "set")[0], "".join(names[1:2])


def _read_file(path: Path) -> list[Entry]:
    if path.suffix.lower() in yolo.SUFFIXES:
        return yolo.read_set(path)
    if path.suffix.lower() == ".json" and coco.is_coco(document := read_json(path)):
        return coco.read_set(path, document)
    raise InputError(f"{path}: not a COCO .json or YOLO .yaml file. Give the set's folder.")


def _search(folder: Path, top: Path, problems: list[str]) -> list[Part]:
    steps = folder.relative_to(top).parts
    try:
        if (entries := _read_folder(folder)) is not None:
            home = folder.parent if steps and subset_named(folder.name) else folder
            return [Part(folder, home, entries, first_subset(reversed(steps)))]
        below = subfolders(folder) if len(steps) < MAX_DEPTH else []
    except InputError as error:
        problems.append(str(error))
        return []
    if steps and fold(folder.name) != "images" and files_in(folder, IMAGE_SUFFIXES):
        log.warning("Left out %s, which has pictures but no labels in a known format", folder)
    return [part for sub in below for part in _search(sub, top, problems)]


def _read_folder(folder: Path) -> list[Entry] | None:
    """In order of how sure a sign each format gives."""
    formats = (yolo.recognise_settings, plain.recognise, voc.recognise, _recognise_json)
    for recognise in (*formats, yolo.recognise_folder):
        if (entries := recognise(folder)) is not None:
            return entries
    return None


def _recognise_json(folder: Path) -> list[Entry] | None:
    documents, errors = {}, []
    for path in files_in(folder, [".json"]) + files_in(child(folder, "annotations"), [".json"]):
        try:
            document = read_json(path)
        except InputError as error:
            errors.append(error)  # If the others are LabelMe's, its reader reports them all.
            continue
        if labelme.is_labelme(document):
            return labelme.read_set(folder)
        if coco.is_coco(document):
            documents[path] = document
    if errors:
        raise errors[0]
    if not documents:
        return None
    return [
        entry for path, document in documents.items() for entry in coco.read_set(path, document)
    ]

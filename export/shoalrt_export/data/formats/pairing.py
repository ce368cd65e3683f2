"""Pairing pictures with labels that share their names."""

import logging
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import NoReturn

from shoalrt.errors import InputError
from shoalrt_export.data.formats.files import IMAGE_SUFFIXES, files_in
from shoalrt_export.data.formats.frames import Entry, Labels

log = logging.getLogger(__name__)


def lie_beside_pictures(folder: Path, suffix: str) -> bool:
    """Whether any of a folder's files of this kind has a picture of its name there."""
    stems = {path.stem for path in files_in(folder, IMAGE_SUFFIXES)}
    return any(path.stem in stems for path in files_in(folder, [suffix]))


def refuse_orphan(label_file: Path, picture: str) -> NoReturn:
    raise InputError(
        f"{label_file}: the picture {picture!r} was not found. Add it, or remove its labels."
    )


def note_unlabelled(pictures: list[Path]) -> None:
    if pictures:
        log.warning("Left out %d unlabelled picture(s), such as %s", len(pictures), pictures[0])


def pair(
    pictures: Mapping[str, Path], labelled: Mapping[str, Path], read: Callable[[str], Labels]
) -> list[Entry]:
    """An entry for each key in `labelled`, which gives a label file that mentions it."""
    note_unlabelled([path for key, path in pictures.items() if key not in labelled])
    return [
        partial(read, key) if key in pictures else partial(refuse_orphan, labelled[key], key)
        for key in sorted(labelled)
    ]

"""Pairing pictures with labels that share their names."""

import logging
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import NoReturn

from shoalrt.errors import InputError
from shoalrt_export.data.formats.frames import Entry, Labels

log = logging.getLogger(__name__)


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

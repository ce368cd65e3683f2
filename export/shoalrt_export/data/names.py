"""What the names of files, folders and classes mean."""

import re
import unicodedata
from collections.abc import Iterable

from shoalrt_export.data.sample import Subset

_SUBSETS: dict[str, Subset] = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}


def fold(name: str) -> str:
    """A name without what differs between typists and systems: case, spaces, composed accents."""
    return unicodedata.normalize("NFC", " ".join(name.split())).casefold()


def subset_named(name: str) -> Subset | None:
    """The subset that a whole name such as `valid` or `train2017` stands for."""
    return _SUBSETS.get(re.sub(r"\d{4}$", "", fold(name)))


def first_subset(names: Iterable[str]) -> Subset | None:
    return next(filter(None, map(subset_named, names)), None)

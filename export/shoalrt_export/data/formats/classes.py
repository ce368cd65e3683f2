"""From the names in labels to class ids."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from shoalrt.errors import InputError
from shoalrt_export.data.names import fold
from shoalrt_export.data.sample import IGNORE

BACKGROUND = "background"
IGNORED = "__ignore__"
FISH = "fish"
"""The class of labels that name none."""

_RESERVED = {BACKGROUND: 0, "_background_": 0, "__background__": 0, IGNORED: IGNORE}


def is_fish(name: str | None) -> bool:
    return name is None or fold(name) not in _RESERVED


def classes_of(names: Mapping[str, Path]) -> tuple[str, ...]:
    """Background, then the names in alphabetical order, which the order of the sets cannot change.

    `names` gives a file that uses each name.
    """
    spellings = {fold(name): " ".join(name.split()) for name in sorted(names) if is_fish(name)}
    if len(spellings) >= IGNORE:
        raise InputError(
            f"{[*names.values()][-1]}: the labels name {len(spellings)} classes, and the limit is "
            f"{IGNORE - 1}. Name the kind of fish, not each fish."
        )
    return BACKGROUND, *([spellings[key] for key in sorted(spellings)] or [FISH])


def class_id(name: str, classes: Sequence[str], used_in: Path) -> int:
    key, known = fold(name), [fold(each) for each in classes]
    if key in _RESERVED:
        return _RESERVED[key]
    if key in known:
        return known.index(key)
    if len(classes) == 2:
        return 1
    raise InputError(
        f"{used_in}: the class {name!r} is not one of the model's ({', '.join(classes[1:])}). "
        "Rename it, or train a model with these classes."
    )

"""Which pictures belong together, as far as their paths tell."""

import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeVar

from shoalrt_export.data.names import fold, subset_named
from shoalrt_export.data.sample import Sample

_ROBOFLOW_COPY = re.compile(r"(_(jpe?g|png|webp|bmp|tiff?))?\.rf\.[0-9a-z]+")
_LAST_NUMBER = re.compile(r"(.*?)(\d+)\D*")
_CAMERA_PREFIX = re.compile(r"_?(img|image|dsc[fn]?|gopr|p|pict?|photo)[ _-]?")

T = TypeVar("T")


class Shot(NamedTuple):
    """One moment in front of a camera. Copies and repeats of a picture are the same shot."""

    folder: Path
    prefix: str
    number: int
    name: str


@dataclass(frozen=True, eq=False)
class Recording:
    source: str
    shots: list[Shot]
    """In order of time."""
    divisible: bool
    """Whether it may be cut into runs."""

    def loosened(self) -> list["Recording"]:
        """The next finer grouping: a folder's clips, or else a clip that may be cut."""
        clips = grouped(self.shots, lambda shot: shot.prefix)
        return [Recording(self.source, shots, len(clips) == 1) for shots in clips]


def shot_of(sample: Sample) -> Shot:
    name = _ROBOFLOW_COPY.sub("", fold(sample.image_path.stem))
    folder = Path(*(part for part in sample.image_path.parent.parts if not subset_named(part)))
    match = _LAST_NUMBER.fullmatch(name)
    return Shot(folder, match[1], int(match[2]), name) if match else Shot(folder, name, 0, name)


def recordings_of(samples: Sequence[Sample]) -> list[Recording]:
    """A set with sub-folders has a recording in each; any other has one for each name prefix."""
    sources = {shot_of(sample): sample.source for sample in samples}
    recordings = []
    for shots in grouped(sources, sources.__getitem__):
        source, folders = sources[shots[0]], grouped(sorted(shots), lambda shot: shot.folder)
        if len(folders) > 1:
            recordings += [Recording(source, folder, False) for folder in folders]
        else:
            clips = grouped(folders[0], lambda shot: shot.prefix)
            recordings += [Recording(source, clip, _are_photos(clip)) for clip in clips]
    return recordings


def _are_photos(shots: Sequence[Shot]) -> bool:
    """IMG_2418, L_472 and 815 are numbered photos; frames have a clip's name or leading zeros."""
    prefix = shots[0].prefix
    padded = any(re.match(r"0\d", shot.name[len(prefix) :]) for shot in shots)
    initials = re.fullmatch(r"[ _-]*([a-z][ _-]*){0,2}", prefix)
    return bool(_CAMERA_PREFIX.fullmatch(prefix) or (initials and not padded))


def grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    groups: dict[Hashable, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())

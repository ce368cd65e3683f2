"""From the paths that a user gives to the files to analyse."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from shoalrt.files import MAX_NAME
from shoalrt.survey.store import JOB
from shoalrt.video.kinds import PICTURES, VIDEOS

SYSTEM_FOLDERS = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information"}
REFUSED_PICTURES = {".heic", ".heif"}
"""Only one tile of these would be decoded."""


@dataclass(frozen=True)
class Clip:
    path: Path
    name: str
    """For its results' folder. It includes the subfolders that it was found in."""
    size: int


@dataclass
class Found:
    clips: list[Clip] = field(default_factory=list)
    refused: dict[Path, str] = field(default_factory=dict)
    """The message for each path that cannot be used."""


def discover(sources: Sequence[str]) -> Found:
    """A file that is named is taken whatever its ending, and one reached twice is taken once."""
    found, seen = Found(), set()

    def refuse(path: Path, cause: object) -> None:
        found.refused[path] = f"{path}: {cause}."

    for source in map(Path, sources):
        folder = os.path.isdir(source)  # noqa: PTH112 (Path.is_dir raises for a long name)
        paths = list(_walk(source, refuse, set())) if folder else [source]
        if not paths and source not in found.refused:
            refuse(source, "holds no videos or pictures")
        for path in paths:
            try:
                size = path.stat().st_size
            except OSError as error:
                refuse(
                    path, "no such file" if isinstance(error, FileNotFoundError) else error.strerror
                )
                continue
            if not path.is_file():
                refuse(path, "not a file")
            elif path.suffix.lower() in REFUSED_PICTURES:
                refuse(path, "HEIC pictures cannot be read. Save it as a JPEG")
            elif (real := path.resolve()) not in seen:
                seen.add(real)
                within = path.relative_to(source).parts[:-1] if folder else ()
                name = "_".join([*within, path.stem[:MAX_NAME]])[-MAX_NAME:]
                found.clips.append(Clip(path, name, size))
    return found


def _walk(folder: Path, refuse: Callable[[Path, object], None], seen: set[Path]) -> Iterator[Path]:
    """Links are followed, but to no folder twice. Folders of our own results are passed over."""
    seen.add(folder.resolve())
    try:
        with os.scandir(folder) as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
    except OSError as error:
        refuse(folder, error.strerror)
        return
    if any(entry.name == JOB for entry in entries):
        return
    for entry in entries:
        path = folder / entry.name
        if entry.name.startswith(".") or entry.name in SYSTEM_FOLDERS:
            continue
        if os.path.isdir(path):  # noqa: PTH112
            yield from _walk(path, refuse, seen) if path.resolve() not in seen else ()
        elif path.suffix.lower() in VIDEOS | PICTURES | REFUSED_PICTURES:
            yield path

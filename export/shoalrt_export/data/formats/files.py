"""Finding a set's files, whatever the case of their names."""

import os
from collections.abc import Collection, Sequence
from pathlib import Path, PureWindowsPath

from shoalrt.errors import InputError
from shoalrt.video.kinds import PICTURES
from shoalrt_export.data.formats.faults import blame
from shoalrt_export.data.names import fold

IMAGE_SUFFIXES = tuple(sorted(PICTURES))


def children(folder: Path) -> list[Path]:
    """What a folder holds, in order, without hidden files and macOS's sidecars."""
    with blame(folder):
        names = sorted(path.name for path in folder.iterdir())
    return [folder / name for name in names if name[0] != "." and name != "__MACOSX"]


def child(folder: Path, *names: str) -> Path | None:
    """The first of `names` that the folder holds, in any case."""
    present = {fold(path.name): path for path in children(folder)}
    return next((present[fold(name)] for name in names if fold(name) in present), None)


def files_in(folder: Path | None, suffixes: Collection[str]) -> list[Path]:
    paths = children(folder) if folder and folder.is_dir() else []
    return [path for path in paths if path.suffix.lower() in suffixes]


def subfolders(folder: Path) -> list[Path]:
    """A folder's folders, without links that lead back up to it."""
    above = {path.resolve() for path in (folder, *folder.parents)}
    return [path for path in children(folder) if path.is_dir() and path.resolve() not in above]


def files_below(folder: Path | None, suffixes: Collection[str]) -> list[Path]:
    if folder is None or not folder.is_dir():
        return []
    deeper = [path for sub in subfolders(folder) for path in files_below(sub, suffixes)]
    return files_in(folder, suffixes) + deeper


def key_of(name: str) -> str:
    """What pairs a picture with its labels: a relative path as typed, less any image suffix."""
    name = fold(name).replace("\\", "/")
    return name.rpartition(".")[0] if name.endswith(IMAGE_SUFFIXES) else name


def by_key(folder: Path | None, suffixes: Collection[str]) -> dict[str, Path]:
    """The files below a folder, by their `key_of`."""
    found: dict[str, Path] = {}
    for path in files_below(folder, suffixes):
        key = fold(os.path.relpath(path.with_suffix(""), folder)).replace("\\", "/")
        if found.setdefault(key, path) != path:
            raise InputError(
                f"{path}: has the same name as {found[key].name}, so labels cannot tell them "
                "apart. Rename or remove one."
            )
    return found


class Finder:
    """Follows paths that were written on another machine, or before the set was moved."""

    def __init__(self) -> None:
        self._listings: dict[Path, dict[str, Path]] = {}

    def find(self, written: str, folders: Sequence[Path]) -> Path | None:
        """`written` itself, or else its longest tail that exists in one of `folders`."""
        path = PureWindowsPath(written.strip())  # takes both kinds of slash
        if Path(written).is_absolute() and os.path.exists(written):  # noqa: PTH110 (never raises)
            return Path(written)
        parts = path.parts[1:] if path.anchor else path.parts
        for start in range(max(len(parts), 1)):
            for folder in folders:
                if found := self._follow(folder, parts[start:]):
                    return found
        return None

    def _follow(self, path: Path, parts: Sequence[str]) -> Path | None:
        for part in parts:
            if path not in self._listings:
                entries = children(path) if path.is_dir() else []
                loose = {fold(entry.name): entry for entry in entries}
                self._listings[path] = loose | {e.name: e for e in entries} | {"..": path.parent}
            found = self._listings[path].get(part) or self._listings[path].get(fold(part))
            if found is None:
                return None
            path = found
        return path

"""Writing results so that none is found half done, and no earlier one is lost."""

import json
import os
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from pathlib import Path

from shoalrt.errors import OutputError

REPLACE_TRIES = 40
"""Windows cannot replace a file while another program reads it."""
MAX_NAME = 60
"""Characters: at four bytes each, the longest name that every file system takes."""


def write_atomically(path: Path, data: bytes) -> None:
    """Replace `path` with `data`, or leave it as it was. Writers of one path must take turns."""
    if path.exists() and not path.is_file():  # such as /dev/stdout
        path.write_bytes(data)
        return
    path = path.resolve()
    draft = path.with_name(f".{path.name}.part")
    try:
        with draft.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        for _ in range(REPLACE_TRIES - 1):
            with suppress(PermissionError):
                draft.replace(path)
                return
            time.sleep(0.05)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_json(path: Path, value: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, json.dumps(value, indent=2, allow_nan=False).encode() + b"\n")


def require_empty(folder: Path) -> None:
    if folder.exists() and any(folder.iterdir()):
        raise OutputError(f"{folder}: is not empty. Remove it, or choose another folder.")


def new_folder(output: Path, stem: str, reuse: Callable[[Path], bool] = lambda _: False) -> Path:
    """A folder that did not exist, or one of its name that `reuse` accepts."""
    output.mkdir(parents=True, exist_ok=True)
    name = stem[:MAX_NAME].strip(". ") or "recording"
    for attempt in count(1):
        folder = output / (name if attempt == 1 else f"{name}-{attempt}")
        with suppress(FileExistsError):
            folder.mkdir()
            break
        if reuse(folder):
            break
    return folder

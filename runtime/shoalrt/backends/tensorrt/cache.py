"""Engines on disk.

An engine's file is TensorRT's own format, named `KEY-CHECKSUM.engine`. So a stale one is never
found, a damaged one is known without another file, and one built elsewhere can be copied in.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from filelock import FileLock
from platformdirs import user_cache_path

from shoalrt.backends.agreement import Disagreement
from shoalrt.backends.tensorrt.recipe import digest
from shoalrt.errors import BackendError, OutputError
from shoalrt.files import write_atomically

Loaded = TypeVar("Loaded")


def cache_folder() -> Path:
    named = os.environ.get("SHOALRT_CACHE")
    return Path(named).expanduser() if named else user_cache_path("shoalrt", appauthor=False)


class Entry:
    """The files of one key in one folder. Reading needs no lock, so the folder may be read-only."""

    def __init__(self, folder: Path, key: str) -> None:
        self._folder, self._key = folder, key
        self._lock = FileLock(folder / f".{key}.lock")

    def files(self) -> list[Path]:
        """Its engines, whole or not."""
        return sorted(self._folder.glob(f"{self._key}-*.engine"))

    def read(self, path: Path) -> bytes | None:
        """An engine, unless it is damaged or gone."""
        with suppress(OSError):
            if path == self._path(plan := path.read_bytes()):
                return plan
        return None

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Wait for any other process that is building this engine. Write only inside this."""
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            with self._lock:
                yield
        except OSError as error:
            raise OutputError(
                f"{self._folder}: cannot keep an engine there ({error.strerror}). "
                "Choose another folder; SHOALRT_CACHE moves the cache."
            ) from error

    def replace(self, plan: bytes) -> Path:
        """Make this the key's only engine."""
        write_atomically(path := self._path(plan), plan)
        for other in self.files():
            if other != path:
                other.unlink(missing_ok=True)
        return path

    def open(
        self, build: Callable[[], bytes], load: Callable[[bytes, bool], Loaded], machine: str
    ) -> Loaded:
        """Load an engine that works, building one if there is none.

        `load` is told whether the engine is new, and raises `BackendError` if it is no good. A new
        one that gives wrong answers is not built again on this `machine`: a build takes minutes.
        """
        tried: set[Path] = set()

        def existing() -> Loaded | None:
            for path in self.files():
                if path not in tried and (plan := self.read(path)):
                    tried.add(path)
                    with suppress(BackendError):
                        return load(plan, False)
            return None

        if (loaded := existing()) is not None:
            return loaded
        with self.locked():
            if (loaded := existing()) is not None:  # built by another process while we waited
                return loaded
            verdict = self._folder / f"{self._key}-{digest(machine.encode())}.rejected"
            if verdict.exists():
                reason = verdict.read_text("utf-8", "replace")
                raise Disagreement(f"{reason} To try again, delete {verdict}.")
            plan = build()
            try:
                loaded = load(plan, True)
            except Disagreement as error:
                write_atomically(verdict, str(error).encode())
                raise
            self.replace(plan)
            return loaded

    def read_compiled(self) -> bytes:
        """The kernels that TensorRT for RTX compiled when it last loaded this engine, if any."""
        with suppress(OSError):
            checksum, _, compiled = self._compiled_path().read_bytes().partition(b"\n")
            if checksum == digest(compiled).encode():
                return compiled
        return b""

    def keep_compiled(self, compiled: bytes) -> None:
        """They only save time, so a busy or read-only folder goes without."""
        with suppress(OSError), self._lock.acquire(timeout=0):
            write_atomically(self._compiled_path(), digest(compiled).encode() + b"\n" + compiled)

    def _path(self, plan: bytes) -> Path:
        return self._folder / f"{self._key}-{digest(plan)}.engine"

    def _compiled_path(self) -> Path:
        return self._folder / f"{self._key}.jit"

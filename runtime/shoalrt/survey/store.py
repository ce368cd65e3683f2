"""The output folder: which job each recording's folder belongs to, and who is writing there."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from shoalrt.errors import OutputError
from shoalrt.files import new_folder

FORMAT = 1
JOB, LOCK = ".job", ".lock"
SUMMARY, FRAMES, REPORT = "summary.json", "frames.csv", "report.html"
OVERLAY, STILL, MASKS, DENSITY = "overlay.mp4", "max_n.jpg", "masks", "density"
FILES = (REPORT, FRAMES, STILL, OVERLAY, MASKS, DENSITY)

Summary = dict[str, Any]


class Store:
    """Nothing is created until a folder is claimed."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.lock = FileLock(root / LOCK)
        """Held while a folder is named, and while the index is written."""
        self._folders: dict[str, Path] = {}
        self._seen: set[Path] = set()
        for marker in root.glob(f"*/{JOB}"):
            self._note(marker.parent)

    def finished(self, job: str) -> tuple[Path, Summary] | None:
        """The job's results, if it ran to the end and its files are all still there."""
        folder = self._folders.get(job)
        summary = folder and read_summary(folder)
        if not folder or not summary or not summary["finished"]:
            return None
        return (folder, summary) if all((folder / f).exists() for f in summary["files"]) else None

    @contextmanager
    def claim(self, job: str, name: str, *, wait: bool) -> Iterator[Path]:
        """The job's folder, locked. Without `wait`, may raise `filelock.Timeout`."""
        try:
            self.root.mkdir(parents=True, exist_ok=True)
            with self.lock:
                if job not in self._folders:
                    folder = new_folder(self.root, name, lambda taken: self._note(taken) == job)
                    if job not in self._folders:
                        (folder / JOB).write_text(job)
                        self._note(folder)
        except OSError as error:
            raise OutputError(f"{self.root}: {error.strerror}. Choose another folder.") from error
        with FileLock(self._folders[job] / LOCK, blocking=wait):
            yield self._folders[job]

    def summaries(self) -> Iterator[tuple[Path, Summary]]:
        for marker in self.root.glob(f"*/{JOB}"):
            if summary := read_summary(marker.parent):
                yield marker.parent, summary

    def _note(self, folder: Path) -> str | None:
        """Learn whose a folder is, and return that job if it is news."""
        if folder not in self._seen:
            self._seen.add(folder)
            with suppress(OSError):
                job = (folder / JOB).read_text(errors="replace")
                self._folders.setdefault(job, folder)
                return job
        return None


def read_summary(folder: Path) -> Summary | None:
    """None if it is missing, damaged or from a newer release."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        summary: Summary = json.loads((folder / SUMMARY).read_bytes())
        if summary["format"] == FORMAT and summary["job"]:
            return summary
    return None


def clear(folder: Path) -> None:
    """Remove an unfinished attempt's files, and none of the user's. Maps are simply replaced."""
    for name in (SUMMARY, REPORT, FRAMES, OVERLAY, STILL):
        (folder / name).unlink(missing_ok=True)

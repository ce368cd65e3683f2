"""index.html and recordings.csv, which compare the recordings in an output folder."""

import csv
import io
import os
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

from shoalrt.errors import OutputError
from shoalrt.files import write_atomically
from shoalrt.picture.clarity import LEVELS
from shoalrt.report.pages import render
from shoalrt.survey.job import content_of, job_id
from shoalrt.survey.store import REPORT, Store, Summary
from shoalrt.survey.timeline import SCORES, weighted_median

PAGE, TABLE = "index.html", "recordings.csv"
COLUMNS = (
    *("recording", "source", "status", "frames", "frames_ok", "duration_s"),
    *("max_n", "max_n_time_s", "max_n_smooth", "mean_count", "mean_fish_fraction", "mean_crowding"),
    *(f"clarity_{level}" for level in LEVELS),
    *("median_uciqe", "median_uiqm", "model", "backend", "problems"),
)
SIGNATURES = {PAGE: b'content="shoalrt"', TABLE: b"max_n_time_s"}
"""Near the start of our own files, and so of none that must not be replaced."""
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def check_names_are_free(root: Path) -> None:
    for name, signature in SIGNATURES.items():
        if (root / name).is_file() and signature not in (root / name).read_bytes()[:512]:
            raise OutputError(f"{root / name}: is not ours to replace. Choose another folder.")


def write_index(store: Store, settings: str, refused: Mapping[Path, str]) -> None:
    """Results are current if they were made with `settings`, from the file as it now is."""
    with store.lock:
        current: list[dict[str, Any]] = []
        earlier: list[dict[str, Any]] = []
        found = sorted(store.summaries(), key=lambda pair: pair[0].name)
        jobs = _current_jobs([summary for _, summary in found], settings)
        for folder, summary in found:
            (current if summary["job"] in jobs else earlier).append(_entry(folder, summary))
        failures = [
            {"source": str(path.absolute()), "status": "refused", "problems": message}
            for path, message in refused.items()
        ]
        medians = {name: _overall(current, f"median_{name}") for name in SCORES}
        page = render(PAGE, current=current, earlier=earlier, refused=failures, medians=medians)
        write_atomically(store.root / PAGE, page)
        write_atomically(store.root / TABLE, _table([*current, *failures]))


def _current_jobs(summaries: list[Summary], settings: str) -> set[str]:
    """Footage that has been put away keeps its results, unless it was analysed again elsewhere."""
    present, away = set(), set()
    for summary in (summary for summary in summaries if summary["settings"] == settings):
        job = summary["job"]
        try:
            if summary["live"] or job_id(Path(summary["source"]), settings) == job:
                present.add(job)
        except OSError:
            away.add(job)
    contents = set(map(content_of, present))
    return present | {job for job in away if content_of(job) not in contents}


def _entry(folder: Path, summary: Summary) -> dict[str, Any]:
    first_s, last_s = summary["first_time_s"], summary["last_time_s"]
    link = f"{quote(os.fsencode(folder.name))}/{REPORT}"
    return summary | {
        "recording": folder.name,
        "link": link if (folder / REPORT).exists() else None,
        "duration_s": None if last_s is None else round(last_s - first_s, 2),
        "problems": "; ".join(summary["problems"]),
        **{f"clarity_{level}": share for level, share in summary["clarity"].items()},
    }


def _overall(entries: list[dict[str, Any]], key: str) -> float | None:
    weights = Counter[float]()
    for entry in entries:
        if entry[key] is not None:
            weights[entry[key]] += entry["frames_ok"]
    return weighted_median(weights)


def _table(entries: list[dict[str, Any]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows([COLUMNS, *([_cell(e.get(c)) for c in COLUMNS] for e in entries)])
    return text.getvalue().encode("utf-8-sig", "replace")  # without the mark, Excel garbles names


def _cell(value: object) -> object:
    formula = isinstance(value, str) and value.lstrip(" ").startswith(FORMULA_STARTS)
    return f"'{value}" if formula else value

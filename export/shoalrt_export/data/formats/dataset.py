"""From paths to one checked `Dataset`."""

import os
import warnings
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from shoalrt.errors import InputError
from shoalrt.hardware import usable_cores
from shoalrt_export.data.formats.classes import IGNORED, class_id, classes_of, is_fish
from shoalrt_export.data.formats.discovery import Part, find_parts, name_sets
from shoalrt_export.data.formats.frames import Frame, check_frame
from shoalrt_export.data.formats.masks import Survey
from shoalrt_export.data.sample import IGNORE, Dataset

SHOWN_PROBLEMS = 10
MAX_THREADS = 8
"""Each may hold a decoded picture."""

T = TypeVar("T")


def read_dataset(paths: Sequence[Path], classes: Sequence[str] | None = None) -> Dataset:
    """Read and check every picture and label in some sets, or folders of sets.

    A set that is named twice gives the same `Sample` objects twice. Labels are mapped by name to
    `classes`, background first, which default to the names found. Raises one `InputError` with a
    line for each problem.
    """
    problems: list[str] = []
    parts: dict[Path, Part] = {}
    order = []
    for path in paths:
        # Not `resolve`: a link's own name and neighbours are the ones that the user means.
        absolute = Path(os.path.abspath(path))  # noqa: PTH100
        for part in _attempt(partial(find_parts, absolute, problems), problems) or []:
            order.append(part.path.resolve())
            parts.setdefault(order[-1], part)

    frames = {key: _check_part(part, problems) for key, part in parts.items()}
    names: dict[str, Path] = {}
    for frame in (frame for each in frames.values() for frame in each):
        names = frame.names() | names
    classes = classes_of(names) if classes is None else tuple(classes)
    ids = {IGNORED: IGNORE} | {
        name: _attempt(partial(class_id, name, classes, path), problems) or 0
        for name, path in names.items()
    }
    _report(problems)

    sources = name_sets(part.home for part in parts.values())
    samples = {}
    for key, part in parts.items():
        made = (frame.sample(sources[part.home], ids) for frame in frames[key])
        samples[key] = [replace(sample, subset=sample.subset or part.subset) for sample in made]
    return Dataset([sample for key in order for sample in samples[key]], classes)


def _check_part(part: Part, problems: list[str]) -> list[Frame]:
    found: list[str] = []
    pool = ThreadPoolExecutor(min(MAX_THREADS, usable_cores()))
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="PIL")  # What matters is raised.
            jobs = [pool.submit(check_frame, entry) for entry in part.entries]
            frames = _attempt_all((job.result for job in jobs), found)
    finally:
        pool.shutdown(cancel_futures=True)  # so that an interrupt need not wait for the rest
    if not frames and not found:
        found.append(f"{part.path}: has no labelled pictures. Add some, or leave it out.")

    origins: dict[Path, Frame] = {}
    for frame in frames:
        if (first := origins.setdefault(frame.labels.image, frame)) is not frame:
            found.append(
                f"{frame.labels.origin}: labels {frame.labels.image.name}, and so does "
                f"{first.labels.origin.name}. Keep one of the two."
            )
    survey = Survey.of([frame.codes for frame in frames])
    drawings = [frame.layers for frame in frames]
    outlined = None not in drawings or any(is_fish(n) for each in drawings for _, n in each or [])
    frames = _attempt_all((partial(f.in_set, survey, outlined=outlined) for f in frames), found)
    problems += found
    return frames


def _attempt(step: Callable[[], T], problems: list[str]) -> T | None:
    try:
        return step()
    except InputError as error:
        problems.append(str(error))
        return None


def _attempt_all(steps: Iterable[Callable[[], T | None]], problems: list[str]) -> list[T]:
    return [result for step in steps if (result := _attempt(step, problems)) is not None]


def _report(problems: list[str]) -> None:
    lines = list(dict.fromkeys(problems))
    if len(lines) > SHOWN_PROBLEMS:
        lines[SHOWN_PROBLEMS:] = [f"... and {len(lines) - SHOWN_PROBLEMS} more."]
    if lines:
        raise InputError("\n".join(lines))

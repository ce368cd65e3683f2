"""Batch-1 latency and throughput of a pipeline, and of each of its stages alone."""

import platform
import time
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from shoalrt import __version__
from shoalrt.backends import GPU_BACKENDS
from shoalrt.hardware import cpu_name, usable_cores
from shoalrt.overlay import annotated
from shoalrt.pipeline import Pipeline
from shoalrt.video.file import VideoFile

FORMAT = 1
WARM_UP = 3
MIN_RUNS = 5

Timing = dict[str, float]


def time_steps(steps: Iterable[object], seconds: float) -> Timing:
    """Time each step of an iterable after a warm-up, for `seconds` or until it ends."""
    marks = [time.perf_counter()]
    for _ in steps:
        marks.append(time.perf_counter())
        if len(marks) > WARM_UP + MIN_RUNS and marks[-1] - marks[WARM_UP] > seconds:
            break
    times_ms = 1000 * np.diff(marks[WARM_UP:] if len(marks) > WARM_UP + MIN_RUNS else marks)
    return {
        "median_ms": round(float(np.median(times_ms)), 3),
        "p95_ms": round(float(np.percentile(times_ms, 95)), 3),
        "fps": round(float(1000 / times_ms.mean()), 2),
        "runs": len(times_ms),
    }


def time_calls(function: Callable[[], object], seconds: float) -> Timing:
    return time_steps((function() for _ in count()), seconds)


def machine() -> dict[str, Any]:
    return {
        "cpu": cpu_name(),
        "cores": usable_cores(),
        "system": platform.platform(),
        "python": platform.python_version(),
        "shoalrt": __version__,
    }


def benchmark(pipeline: Pipeline, video: Path, seconds: float) -> dict[str, Any]:
    """The figures that docs/commands.md describes. Each headline is timed for `seconds`."""
    brief = seconds / 6
    with closing(VideoFile(video)) as file:
        frame = next(file.decode())
    with closing(VideoFile(video, gpu=pipeline.backend in GPU_BACKENDS)) as file:
        stages = {"decode": time_steps(file.decode(), brief)}
    width, height = frame.size
    sizes = [(bundle.manifest.width, bundle.manifest.height) for bundle in pipeline.bundles]
    runs = [
        partial(session, frame.resized(*size))
        for session, size in zip(pipeline.sessions, sizes, strict=True)
    ]
    stages["resize"] = time_calls(lambda: [frame.resized(*size) for size in sizes], brief)
    stages["network"] = time_calls(lambda: [run() for run in runs], seconds)
    result = replace(pipeline(image := frame.image), frame=frame)
    if result.scores is not None:
        stages["mask"] = time_calls(partial(result.mask_at, width, height), brief)
    stages["draw"] = time_calls(partial(annotated, result), brief)
    whole = time_calls(lambda: pipeline(image).mask, seconds)
    with pipeline.stream(video) as stream:
        streamed = time_steps(stream, 4 * seconds)
    return {
        "format": FORMAT,
        "models": [
            {"name": m.name, "width": m.width, "height": m.height, "trained": m.trained}
            for m in (bundle.manifest for bundle in pipeline.bundles)
        ],
        "backend": pipeline.backend,
        "batch": 1,
        "hardware": {"device": pipeline.sessions[0].device, **machine()},
        "video": {"name": video.name, "width": width, "height": height},
        "model": stages["network"],
        "pipeline": whole,
        "stream": {"fps": streamed["fps"], "frames": streamed["runs"]},
        "stages": stages,
    }

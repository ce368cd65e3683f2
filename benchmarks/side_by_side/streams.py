"""Frames per second on a file: the floor, the Python API and the command line."""

import json
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from statistics import median

from benchmarks.side_by_side.clips import COPIES, encoded, looped
from benchmarks.side_by_side.commands import shoalrt, timed
from shoalrt import Pipeline
from shoalrt.demo import demo_picture
from shoalrt.hardware import usable_cores
from shoalrt.video.file import VideoFile

NETWORK_CALLS = 60
REPEATS = 3


def on_every_core(work: Callable[[], int]) -> float:
    """Seconds for each frame, with a copy of `work` on each core. It returns its frames."""
    start = time.perf_counter()
    with ThreadPoolExecutor(usable_cores()) as pool:
        frames = sum(pool.map(lambda _: work(), range(usable_cores())))
    return (time.perf_counter() - start) / frames


def floor_fps(pipeline: Pipeline, video: Path) -> float:
    """Decoding alone plus the network alone, each with every core busy."""
    (session,), manifest = pipeline.sessions, pipeline.bundles[0].manifest
    picture = demo_picture(manifest.width, manifest.height)

    def decode() -> int:
        with closing(VideoFile(video)) as file:
            return sum(1 for _ in file.decode())

    network_s = on_every_core(lambda: len([session(picture) for _ in range(NETWORK_CALLS)]))
    return 1 / (on_every_core(decode) + network_s)


def python_fps(pipeline: Pipeline, video: Path) -> float:
    start = time.perf_counter()
    return sum(1 for _ in pipeline.stream(video)) / (time.perf_counter() - start)


def run(video: Path, *options: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as output:
        figures = timed(shoalrt("run", video, "-o", output, *options))
        summary = json.loads(next(Path(output).glob("*/summary.json")).read_text())
    return {"frames": summary["frames"], "fps": summary["fps"], **figures}


def compared(pipeline: Pipeline, video: Path) -> dict[str, float]:
    """A shared host's speed drifts, so each try is set against the floor on both sides of it."""
    tries, before = [], floor_fps(pipeline, video)
    for _ in range(REPEATS):
        found = {"python_fps": python_fps(pipeline, video), **run(video)}
        floor = (before + (before := floor_fps(pipeline, video))) / 2
        shares = {"python_share": found["python_fps"] / floor, "share": found["fps"] / floor}
        tries.append({"floor_fps": floor, **found, **shares})
    for found in tries:
        found["overlay_fps"] = run(video, "--overlay")["fps"]
    return {key: median(found[key] for found in tries) for key in tries[0]}


def rows(clips: Sequence[Path], scratch: Path) -> Iterator[tuple[str, dict[str, float]]]:
    """The copies are made from the first clip."""
    first = clips[0]
    with Pipeline() as pipeline:
        for clip in clips:
            yield clip.name, compared(pipeline, clip)
        for name, settings in COPIES.items():
            yield name, compared(pipeline, encoded(first, scratch / "copy.mp4", *settings))
    yield "ten times as long", run(looped(first, scratch / "long.mp4", 10))
    yield "fifty times, --every 1", run(looped(first, scratch / "long.mp4", 50), "--every=1")

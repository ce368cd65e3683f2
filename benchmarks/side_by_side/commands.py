"""Whole commands, from launch: start-up, one picture, training and evaluation. For Linux."""

import os
import re
import select
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median

import cv2

from benchmarks.simulated_scenes import SCENES, write_test_set
from shoalrt.demo import demo_picture

REPEATS = 5
POLL_S = 0.05
EPOCHS = 5
FIRST_RESULT = (
    "import shoalrt, sys; print(next(shoalrt.Pipeline().stream(sys.argv[1])).count, flush=True)"
)


def shoalrt(*arguments: object) -> list[str]:
    return [sys.executable, "-m", "shoalrt", *map(str, arguments)]


def timed(command: Sequence[str]) -> dict[str, float]:
    """The peak is read from /proc, since `getrusage` would include this process's own."""
    start, peak_kib = time.perf_counter(), 0
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    status = Path(f"/proc/{process.pid}/status")
    with os.fdopen(os.pidfd_open(process.pid), "rb", buffering=0) as ended:
        while not select.select([ended], [], [], POLL_S)[0]:
            found = re.search(r"VmHWM:\s*(\d+)", status.read_text())
            peak_kib = int(found[1]) if found else peak_kib
    if process.wait():
        raise SystemExit(f"Failed: {' '.join(command)}")
    return {"seconds": time.perf_counter() - start, "peak_mb": peak_kib * 1024 / 1e6}


def first_line_s(command: Sequence[str]) -> float:
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        line, seconds = process.stdout.readline(), time.perf_counter() - start
        process.kill()
    if not line:
        raise SystemExit(f"Failed: {' '.join(command)}")
    return seconds


def start_up_rows(clip: Path, scratch: Path) -> Iterator[tuple[str, dict[str, float]]]:
    cv2.imwrite(str(picture := scratch / "still.jpg"), demo_picture(1920, 1080)[..., ::-1])
    cases = {
        "--help": lambda _: timed(shoalrt("--help"))["seconds"],
        "first result, Python": lambda _: first_line_s(
            [sys.executable, "-c", FIRST_RESULT, str(clip)]
        ),
        "first result, run": lambda out: first_line_s(shoalrt("run", clip, "--jsonl", "-o", out)),
        "one picture, to exit": lambda out: timed(shoalrt("run", picture, "-o", out))["seconds"],
    }
    for name, case in cases.items():
        yield name, {"seconds": median(case(scratch / f"{name}{n}") for n in range(REPEATS))}


def model_making_rows(scratch: Path) -> Iterator[tuple[str, dict[str, float]]]:
    data = write_test_set(scratch / "scenes")
    train = "train", data, "-o", scratch / "run", "--from=edge", "--validation=0"
    yield f"train, {EPOCHS * SCENES} examples", timed(shoalrt(*train, f"--epochs={EPOCHS}"))
    yield f"eval, {SCENES} images", timed(shoalrt("eval", data, "-o", scratch))

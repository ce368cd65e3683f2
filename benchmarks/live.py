"""A live 720p30 feed on loopback: age, recovery, stopping and leaks. Needs Linux, FFmpeg, MediaMTX.

python -m benchmarks.live VIDEO [latency | outage | leaks]... [--json FILE]
"""

import argparse
import ctypes
import json
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np

from shoalrt import Pipeline
from shoalrt.benchmark import machine
from shoalrt.files import write_json
from tests.live.senders import Link, media_server, shoalrt_run

FEED_S, OUTAGE_S = 15, 35
SOAK_FRAMES, CYCLES = 100_000, 200

Figures = dict[str, Any]


@contextmanager
def links(scratch: Path) -> Iterator[dict[str, Link]]:
    with media_server(scratch) as (_, ports):
        yield {scheme: Link(scheme, ports.get(scheme)) for scheme in ("rtp", "udp", "rtsp", "rtmp")}


def encode(video: Path, clip: Path, size: str) -> Path:
    """As a vehicle sends it: no B-frames, and every second a keyframe with its headers."""
    x264 = ["-preset", "veryfast", "-tune", "zerolatency", "-g", "30", "-crf", "25"]
    x264 += ["-x264-params", "repeat-headers=1"]
    subprocess.run(
        ["ffmpeg", "-v", "error", "-y", "-i", video, "-s", size, *x264, clip], check=True
    )
    return clip


def latency(video: Path, scratch: Path) -> Figures:
    clip, figures = encode(video, scratch / "720p.mp4", "1280x720"), {}
    cases = {
        "edge": [],
        "edge, overlay": ["--overlay"],
        "edge+hybrid, slower than the feed": ["--model=edge", "--model=hybrid"],
    }
    for name, options in cases.items():
        link = Link("rtp")
        arguments = link.url, "-o", scratch, "--jsonl", "--end", FEED_S, *options
        with link.replay(clip), shoalrt_run(*arguments) as run:
            rows = [row for row in map(json.loads, run.stdout) if row["age_s"]]
        ages_ms = 1000 * np.array([row["age_s"] for row in rows])
        figures[name] = {
            "fps": len(rows) / FEED_S,
            "dropped": rows[-1]["dropped"],
            "median_ms": np.median(ages_ms),
            "p95_ms": np.percentile(ages_ms, 95),
            "last_third_p95_ms": np.percentile(ages_ms[-len(ages_ms) // 3 :], 95),
        }
    return figures


def outage(video: Path, scratch: Path) -> Figures:
    """The outages overlap, but no two links are timed at once."""
    clip = encode(video, scratch / "720p.mp4", "1280x720")

    def one(position: int, link: Link) -> Figures:
        time.sleep(8 * position)
        with shoalrt_run(link.url, "-o", scratch, "--jsonl") as run:
            rows = map(json.loads, run.stdout)
            with link.replay(clip):
                next(rows)
            time.sleep(OUTAGE_S)
            returned = time.time()
            with link.replay(clip):
                arrivals = (
                    datetime.fromisoformat(r["utc"]).timestamp() for r in rows if r["count"]
                )
                next(at for at in arrivals if at > returned)
                resumed_s = time.time() - returned
            next(row for row in rows if row["status"] == "gap")  # a silent link is the slowest
            stopped = time.perf_counter()
            run.send_signal([signal.SIGINT, signal.SIGTERM][position % 2])
            run.communicate()
            stop_s = time.perf_counter() - stopped
            return {"resumed_s": resumed_s, "stop_s": stop_s, "exit": run.returncode}

    with links(scratch) as found, ThreadPoolExecutor(len(found)) as pool:
        return dict(zip(found, pool.map(one, range(len(found)), found.values()), strict=True))


def usage(process: object = "self") -> Figures:
    folder = Path(f"/proc/{process}")
    status = dict(line.split(":", 1) for line in (folder / "status").read_text().splitlines())
    return {
        "mb": int(status["VmRSS"].split()[0]) * 1024 / 1e6,
        "threads": int(status["Threads"]),
        "handles": len(list((folder / "fd").iterdir())),
    }


class MallocInfo(ctypes.Structure):
    _fields_ = tuple(
        (name, ctypes.c_size_t)
        for name in (
            *("arena", "ordblks", "smblks", "hblks", "hblkhd"),
            *("usmblks", "fsmblks", "uordblks", "fordblks", "keepcost"),
        )
    )


def allocated_mb() -> float:
    """What this process has not freed. Its resident size also holds what glibc keeps for reuse."""
    mallinfo2 = ctypes.CDLL(None).mallinfo2
    mallinfo2.restype = MallocInfo
    info = mallinfo2()
    return (info.uordblks + info.hblkhd) / 1e6


def leaks(video: Path, scratch: Path) -> Figures:
    """With a small picture and a small copy of the model, the frames take only minutes."""
    clip, bundle, figures = encode(video, scratch / "small.mp4", "160x96"), scratch / "small", {}
    export = "export", "edge", "--set=width=64", "--set=height=64", "-o", bundle
    subprocess.run([sys.executable, "-m", "shoalrt", *export], check=True, capture_output=True)
    link = Link("rtp")
    arguments = link.url, "-o", scratch, "--model", bundle, "--jsonl", "--listen=0"
    with link.replay(clip, speed=15), shoalrt_run(*arguments) as run:
        for frames in range(1, SOAK_FRAMES + 1):
            next(run.stdout)
            if frames in (SOAK_FRAMES // 10, SOAK_FRAMES):
                figures[f"after {frames} frames"] = usage(run.pid)
    with link.replay(clip, speed=15):
        for cycle in range(1, CYCLES + 1):
            with Pipeline() as pipeline, pipeline.stream(link.url) as live, pipeline.feed() as feed:
                feed.push(next(live).frame.image)
            if cycle in (CYCLES // 10, CYCLES):
                figures[f"after {cycle} cycles"] = usage() | {"allocated_mb": allocated_mb()}
    return figures


def main() -> None:
    parts = {part.__name__: part for part in (latency, outage, leaks)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video", type=Path)
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--json", type=Path)
    arguments, figures = parser.parse_args(), {}
    for name in arguments.parts or parts:
        with tempfile.TemporaryDirectory() as scratch:
            figures[name] = parts[name](arguments.video, Path(scratch))
        for case, values in figures[name].items():
            print(f"{case}:", ", ".join(f"{key} {value:.4g}" for key, value in values.items()))
    if arguments.json:
        write_json(arguments.json, {"hardware": machine(), **figures})


if __name__ == "__main__":
    main()

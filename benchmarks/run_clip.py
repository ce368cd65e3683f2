"""`shoalrt run` from launch to exit: frames per second and peak memory, on Linux.

python -m benchmarks.run_clip VIDEO [--json FILE]
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import av

from shoalrt.benchmark import machine
from shoalrt.files import write_json

REPEATS = 3


def looped(video: Path, copy: Path, times: int) -> Path:
    """The same packets again and again, without re-encoding."""
    with av.open(str(copy), "w") as output:
        offset = 0
        for _ in range(times):
            with av.open(str(video.resolve())) as source:
                stream = source.streams.video[0]
                if not output.streams:
                    output.add_stream_from_template(stream)
                for packet in source.demux(stream):
                    if packet.pts is not None and packet.dts is not None:
                        packet.pts, packet.dts = packet.pts + offset, packet.dts + offset
                        packet.stream = output.streams[0]
                        output.mux(packet)
                offset += stream.duration or 0
    return copy


def measure(video: Path, *options: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as output:
        command = [sys.executable, "-m", "shoalrt", "run", str(video), "-o", output, *options]
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        if status:
            raise SystemExit(f"Failed: {' '.join(command)}")
        frames = json.loads(next(Path(output).glob("*/summary.json")).read_text())["frames"]
    return {
        "frames": frames,
        "seconds": seconds,
        "fps": frames / seconds,
        "peak_mb": usage.ru_maxrss * 1024 / 1e6,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video", type=Path)
    parser.add_argument("--json", type=Path)
    arguments = parser.parse_args()
    rows = {}
    with tempfile.TemporaryDirectory() as scratch:
        long = looped(arguments.video, Path(scratch) / "long.mp4", 10)
        survey = looped(arguments.video, Path(scratch) / "survey.mp4", 50)
        for name, video, options, repeats in (
            ("clip", arguments.video, [], REPEATS),
            ("clip, overlay", arguments.video, ["--overlay"], REPEATS),
            ("clip, region", arguments.video, ["--exclude=0,0,1,0.1"], REPEATS),
            ("ten times as long", long, [], 1),
            ("fifty times, every 1 s", survey, ["--every=1"], 1),
        ):
            runs = [measure(video, *options) for _ in range(repeats)]
            rows[name] = {key: statistics.median(run[key] for run in runs) for key in runs[0]}
            print(
                "{:<24}{frames:>6} frames{seconds:>7.1f} s{fps:>8.1f} FPS{peak_mb:>7.0f} MB".format(
                    name, **rows[name]
                )
            )
    if arguments.json:
        write_json(arguments.json, {"hardware": machine(), "runs": rows})


if __name__ == "__main__":
    main()

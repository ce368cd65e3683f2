"""`shoalrt bench`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from shoalrt.cli import options
from shoalrt.files import write_json

STAGES = {
    "decode": "decode to RGB",
    "resize": "resize",
    "network": "network",
    "mask": "mask at frame size",
    "draw": "draw an overlay",
}


@click.command()
@options.models
@options.backend
@click.option("--video", metavar="FILE", help="Time this clip, and not the simulated 1080p one.")
@click.option("--seconds", type=options.POSITIVE, default=3.0, help="Time for each latency.")
@options.json_file
def bench(
    models: Sequence[str], backend: str, video: str | None, seconds: float, json_file: Path | None
) -> None:
    """Measure batch-1 latency and frames per second."""
    from shoalrt.benchmark import benchmark
    from shoalrt.demo import CLIP

    with options.open_pipeline(models, backend) as pipeline:
        figures = benchmark(pipeline, Path(video or CLIP), seconds)
    click.echo(_table(figures))
    if json_file:
        write_json(json_file, figures)


def _table(figures: dict[str, Any]) -> str:
    def row(label: str, timing: dict[str, float]) -> str:
        return "{:<26}{median_ms:>10.2f}{p95_ms:>10.2f}{fps:>10.1f}".format(label, **timing)

    hardware, video, stream = figures["hardware"], figures["video"], figures["stream"]
    models = " + ".join(
        f"{m['name']} at {m['width']}x{m['height']}{'' if m['trained'] else ' (untrained)'}"
        for m in figures["models"]
    )
    lines = [
        f"{models}, batch 1, {figures['backend']} on {hardware['device']}",
        f"Host: {hardware['cpu']}, {hardware['cores']} cores",
        f"Video: {video['name']}, {video['width']}x{video['height']}",
        "",
        f"{'':<26}{'median ms':>10}{'p95 ms':>10}{'FPS':>10}",
        row("Model alone", figures["model"]),
        row("Pipeline, frame to mask", figures["pipeline"]),
        f"{'Streaming the file':<46}{stream['fps']:>10.1f}  ({stream['frames']} frames)",
        "",
        "Each stage alone",
        *(row(f"  {STAGES[name]}", timing) for name, timing in figures["stages"].items()),
    ]
    return "\n".join(lines)

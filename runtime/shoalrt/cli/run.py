"""`shoalrt run` and `shoalrt demo`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from shoalrt.cli import options
from shoalrt.cli.status import Exit, complain
from shoalrt.errors import InputError

if TYPE_CHECKING:
    from shoalrt.survey.recording import Recording

BAR = "{desc}: {percentage:3.0f}%|{bar}| {n:.0f}/{total:.0f} s of video [{elapsed}<{remaining}]"
BAR_WITHOUT_END = "{desc}: {n:.0f} s of video [{elapsed}]"


@click.command()
@click.argument("sources", nargs=-1, required=True, metavar="SOURCE...")
@click.option(
    "-o",
    "--output",
    type=options.FOLDER,
    default="results",
    help="Each recording gets a new folder in here.",
)
@options.models
@options.backend
@click.option(
    "--every",
    "every_s",
    type=options.POSITIVE,
    metavar="SECONDS",
    help="Analyse one frame in each such interval, and not every frame.",
)
@click.option("--overlay", is_flag=True, help="Also write overlay.mp4, with the results drawn on.")
@click.option("--enhance", is_flag=True, help="Correct the overlay's colour and contrast.")
def run(
    sources: Sequence[str], output: Path, models: Sequence[str], backend: str, **settings: Any
) -> None:
    """Segment and count the fish in video files."""
    if settings["enhance"] and not settings["overlay"]:
        raise click.UsageError("--enhance changes only the overlay, so it needs --overlay.")
    raise SystemExit(_survey(sources, output, models, backend, **settings))


@click.command()
@click.option("-o", "--output", type=options.FOLDER, default="shoalrt-demo", help="Where to write.")
@options.backend
def demo(output: Path, backend: str) -> None:
    """Run on a bundled clip of simulated fish."""
    from shoalrt.demo import CLIP

    click.echo("This clip is simulated: every fish in it is drawn from formulas.")
    raise SystemExit(_survey([str(CLIP)], output, [], backend, overlay=True, simulated=True))


def _survey(
    sources: Sequence[str], output: Path, models: Sequence[str], backend: str, **settings: Any
) -> Exit:
    from shoalrt.survey.recording import Options, Recording

    outcomes = set()
    with options.open_pipeline(models, backend, trained=True) as pipeline:
        for source in sources:
            try:
                outcomes.add(_analyse(Recording(pipeline, source, output, Options(**settings))))
            except InputError as error:
                complain(error)
                outcomes.add(Exit.FAILED)
    return min(outcomes - {Exit.COMPLETE}, default=Exit.COMPLETE)


def _analyse(recording: Recording) -> Exit:
    from shoalrt.cli.progress import progress_bar

    total = recording.duration_s
    layout = BAR if total else BAR_WITHOUT_END
    with progress_bar(recording.folder.name, total=total, bar_format=layout) as bar:
        try:
            summary = recording.analyse(
                lambda result: bar.update(min(result.frame.time_s, total or 1e9) - bar.n)
            )
        except KeyboardInterrupt:
            bar.write(f"The results so far are in {recording.folder}, marked partial.")
            raise
        bar.update((total or bar.n) - bar.n)
    click.echo(_describe(summary))
    files = ", ".join(sorted(path.name for path in recording.folder.iterdir()))
    click.echo(f"Wrote {files} in {recording.folder}")
    if problems := summary["problems"]:
        click.echo(
            f"{summary['source']}: damaged: {'; '.join(problems)}. "
            "The frames that survive were analysed.",
            err=True,
        )
    return Exit.DAMAGED if problems else Exit.COMPLETE


def _describe(summary: dict[str, Any]) -> str:
    text = (
        f"{Path(summary['source']).name}: {summary['frames']} frames at {summary['fps']:.0f} FPS."
    )
    if summary["max_n"] is not None:
        text += (
            f" Fish in view: mean {summary['mean_count']:.1f},"
            f" most {summary['max_n']:.1f} at {summary['max_n_time_s']:.1f} s."
        )
    return text

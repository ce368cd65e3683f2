"""`shoalrt label`."""

from collections.abc import Sequence
from pathlib import Path

import click

from shoalrt.cli import options
from shoalrt.cli.status import Exit
from shoalrt_export import cli


@click.command()
@click.argument("videos", nargs=-1, required=True, metavar="VIDEO...")
@click.option("-o", "--output", type=options.FOLDER, required=True, help="A new or empty folder.")
@click.option("--frames", type=click.IntRange(1, 500), default=25, help="How many to pick in all.")
@options.models
@options.backend
@cli.export_extra()
def label(
    videos: Sequence[str], output: Path, frames: int, models: Sequence[str], backend: str
) -> None:
    """Pick varied frames and draft their labels, to correct in LabelMe."""
    from shoalrt.files import require_empty
    from shoalrt_export.labelling.drafts import pick_frames, write_draft

    require_empty(output)
    with options.open_pipeline(models, backend, trained=True) as pipeline:
        picked, damaged = pick_frames(pipeline, videos, frames)
        for draft in picked:
            write_draft(draft, pipeline.classes, output)
    click.echo(f"Wrote {len(picked)} model-labelled frames. To correct them: labelme {output}")
    for video in damaged:
        click.echo(f"{video}: damaged. Only its sound frames were considered.", err=True)
    raise SystemExit(Exit.DAMAGED if damaged else Exit.COMPLETE)

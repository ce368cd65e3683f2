"""`shoalrt train`."""

from pathlib import Path
from typing import Any

import click

from shoalrt.cli import options
from shoalrt_export import cli


@click.command()
@cli.data
@click.option(
    "-o",
    "--output",
    type=options.FOLDER,
    required=True,
    help="The run's folder. If it holds an unfinished run, that is resumed.",
)
@click.option("--arch", "architecture", type=cli.ARCHITECTURE, help="The network.  [default: edge]")
@click.option("--from", "model", metavar="MODEL", help="Start from this model or checkpoint.")
@click.option("--encoder", type=options.FILE, help="Start dmsnet from a TransNeXt checkpoint.")
@click.option("--teacher", metavar="MODEL", help="Also learn from this model, such as precise.")
@cli.backbone
@click.option("--random-start", is_flag=True, help="Start edge without its pretrained backbone.")
@click.option("--recipe", type=cli.ARCHITECTURE, help="Train by another network's recipe.")
@click.option("--minutes", type=options.POSITIVE, help="The time budget.")
@click.option("--epochs", type=click.IntRange(min=1), help="The most passes over the data.")
@cli.settings
@click.option(
    "--validation",
    type=click.FloatRange(0, 1, max_open=True),
    default=0.2,
    help="The share of images held out to choose the best weights and to stop early.",
)
@click.option(
    "--folds",
    type=click.IntRange(min=2),
    help="Cross-validate: train, export and evaluate once for each of this many folds.",
)
@click.option("--device", type=click.Choice(["auto", "cpu", "cuda"]), default="auto")
@cli.export_extra()
def train(output: Path, folds: int | None, **choices: Any) -> None:
    """Train a network on labelled images.

    Each DATA is a set, or a folder of sets, in Pascal VOC, LabelMe, COCO or YOLO format, or with
    images/ beside masks/ or points.json.
    """
    if sum(bool(choices[name]) for name in ("model", "encoder", "random_start")) > 1:
        raise click.UsageError("Give only one of --from, --encoder and --random-start.")
    from shoalrt_export.training.folds import cross_validate
    from shoalrt_export.training.plan import Plan

    plan = Plan(say=click.echo, **choices)
    if folds:
        cross_validate(plan, folds, output)
    else:
        trained = plan.train(*plan.split(), output)
        backbone = f" --backbone {choices['backbone']}" if choices["backbone"] else ""
        click.echo(f"To use the model: shoalrt export {trained} -o {output / 'bundle'}{backbone}")

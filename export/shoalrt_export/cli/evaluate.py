"""`shoalrt eval`."""

from collections.abc import Sequence
from pathlib import Path

import click

from shoalrt.cli import options
from shoalrt.files import write_json
from shoalrt.picture.clarity import Quality
from shoalrt_export import cli


@click.command("eval")
@cli.data
@click.option(
    "-o",
    "--output",
    type=options.FOLDER,
    default="results",
    help="metrics.json and worst.jpg go into a new folder in here.",
)
@options.models
@options.backend
@options.thresholds
@options.json_file
@click.option("--record", is_flag=True, help="Also store the metrics in the bundle's manifest.")
@cli.export_extra()
def evaluate(
    data: Sequence[Path],
    output: Path,
    models: Sequence[str],
    backend: str,
    uciqe: float,
    uiqm: float,
    json_file: Path | None,
    record: bool,
) -> None:
    """Measure a model's masks and counts on labelled images."""
    if record and len(models) != 1:
        raise click.UsageError("--record needs exactly one --model.")
    from shoalrt_export.data.formats import read_dataset
    from shoalrt_export.data.splits import without
    from shoalrt_export.evaluation.report import evaluate_into

    with options.open_pipeline(models, backend) as pipeline:
        labelled = read_dataset(data, pipeline.classes).samples
        samples = without(labelled, "train")
        if seen := len(labelled) - len(samples):
            click.echo(f"Leaving out {seen} images that their set marks for training.")
        metrics = evaluate_into(output, pipeline, samples, Quality(uciqe, uiqm))
    if json_file:
        write_json(json_file, metrics)
    if record:
        pipeline.bundles[0].record_accuracy(
            metrics["sets"] | {"+".join(metrics["sets"]): metrics["all"]}
        )

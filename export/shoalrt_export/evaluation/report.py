"""An evaluation at a terminal."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from shoalrt.cli.progress import progress_bar
from shoalrt.files import new_folder, write_atomically, write_json
from shoalrt.picture.clarity import PAPER_THRESHOLDS, Quality
from shoalrt.pipeline import Pipeline
from shoalrt_export.data.sample import Sample
from shoalrt_export.evaluation.scoring import score_all, summarise
from shoalrt_export.evaluation.table import table
from shoalrt_export.evaluation.worst import worst_sheet


def evaluate_into(
    output: Path,
    pipeline: Pipeline,
    samples: Sequence[Sample],
    thresholds: Quality = PAPER_THRESHOLDS,
) -> dict[str, Any]:
    """Print the tables, write them and the worst cases to a new folder, and return the metrics."""
    samples = list(dict.fromkeys(samples))
    scoring = score_all(pipeline, samples)
    scores = list(progress_bar("eval", iterable=scoring, total=len(samples), unit="image"))
    metrics = summarise(pipeline, scores, thresholds)
    click.echo(table("Set", metrics["sets"] | {"(all)": metrics["all"]}))
    if metrics["count_ranges"]:
        click.echo("\n" + table("Fish in view", metrics["count_ranges"]))
    click.echo("\n" + table("Clarity", metrics["clarity"]))
    medians = "--uciqe {uciqe} --uiqm {uiqm}".format(**metrics["clarity_medians"])
    click.echo(f"To divide by these images' own medians: {medians}")
    folder = new_folder(output, "eval")
    write_json(folder / "metrics.json", metrics)
    write_atomically(folder / "worst.jpg", worst_sheet(pipeline, scores))
    click.echo(f"\nWrote metrics.json and worst.jpg in {folder}")
    return metrics

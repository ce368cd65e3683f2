"""K-fold cross-validation, measured on each fold's exported bundle."""

from pathlib import Path

import click
import numpy as np

from shoalrt.files import new_folder, write_json
from shoalrt.pipeline import Pipeline
from shoalrt_export.data.splits import folds
from shoalrt_export.evaluation.metrics import Metrics
from shoalrt_export.evaluation.report import evaluate_into
from shoalrt_export.evaluation.scoring import FORMAT
from shoalrt_export.evaluation.table import table
from shoalrt_export.export.writer import write_bundle
from shoalrt_export.training.plan import Plan


def cross_validate(plan: Plan, k: int, output: Path) -> None:
    """A held-out fold chooses nothing: early stopping uses a split of the other folds."""
    rows: dict[str, Metrics] = {}
    for number, (rest, held_out) in enumerate(folds(plan.samples, k, plan.recipe.seed), 1):
        folder = output / f"fold-{number}"
        plan.train(*plan.split(rest), folder)
        checkpoint = plan.result(folder)
        bundle = write_bundle(checkpoint, new_folder(folder, "bundle"), name=folder.name)
        with Pipeline(bundle.folder) as pipeline:
            rows[folder.name] = evaluate_into(folder, pipeline, held_out)["all"]
    keys = [key for key in rows["fold-1"] if all(row.get(key) is not None for row in rows.values())]
    values = np.array([[row[key] for key in keys] for row in rows.values()])
    for name, figures in (("mean", values.mean(0)), ("sd", values.std(0, ddof=1))):
        rows[name] = dict(zip(keys, figures.tolist(), strict=True))
    write_json(output / "folds.json", {"format": FORMAT, **rows})
    click.echo("\n" + table("Fold", rows))

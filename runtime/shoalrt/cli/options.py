"""The options that several commands share."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from shoalrt.backends import BACKENDS
from shoalrt.errors import BundleError
from shoalrt.picture.clarity import PAPER_THRESHOLDS

if TYPE_CHECKING:
    from shoalrt.pipeline import Pipeline
    from shoalrt.region import Region


class _Finite(click.FloatRange):
    name = "number"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not math.isfinite(number := super().convert(value, param, ctx)):
            self.fail(f"{value} is not a finite number.", param, ctx)
        return number


POSITIVE = _Finite(min=0, min_open=True)
FOLDER = click.Path(file_okay=False, path_type=Path)
FILE = click.Path(dir_okay=False, path_type=Path)

models = click.option(
    "--model",
    "models",
    multiple=True,
    metavar="MODEL",
    help="A shipped model (edge, the default, or hybrid) or a bundle's folder. "
    "Give it twice for a segmenter and a counter.",
)
backend = click.option(
    "--backend", type=click.Choice(["auto", *BACKENDS]), default="auto", help="What runs the model."
)
json_file = click.option("--json", "json_file", type=FILE, help="Also write the figures here.")


def thresholds(command: Callable[..., None]) -> Callable[..., None]:
    for name, default in reversed(PAPER_THRESHOLDS._asdict().items()):
        text = f"The {name.upper()} that high clarity needs."
        command = click.option(f"--{name}", type=_Finite(min=-10), default=default, help=text)(
            command
        )
    return command


def open_pipeline(
    models: Sequence[str], backend: str, *, trained: bool = False, region: Region | None = None
) -> Pipeline:
    """Open a pipeline, and say what it runs on. With `trained`, refuse random weights."""
    from shoalrt.bundle import Bundle
    from shoalrt.pipeline import Pipeline

    for model in models:
        if trained and not Bundle.open(model).manifest.trained:
            raise BundleError(
                f"{model}: is untrained, so its results would mean nothing. "
                "It is only for `shoalrt bench` and `shoalrt build`."
            )
    pipeline = Pipeline(*models, backend=backend, region=region)
    for name, reason in pipeline.passed_over.items():
        click.echo(f"Not using {name}: {reason}", err=True)
    device = pipeline.sessions[0].device
    click.echo(f"Model {pipeline.name}, backend {pipeline.backend} ({device})", err=True)
    return pipeline

"""`shoalrt export`."""

from collections.abc import Sequence
from pathlib import Path

import click

from shoalrt.cli import options
from shoalrt_export import cli


@click.command()
@click.argument("checkpoint", required=False)
@click.option("-o", "--output", type=options.FOLDER, required=True, help="The bundle's new folder.")
@click.option(
    "--untrained",
    "architecture",
    type=cli.ARCHITECTURE,
    help="Export random weights, for benchmarking.",
)
@click.option(
    "--calibrate",
    "calibration",
    multiple=True,
    metavar="DATA",
    type=click.Path(path_type=Path),
    help="For edge: add a faster, 8-bit graph, calibrated on this labelled set, folder of "
    "pictures or video. May be repeated.",
)
@cli.backbone
@cli.settings
@click.option(
    "--licence",
    "licences",
    multiple=True,
    metavar="SET=TEXT",
    callback=cli.pairs,
    help="Record a data set's credit and licence. May be repeated.",
)
@cli.export_extra()
def export(
    checkpoint: str | None,
    output: Path,
    architecture: str | None,
    calibration: Sequence[Path],
    backbone: Path | None,
    settings: dict[str, str],
    licences: dict[str, str],
) -> None:
    """Turn a checkpoint into a bundle that `run` can use.

    CHECKPOINT is a training run's folder, a checkpoint file, a bundle or a shipped model.
    """
    if bool(checkpoint) == bool(architecture):
        raise click.UsageError("Give either CHECKPOINT or --untrained ARCH.")
    if checkpoint and not settings.keys() <= {"width", "height"}:
        raise click.UsageError("Only width and height can be set on a trained network.")
    import torch

    from shoalrt_export.checkpoint import Checkpoint
    from shoalrt_export.export.writer import write_bundle
    from shoalrt_export.int8.pictures import calibration_pictures
    from shoalrt_export.settings import network_config
    from shoalrt_export.training.start import adapted, untrained

    if architecture:
        torch.manual_seed(0)
        model = untrained(architecture, network_config(architecture, settings))
    else:
        model = Checkpoint.load(str(checkpoint), backbone)
        config = network_config(model.network.architecture, settings, model.network.config)
        model = adapted(model, config, click.echo)
    model.licences |= licences
    pictures, config = [], model.network.config
    if calibration:
        if model.network.architecture != "edge":
            raise click.UsageError("--calibrate works only for edge and models trained from it.")
        pictures = calibration_pictures(calibration, config.width, config.height)
    write_bundle(
        model,
        output,
        calibration=pictures,
        report=lambda file, error: click.echo(f"{file}: {error:.1e} from PyTorch"),
    )
    click.echo(f"Wrote {output}")
    if model.training and model.network.architecture == "edge" and not calibration:
        click.echo("It has no 8-bit graph. With --calibrate DATA it would be faster on a CPU.")

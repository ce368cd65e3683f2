"""`shoalrt build`."""

from pathlib import Path

import click

from shoalrt.cli import options


@click.command()
@click.argument("model", required=False)
@click.option(
    "--gpu",
    metavar="smXY",
    help="The target's compute capability.  [default: this machine's, or else sm89]",
)
@click.option(
    "-o", "--output", type=options.FOLDER, help="Where to write.  [default: the engine cache]"
)
@click.option(
    "--backend",
    type=click.Choice(["auto", "tensorrt", "tensorrt-rtx"]),
    default="auto",
    help="What builds it. With no GPU, only tensorrt-rtx can.",
)
def build(model: str | None, gpu: str | None, output: Path | None, backend: str) -> None:
    """Build a model's TensorRT engine ahead of time, which can take minutes.

    MODEL is a shipped model (edge by default) or a bundle's folder.
    """
    from shoalrt.backends.tensorrt.build import build_engine
    from shoalrt.bundle import DEFAULT_MODEL

    built = build_engine(
        DEFAULT_MODEL if model is None else model, output, gpu=gpu, backend=backend
    )
    for path in built.replaced:
        click.echo(f"{path} was damaged, and has been replaced.", err=True)
    click.echo(
        f"{'Already built:' if built.reused else 'Wrote'} {built.path} "
        f"({built.backend}, {built.architecture}, {built.path.stat().st_size / 1e6:.1f} MB)"
    )
    click.echo(
        "To use it on another machine, copy it under the same name into the engine cache there, "
        "which `shoalrt doctor` names. It is checked against the CPU when it is loaded."
    )

"""`shoalrt run` and `shoalrt demo`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from shoalrt.cli import options, values
from shoalrt.errors import BundleError, InputError
from shoalrt.live.address import live_address
from shoalrt.survey.options import Options

LOOPBACK = "127.0.0.1:8765"


@click.command()
@click.argument("sources", nargs=-1, required=True, metavar="SOURCE...")
@click.option(
    "-o",
    "--output",
    type=options.FOLDER,
    default="results",
    help="Each recording gets its own folder in here.",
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
@click.option("--start", "start_s", type=values.Time(), default="0", help="Such as 90 or 1:30.")
@click.option("--end", "end_s", type=values.Time(), help="Stop before this time.")
@click.option(
    "--roi",
    type=values.Shape(),
    help="Count only inside LEFT,TOP,RIGHT,BOTTOM, or a polygon X,Y,X,Y,X,Y..., "
    "in fractions of the picture.",
)
@click.option("--exclude", type=values.Shape(), multiple=True, help="Count nothing in this shape.")
@options.thresholds
@click.option("--overlay", is_flag=True, help="Also write overlay.mp4, with the results drawn on.")
@click.option("--enhance", is_flag=True, help="Correct the overlay's colour and contrast.")
@click.option("--masks", is_flag=True, help="Also save each frame's mask as a PNG.")
@click.option("--density", is_flag=True, help="Also save each frame's density map as a TIFF.")
@click.option("--jsonl", is_flag=True, help="Print each row as a line of JSON.")
@click.option("--serve", is_flag=True, help="Show the results on a web page as they come.")
@click.option(
    "--listen",
    type=values.HostPort(),
    help=f"Where to serve. Beyond loopback, SHOALRT_TOKEN must be set.  [default: {LOOPBACK}]",
)
def run(
    sources: Sequence[str],
    output: Path,
    models: Sequence[str],
    backend: str,
    roi: Sequence[float] | None,
    exclude: Sequence[Sequence[float]],
    jsonl: bool,
    serve: bool,
    listen: tuple[str, int] | None,
    **settings: Any,
) -> None:
    """Segment and count the fish in videos, pictures, folders or a live source.

    A live source is rtsp://..., rtmp://..., udp://HOST:PORT (MPEG-TS), rtp://HOST:PORT (H.264, as
    from a BlueROV) or camera:NUMBER.
    """
    chosen = Options(**settings)
    if chosen.enhance and not chosen.overlay:
        raise click.UsageError("--enhance changes only the overlay, so it needs --overlay.")
    if chosen.end_s is not None and chosen.end_s <= chosen.start_s:
        raise click.UsageError("--end must be later than --start.")
    live = [address for address in map(live_address, sources) if address]
    if live and len(sources) > 1:
        raise click.UsageError("A live source has no end, so it must be the only source.")
    from shoalrt.cli.audience import Audience
    from shoalrt.cli.survey import Survey
    from shoalrt.region import Region

    try:
        region = Region(roi, exclude) if roi or exclude else None
    except InputError as error:
        raise click.UsageError(str(error)) from error
    if serve and not listen:
        listen = values.HostPort()(LOOPBACK)
    with options.open_pipeline(models, backend, trained=True, region=region) as pipeline:
        for wanted, kind in ((chosen.masks, "mask"), (chosen.density, "density")):
            if wanted and kind not in pipeline.outputs:
                raise BundleError(f"{pipeline.name} gives no {kind} to save. Add a second --model.")
        with Audience(pipeline, jsonl=jsonl, listen=listen) as audience:
            survey = Survey(pipeline, output, chosen, audience)
            raise SystemExit(survey.live(sources[0], live[0]) if live else survey.files(sources))


@click.command()
@click.option("-o", "--output", type=options.FOLDER, default="shoalrt-demo", help="Where to write.")
@options.backend
def demo(output: Path, backend: str) -> None:
    """Run on a bundled clip of simulated fish."""
    from shoalrt.cli.audience import Audience
    from shoalrt.cli.survey import Survey
    from shoalrt.demo import CLIP

    click.echo("This clip is simulated: every fish in it is drawn from formulas.")
    with options.open_pipeline([], backend) as pipeline, Audience(pipeline) as audience:
        survey = Survey(pipeline, output, Options(overlay=True, simulated=True), audience)
        raise SystemExit(survey.files([str(CLIP)]))

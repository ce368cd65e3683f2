"""Progress bars, on standard error."""

import sys
from contextlib import nullcontext
from typing import Any

import click
from tqdm import tqdm


def progress_bar(label: str, **settings: Any) -> tqdm:
    """In a log, where it cannot redraw itself, it is written only now and then."""
    if sys.stderr.isatty():
        settings |= {"mininterval": 0.2, "dynamic_ncols": True}
    else:
        settings |= {"mininterval": 30, "delay": 30}
    return tqdm(desc=label, maxinterval=60, miniters=0, **settings)


def write_above_bars(text: str, *, err: bool) -> None:
    with tqdm.external_write_mode() if sys.stderr.isatty() else nullcontext():
        click.echo(text, err=err)

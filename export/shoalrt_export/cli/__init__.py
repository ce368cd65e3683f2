"""The subcommands that need the `export` extra. Listing them imports none of it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from shoalrt.errors import ShoalError

ARCHITECTURE = click.Choice(["edge", "precise", "dmsnet", "hybrid"])


@contextmanager
def export_extra() -> Iterator[None]:
    """Decorates a command, so that a missing library becomes advice."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ShoalError(
            f"This command needs the export extra ({error.name} is missing). "
            'In a clone of shoalrt, run: pip install ".[export]"'
        ) from error


def pairs(
    _context: click.Context, _option: click.Parameter, given: tuple[str, ...]
) -> dict[str, str]:
    """The callback of an option that takes NAME=VALUE any number of times."""
    if malformed := [text for text in given if "=" not in text]:
        raise click.BadParameter(f"expected NAME=VALUE, not {malformed[0]!r}.")
    return {name.strip(): value.strip() for name, _, value in (t.partition("=") for t in given)}


data = click.argument(
    "data", nargs=-1, required=True, metavar="DATA...", type=click.Path(path_type=Path)
)
backbone = click.option(
    "--backbone",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="For precise: a copy of facebook/dinov2-small, in place of the model hub's.",
)
settings = click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="NAME=VALUE",
    callback=pairs,
    help="Change a setting, such as width=1280. May be repeated.",
)

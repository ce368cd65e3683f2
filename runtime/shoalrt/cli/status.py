"""How a command tells the user, and the shell, how it went."""

from enum import IntEnum

import click


class Exit(IntEnum):
    """Wrong usage is 2, which click gives."""

    COMPLETE = 0
    FAILED = 1
    DAMAGED = 3
    INTERRUPTED = 130


def complain(problem: object) -> None:
    click.echo(f"Error: {problem}", err=True)

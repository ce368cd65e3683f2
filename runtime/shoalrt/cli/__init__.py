"""The `shoalrt` command. Each subcommand imports what it needs only when it runs."""

import io
import logging
import signal
import sys
from importlib.metadata import entry_points
from typing import Any

import click

from shoalrt import __version__
from shoalrt.cli.bench import bench
from shoalrt.cli.build import build
from shoalrt.cli.doctor import doctor
from shoalrt.cli.run import demo, run
from shoalrt.cli.status import Exit, complain
from shoalrt.errors import ShoalError

EXTENSIONS = "shoalrt.commands"
"""The entry point group through which the export package adds its subcommands."""


class _Shoalrt(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*self.commands, *sorted(entry_points(group=EXTENSIONS).names)]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in self.commands:
            return self.commands[cmd_name]
        return next((point.load() for point in entry_points(group=EXTENSIONS, name=cmd_name)), None)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except ShoalError as error:
            complain(error)
        except BrokenPipeError:
            raise  # click ends quietly
        except OSError as error:
            complain(f"{error.filename}: {error.strerror}." if error.filename else error)
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            raise SystemExit(Exit.INTERRUPTED) from None
        raise SystemExit(Exit.FAILED)


@click.group(
    cls=_Shoalrt,
    commands=[demo, run, bench, build, doctor],
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
)
@click.version_option(__version__, prog_name="shoalrt")
def shoalrt() -> None:
    """Segment and count fish in underwater video."""


def main() -> None:
    for stop in (signal.SIGINT, signal.SIGTERM):  # a shell's `&` would leave the first ignored
        signal.signal(stop, signal.default_int_handler)
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as by nohup
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # no file name may end a run
    logging.basicConfig(format="%(message)s")
    logging.getLogger("shoalrt").setLevel(logging.INFO)  # such as a wait for an engine's build
    shoalrt(prog_name="shoalrt")

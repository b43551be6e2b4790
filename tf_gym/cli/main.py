"""The `tf-gym` entry point."""

import errno
import sys
import warnings
from typing import Annotated, Any

import typer

from tf_gym.cli import calibrate, import_commands, interrupts
from tf_gym.cli.agent import agent
from tf_gym.cli.calibrate_steps import steps
from tf_gym.cli.common import say
from tf_gym.cli.compare import compare
from tf_gym.cli.control import control, demo
from tf_gym.cli.dataset import dataset
from tf_gym.cli.leaderboard import leaderboard
from tf_gym.cli.pareto import pareto
from tf_gym.cli.plot import plot
from tf_gym.cli.prolog import epilog, prolog
from tf_gym.cli.replay import replay
from tf_gym.cli.train import train
from tf_gym.cli.workload import workload
from tf_gym.support.errors import InputError, WorkersDiedError
from tf_gym.support.version import __version__

_DISK_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EIO)

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(compare)
app.command()(leaderboard)
app.command()(train)
app.command()(plot)
app.command()(dataset)
app.add_typer(import_commands.app, name="import")
calibrate.app.command()(steps)
app.add_typer(calibrate.app, name="calibrate")
app.command()(replay)
app.command()(workload)
app.command()(pareto)
app.command()(agent)
app.command()(control)
app.command()(demo)
app.command()(prolog)
app.command()(epilog)


def _print_version(asked: bool) -> None:
    if asked:
        say(__version__)
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Thunderfield: energy-aware control of GPU clusters."""


def _show_warning(message: Warning | str, *_where: Any, **_options: Any) -> None:
    say(f"Warning: {message}", err=True)


def main(args: list[str] | None = None) -> None:
    """Runs a command. Bad input exits 2, a failing disk or worker 1, and Ctrl-C 130."""
    if args is None:
        interrupts.stop_soon_after_interrupt()
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            app(args, prog_name="tf-gym")
    except InputError as error:
        say(f"Error: {error}", err=True)
        sys.exit(2)
    except WorkersDiedError as error:
        say(f"Error: {error}", err=True)
        sys.exit(1)
    except OSError as error:
        # Any other is a fault in someone's code, perhaps the user's, and needs its traceback.
        if error.errno not in _DISK_FAULTS:
            raise
        say(f"Error: {error}. Finished work is kept; check the disk and run again.", err=True)
        sys.exit(1)
    except SystemExit as stop:
        if stop.code == interrupts.EXIT_CODE:
            interrupts.report_interruption()
        raise

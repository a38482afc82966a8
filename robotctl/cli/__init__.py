"""The `robotctl` command. Each subcommand imports what it needs when it runs, so that help is instant."""

import json
import os
import signal
import sys
from importlib.metadata import entry_points, version
from typing import Annotated, Any

import typer

from robotctl.cli import (
    bringup,
    collecting,
    console,
    datasets,
    distilling,
    driving,
    evaluating,
    qlearning,
    timing,
    training,
)

app = typer.Typer(
    help="Push objects to goals with a robot arm, from camera pixels, with a model learned from its own play.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (driving.demo, driving.calibrate, driving.look, driving.push):
    app.command()(command)
for module in (collecting, datasets, training, evaluating, distilling, qlearning, timing, console, bringup):
    module.add_commands(app)
for registered in entry_points(group="robotctl.commands"):
    registered.load()(app)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"robotctl {version('robotctl')}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    asked: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    pass


def _with_whole_summaries(group: Any) -> Any:
    """A list of commands would otherwise cut each one's first sentence at the end of the line."""
    for command in getattr(group, "commands", {}).values():
        _with_whole_summaries(command).short_help = command.get_short_help_str(limit=200)
    return group


def _print_json_error(message: str) -> None:
    if "--json" in sys.argv:
        print(json.dumps({"error": message}))


def main() -> None:
    # NumPy's products here are small, and its idle threads spin on the cores that the work needs.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from robotctl.errors import RobotctlError

    # Unwinding, unlike dying on the spot, stops the arm.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(ending) is signal.SIG_DFL:
            signal.signal(ending, lambda number, frame: sys.exit(128 + number))
    try:
        _with_whole_summaries(typer.main.get_command(app))()
    except SystemExit as leaving:
        # Typer exits while it handles a usage error, which it has printed. That error's class is private.
        if describe := getattr(leaving.__context__, "format_message", None):
            _print_json_error(describe())
        raise
    except (RobotctlError, OSError, ModuleNotFoundError) as error:
        message = str(error)
        if isinstance(error, OSError):
            message += ". Check the path, its permissions and the free space."
        elif isinstance(error, ModuleNotFoundError):
            message += ". This needs the full installation: run `launch/setup`, or `pip install .` in the checkout."
        print(f"Error: {message}", file=sys.stderr)
        _print_json_error(message)
        sys.exit(2)

"""The `robotctl` command. Each subcommand imports what it needs when it runs, so that help is instant."""

import json
import os
import signal
import sys
from importlib.metadata import entry_points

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
)
for command in (driving.demo, driving.calibrate, driving.look, driving.push):
    app.command()(command)
for module in (collecting, datasets, training, evaluating, distilling, qlearning, timing, console, bringup):
    module.add_commands(app)
for registered in entry_points(group="robotctl.commands"):
    registered.load()(app)


def main() -> None:
    # NumPy's products here are small, and its idle threads spin on the cores that the work needs.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from robotctl.errors import RobotctlError

    # Unwinding, unlike dying on the spot, stops the arm.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(ending) is signal.SIG_DFL:
            signal.signal(ending, lambda number, frame: sys.exit(128 + number))
    try:
        app()
    except (RobotctlError, OSError, ModuleNotFoundError) as error:
        message = str(error)
        if isinstance(error, OSError):
            message += ". Check the path, its permissions and the free space."
        elif isinstance(error, ModuleNotFoundError):
            message += ". This needs the full installation: run `launch/setup`, or `pip install .` in the checkout."
        print(f"Error: {message}", file=sys.stderr)
        if "--json" in sys.argv:
            print(json.dumps({"error": message}))
        sys.exit(2)

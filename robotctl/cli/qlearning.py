"""The `qlearn` command."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any

from typer import Option, Typer

from robotctl.cli.options import Device, Json, Objects, Seed, report


def add_commands(app: Typer) -> None:
    app.command()(qlearn)


def qlearn(
    out: Annotated[
        Path, Option(help="The model's file. Plots and the state to resume from go in OUT.learning.")
    ] = Path("runs/qlearn.safetensors"),
    env: Annotated[
        str, Option(metavar="[MODULE:]ID", help="Any Gymnasium environment with discrete actions.")
    ] = "robotctl/Push-v0",
    method: Annotated[
        str, Option(metavar="auto|value-iteration|table|dqn", help="auto takes a table if observations are discrete.")
    ] = "auto",
    trials: Annotated[
        int | None, Option(help="How many to learn from. Default: 1,000, or what --minutes allows.")
    ] = None,
    minutes: Annotated[float | None, Option(help="The time budget for learning.")] = None,
    tests: Annotated[int, Option(help="Trials afterwards, with no exploring.")] = 20,
    schedule: Annotated[
        str | None,
        Option(
            metavar="linear|power|inverse-square|exponential|cosine",
            help="How ε, the chance of a random action, falls with trials t: 1-at, a^t, 1/t², exp(-at) or cos(at). "
            "Default: the environment's own, or exponential.",
        ),
    ] = None,
    rate: Annotated[float | None, Option(help="The a in --schedule. Default: ε is 0.05 as the budget ends.")] = None,
    discount: Annotated[
        float | None, Option(help="What a reward one step later is worth. Default: the environment's own, or 0.99.")
    ] = None,
    step_size: Annotated[
        float | None, Option(help="The learning rate: a table's throughout, or DQN's at first.")
    ] = None,
    robot: Annotated[
        str | None,
        Option("--robot", metavar="ROBOT", help="For pushing: 'sim' (the default), a rig file, or tcp://HOST:PORT."),
    ] = None,
    objects: Objects = None,
    init: Annotated[Path | None, Option(help="Start DQN from this model's weights.")] = None,
    seed: Seed = 0,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Learn to push, or another Gymnasium task, by Q-learning. Run it again to resume."""
    from robotctl.learning.q import run

    given: dict[str, Any] = {"schedule": schedule, "rate": rate, "discount": discount, "step_size": step_size}
    with redirect_stdout(sys.stderr):  # Some environments print.
        result = run.qlearn(
            env,
            out,
            method=method,
            trials=trials,
            minutes=minutes,
            tests=tests,
            robot=robot,
            objects=objects,
            init=init,
            seed=seed,
            device=device,
            show_progress=True,
            **{name: value for name, value in given.items() if value is not None},
        )
    plot = run.folder_of(out) / "curves.png" if result.history else None
    lines = [f"{'Resumed and learned' if result.resumed else 'Learned'} {result.environment} by {result.method}"]
    lines[0] += f" from {result.trials:,} trials, {result.steps:,} steps, in {result.minutes:.1f} min." if plot else "."
    if test := result.test:
        share = "" if test.reliability is None else f", reliability {test.reliability_grade} ({test.reliability:.0%})"
        safety = f", safety {test.safety_grade}" if test.safety_grade else ""
        lines += [f"In {test.trials:,} tests: mean reward {test.reward:.2f}{safety}{share}."]
    lines += [f"Saved {out}" + (f" and {plot}" if plot else "")]
    report(as_json, result.summary() | {"model": out, "plot": plot}, "\n".join(lines))

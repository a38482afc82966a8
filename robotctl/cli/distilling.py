"""The `distill` command."""

import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Option, Typer

import robotctl
from robotctl.cli.options import Device, Json, RobotOption, Seed, Workers, report


def add_commands(app: Typer) -> None:
    app.command()(distill)


def distill(
    out: Annotated[Path, Option(help="The policy's file.")] = Path("runs/policy.safetensors"),
    robot: RobotOption = "sim",
    method: Annotated[
        str | None, Option(metavar="dagger|cloning", help="Default: dagger, or cloning with --demonstrations.")
    ] = None,
    labels: Annotated[
        int | None, Option(help="How many states the planner labels, at one robot action each. Default: 4,000.")
    ] = None,
    demonstrations: Annotated[
        list[str] | None, Option(metavar="DIR", help="A folder of the console's recordings. May be repeated.")
    ] = None,
    model: Annotated[Path | None, Option(help="The planner's model. Default: the shipped weights.")] = None,
    seed: Seed = 0,
    device: Device = "auto",
    workers: Workers = None,
    as_json: Json = False,
) -> None:
    """Teach a small, quick policy to push, from the planner or from demonstrations. Run it again to resume.

    The robot practises by itself, unless demonstrations are cloned.
    """
    result = robotctl.distill(
        out,
        robot,
        method=method,
        labels=labels,
        demonstrations=demonstrations or (),
        model=model,
        seed=seed,
        device=device,
        workers=workers,
        show_progress=True,
    )
    counts = {"demonstrations": result.demonstration_labels, "the planner": result.labels}
    sources = " and ".join(f"{count:,} labels from {source}" for source, count in counts.items() if count)
    report(
        as_json,
        asdict(result) | {"model": out},
        f"Learned from {sources}, by {'DAgger' if result.method == 'dagger' else 'cloning'}.\nSaved {out}\n"
        f"Measure it with: robotctl eval --controller policy --model {shlex.quote(str(out))}",
    )

"""Commands that train predictors and score them."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

import robotctl
from robotctl.cli.options import Device, Json, Seed, Workers, report

if TYPE_CHECKING:
    pass


def add_commands(app: Typer) -> None:
    app.command()(train)


def train(
    folders: Annotated[list[Path], Argument(metavar="DIR...")],
    out: Annotated[Path, Option(help="The model's file. If it exists, training continues from it.")],
    minutes: Annotated[float, Option(help="The time budget, tracking included.")] = 10.0,
    arch: Annotated[str, Option(metavar="rigid", help="The kind of model.")] = "rigid",
    init: Annotated[Path | None, Option(help="Start from this model's weights.")] = None,
    seed: Seed = 0,
    device: Device = "auto",
    workers: Workers = None,
    as_json: Json = False,
) -> None:
    """Learn what pushes do from collected episodes. Run it again to resume."""
    result = robotctl.train(
        folders,
        out,
        minutes=minutes,
        arch=arch,
        init=init,
        seed=seed,
        device=device,
        workers=workers,
        show_progress=True,
    )
    short = "; allow more --minutes to use the rest" if result.episodes < result.episodes_available else ""
    report(
        as_json,
        asdict(result) | {"model": out},
        f"Held-out error {result.validation_loss:.2f} mm a push, against {result.static_loss:.2f} mm for "
        f'"nothing moves".\nUsed {result.episodes:,} of {result.episodes_available:,} episodes{short}.\nSaved {out}',
    )

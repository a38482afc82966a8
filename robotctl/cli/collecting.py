"""Commands that collect."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option, Typer

import robotctl
from robotctl.cli.datasets import info
from robotctl.cli.options import Json, Objects, RobotOption, Seed, Workers

if TYPE_CHECKING:
    pass


def add_commands(app: Typer) -> None:
    app.command()(collect)


def collect(
    episodes: Annotated[int, Option(help="Collect until the folder holds this many.")],
    out: Annotated[Path, Option(help="The dataset's folder.")],
    robot: RobotOption = "sim",
    actions: Annotated[int, Option(help="Actions in each episode.")] = 40,
    objects: Objects = None,
    seed: Seed = 0,
    workers: Workers = None,
    as_json: Json = False,
) -> None:
    """Collect random pushes. Run it again to resume."""
    rig = robotctl.load_rig(robot).with_objects(objects)
    robotctl.collect_episodes(out, episodes, rig, actions=actions, seed=seed, workers=workers, show_progress=True)
    info(out, as_json)

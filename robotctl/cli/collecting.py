"""Commands that collect."""

from typing import Annotated

from typer import Option, Typer

import robotctl
from robotctl.cli.datasets import info
from robotctl.cli.options import Json, Objects, Seed, Workers

Ray = Annotated[str | None, Option(metavar="HOST:PORT", help="Run the simulators on this Ray cluster.")]


def add_commands(app: Typer) -> None:
    app.command()(collect)


def collect(
    out: Annotated[str, Option(metavar="DIR", help="The dataset: a folder, or s3://BUCKET/PREFIX.")],
    episodes: Annotated[int | None, Option(help="Collect until the dataset holds this many.")] = None,
    hours: Annotated[float | None, Option(help="Begin no episode after this long.")] = None,
    robot: Annotated[
        list[str] | None,
        Option(
            "--robot", metavar="ROBOT", help="'sim' (the default), a rig file, or tcp://HOST:PORT. One for each arm."
        ),
    ] = None,
    actions: Annotated[int, Option(help="Actions in each episode.")] = 40,
    objects: Objects = None,
    resets: Annotated[bool, Option(help="Without them a simulator keeps one table, as a real arm does.")] = True,
    seed: Seed = 0,
    workers: Workers = None,
    ray: Ray = None,
    as_json: Json = False,
) -> None:
    """Collect random pushes. Run it again to resume."""
    robotctl.collect_episodes(
        out,
        episodes,
        [robotctl.load_rig(one).with_objects(objects) for one in robot or ["sim"]],
        hours=hours,
        actions=actions,
        resets=resets,
        seed=seed,
        workers=workers,
        ray=ray,
        show_progress=True,
    )
    info(out, as_json)

"""Commands that collect."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

import robotctl
from robotctl.cli.datasets import amount, info
from robotctl.cli.options import Device, Json, Objects, Seed, Workers, report

Ray = Annotated[str | None, Option(metavar="HOST:PORT", help="Run the simulators on this Ray cluster.")]


def add_commands(app: Typer) -> None:
    app.command()(collect)
    app.command()(run)


def collect(
    out: Annotated[str, Option(metavar="DIR", help="The dataset: a folder, or s3://BUCKET/PREFIX.")],
    episodes: Annotated[
        int | None, Option(help="Collect until the dataset holds this many. Give this, --hours or both.")
    ] = None,
    hours: Annotated[float | None, Option(help="Begin nothing new after this many hours.")] = None,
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


def run(
    file: Annotated[Path, Argument(help="A TOML campaign file. The checkout's launch/campaigns/ has some.")],
    out: Annotated[Path | None, Option(help="The folder for its results. Default: the file's `out`.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only check the file, and list its steps.")] = False,
    device: Device = "auto",
    workers: Workers = None,
    ray: Ray = None,
    as_json: Json = False,
) -> None:
    """Run a campaign: collect, train and evaluate as a file says. Run it again to resume."""
    from robotctl.campaign.run import run_campaign

    steps = run_campaign(file, out=out, workers=workers, ray=ray, device=device, dry_run=dry_run, show_progress=True)
    width, describe = max(map(len, steps)), _settings if dry_run else _outcome
    report(as_json, steps, "\n".join(f"{name:{width}}  {describe(step)}" for name, step in steps.items()))


def _settings(step: dict[str, Any]) -> str:
    given = {key: value for key, value in step.items() if value not in (None, [])}
    return ", ".join(f"{key} {' + '.join(value) if isinstance(value, list) else value}" for key, value in given.items())


def _outcome(step: dict[str, Any]) -> str:
    if "dataset" in step:
        return f"{amount(step['episodes'], step['frames'])} in {step['dataset']}"
    if "validation_loss" in step:
        return (
            "held-out loss {validation_loss:.3g} {unit}, against {static_loss:.3g} for no motion, "
            "on {episodes:,} of {episodes_available:,} episodes; {model}"
        ).format(**step)
    shares = (f"{one['controller']} {one['success_2cm']:.0%}" for one in [step, *step["compared"]])
    return f"within 2 cm: {', '.join(shares)}; {step['report']}"

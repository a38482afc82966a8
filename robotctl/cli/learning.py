"""Commands that collect, train and measure."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import robotctl
from robotctl.cli.options import Controller, Device, Json, Model, Objects, RobotOption, Seed, Workers, report

if TYPE_CHECKING:
    from robotctl.evaluation.trials import Evaluation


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


def info(folder: Annotated[Path, Argument(metavar="DIR")], as_json: Json = False) -> None:
    """Count a dataset's episodes and frames."""
    held = robotctl.Dataset(folder).info()
    sizes = ", ".join(f"{width}×{height}" for width, height in held.image_sizes_px)
    report(
        as_json,
        asdict(held),
        f"{folder} holds {held.episodes:,} episodes and {held.frames:,} frames of {sizes}, "
        f"in {held.shards:,} shards and {held.bytes / 1e6:,.1f} MB.",
    )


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


def evaluate(
    suite: Annotated[str, Option(metavar="point|pose|clutter|pair", help="The kind of task.")] = "point",
    objects: Objects = "flat",
    rig: Annotated[str, Option(metavar="clean|rough", help="rough adds shadows, noise, backlash and more.")] = "clean",
    controller: Controller = "mpc",
    compare: Annotated[list[str] | None, Option(metavar="C", help="Another controller for the same tasks.")] = None,
    trials: Annotated[int, Option(help="How many tasks.")] = 100,
    model: Model = None,
    robot: RobotOption = "sim",
    seed: Annotated[int, Option(help="The first task's seed. Those below 1,000,000 are for development.")] = 1_000_000,
    out: Annotated[Path | None, Option(help="The HTML report. Default: in robotctl-eval/.")] = None,
    device: Device = "auto",
    workers: Workers = None,
    as_json: Json = False,
) -> None:
    """Run the benchmark, in the simulator or on your own rig, and write a report."""
    from robotctl.errors import check_choice
    from robotctl.evaluation.trials import CONTESTANTS
    from robotctl.files import prepare_output

    names = dict.fromkeys(check_choice("controller", name, CONTESTANTS) for name in [controller, *(compare or [])])
    if out is not None:
        prepare_output(out, ".html")
    options: dict[str, Any] = {"rig": rig, "robot": robot, "model": model, "seed": seed, "device": device}
    results = [
        robotctl.evaluate(suite, objects or "flat", name, trials, **options, workers=workers, show_progress=True)
        for name in names
    ]
    first, *others = results
    words = dict.fromkeys([first.suite, Path(first.objects).name, first.rig, first.controller])
    out = out or Path("robotctl-eval", f"{'-'.join(words)}.html")
    robotctl.write_report(results, out)
    report(
        as_json,
        first.summary() | {"compared": [other.summary() for other in others], "report": out},
        "\n\n".join([*map(_describe, results), f"Report: {out}"]),
    )


def _describe(result: "Evaluation") -> str:
    setting = "your own rig" if result.rig == "own" else f"{result.objects}, {result.rig}"
    causes = ", ".join(f"{count} {cause}" for cause, count in result.failures.items() if count)
    return "\n".join(
        [
            f"{result.controller} on {result.suite}, {setting}: {result.trials} trials",
            "Within 1 cm    {:.0%} ({:.0%} to {:.0%})".format(result.success_1cm, *result.success_1cm_interval),
            "Within 2 cm    {:.0%} ({:.0%} to {:.0%})".format(result.success_2cm, *result.success_2cm_interval),
            f"Failures       {causes or 'none'}",
            f"Median error   {result.median_error_mm:.1f} mm, in {result.mean_actions:.0f} actions on average",
            f"Replan, p95    {result.replan_ms_p95:.0f} ms",
            f"Grades         safety {result.safety_grade}, reliability {result.reliability_grade}",
        ]
    )

"""The `eval` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option, Typer

import robotctl
from robotctl.cli.collecting import Ray
from robotctl.cli.options import Controller, Device, Json, Model, Objects, RobotOption, Workers, report

if TYPE_CHECKING:
    from robotctl.evaluation.trials import Evaluation


def add_commands(app: Typer) -> None:
    app.command("eval")(evaluate)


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
    ray: Ray = None,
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
    options |= {"workers": workers, "ray": ray, "show_progress": True}
    results = [robotctl.evaluate(suite, objects or "flat", name, trials, **options) for name in names]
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

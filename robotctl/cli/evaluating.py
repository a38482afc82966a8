"""The `eval` command."""

import itertools
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option, Typer

import robotctl
from robotctl.cli.collecting import Ray
from robotctl.cli.options import Controller, Device, Json, Model, Objects, RobotOption, Workers, report

if TYPE_CHECKING:
    from robotctl.evaluation.trials import Evaluation

REPORTS = Path("robotctl-eval")


def add_commands(app: Typer) -> None:
    app.command("eval")(evaluate)


def evaluate(
    suite: Annotated[str, Option(metavar="point|pose|clutter|pair", help="The kind of task.")] = "point",
    objects: Objects = "flat",
    rig: Annotated[str, Option(metavar="clean|rough", help="rough adds shadows, noise, backlash and more.")] = "clean",
    controller: Controller = "mpc",
    compare: Annotated[
        list[str] | None, Option(metavar="NAME", help="Another controller for the same tasks. Repeat it for more.")
    ] = None,
    trials: Annotated[int, Option(help="How many tasks.")] = 100,
    model: Model = None,
    robot: RobotOption = "sim",
    seed: Annotated[int, Option(help="The first task's seed. Those below 1,000,000 are for development.")] = 1_000_000,
    out: Annotated[Path | None, Option(help="The HTML report. Default: a new file in robotctl-eval/.")] = None,
    device: Device = "auto",
    workers: Workers = None,
    ray: Ray = None,
    as_json: Json = False,
) -> None:
    """Run the benchmark, in the simulator or on your own rig, and write a report."""
    from robotctl.evaluation.trials import check_trials
    from robotctl.files import prepare_output

    names = [check_trials(suite, name, rig, trials, seed)[1] for name in [controller, *(compare or [])]]
    models = _share_model(names, model)
    prepare_output(out or REPORTS / "report.html", ".html")
    options: dict[str, Any] = {"rig": rig, "robot": robot, "seed": seed, "device": device}
    options |= {"workers": workers, "ray": ray, "show_progress": True}
    results = []
    for name, path in models.items():
        results.append(result := robotctl.evaluate(suite, objects or "flat", name, trials, model=path, **options))
        # At once, so that trouble with the next controller loses nothing.
        robotctl.write_report(results, out := out or _new_report(result))
        if not as_json:
            print(_describe(result), end="\n\n", flush=True)
        if result.trials < trials:  # A person or a fault ended the run, so the arm must not start again.
            break
    first, *others = (result.summary() for result in results)
    report(as_json, first | {"compared": others, "report": out}, f"Report: {out}")


def _share_model(names: list[str], model: Path | None) -> dict[str, Path | None]:
    """Give `model` to the controllers that it suits, and the shipped weights to the others. It must suit one."""
    from robotctl.control.choice import BASELINES, load_for
    from robotctl.errors import ModelError

    models: dict[str, Path | None] = dict.fromkeys(names, model)
    if set(names[1:]) <= set(BASELINES):  # The first controller checks its own model as it starts.
        return models
    users, refusals = [name for name in models if name not in BASELINES], []
    for name in users:
        try:
            load_for(name, model, "cpu")
        except ModelError as refusal:
            load_for(name, None, "cpu")
            models[name] = None
            refusals.append(refusal)
    if len(refusals) == len(users):
        raise refusals[0]
    return models


def _new_report(result: Evaluation) -> Path:
    stem = "-".join(dict.fromkeys([result.suite, Path(result.objects).name, result.rig, result.controller]))
    paths = (REPORTS / f"{stem}{f'-{number}' * (number > 1)}.html" for number in itertools.count(1))
    return next(path for path in paths if not path.exists())


def _describe(result: Evaluation) -> str:
    setting = "your own rig" if result.rig == "own" else f"{result.objects}, {result.rig}"
    causes = ", ".join(f"{count} {cause}" for cause, count in result.failures.items() if count)
    return "\n".join(
        [
            f"{result.controller} on {result.suite}, {setting}: {result.trials} trial{'s' * (result.trials > 1)}",
            *[f"Model          {result.model}"] * (result.model is not None),
            "Within 1 cm    {:.0%} ({:.0%} to {:.0%})".format(result.success_1cm, *result.success_1cm_interval),
            "Within 2 cm    {:.0%} ({:.0%} to {:.0%})".format(result.success_2cm, *result.success_2cm_interval),
            f"Failures       {causes or 'none'}",
            f"Median error   {result.median_error_mm:.1f} mm, in {result.mean_actions:.0f} actions on average",
            f"Replan, p95    {result.replan_ms_p95:.0f} ms",
            f"Grades         safety {result.safety_grade}, reliability {result.reliability_grade}",
        ]
    )

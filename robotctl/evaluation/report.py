"""A self-contained HTML report of one or more controllers on the same tasks."""

import base64
import platform
from collections.abc import Sequence
from importlib.metadata import distributions
from pathlib import Path

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from robotctl.errors import RobotctlError
from robotctl.evaluation.diagnosis import RULES
from robotctl.evaluation.protocol import ACTIONS
from robotctl.evaluation.trials import Evaluation
from robotctl.files import publish

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#555555")
DASHES = ("none", "7 5", "1 4")
"""Each round of the colours gets the next."""
PACKAGES = ("robotctl", "torch", "numpy", "pybullet", "opencv-python-headless")
"""The report gives the versions of those that are installed. The computer beside an arm has only some."""


def write_report(evaluations: Sequence[Evaluation], path: Path | str) -> None:
    # On the user's own rig each controller has tasks of its own, and its run may have been ended early.
    if len({(e.suite, e.objects, e.rig, e.first_seed, e.rig == "own" or e.trials) for e in evaluations}) != 1:
        raise RobotctlError("A report compares controllers on the same tasks; evaluate each with the same options.")
    budget = ACTIONS[evaluations[0].suite]
    curves_mm = [_median_errors_mm(evaluation, budget) for evaluation in evaluations]
    environment = Environment(loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined)
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    environment.filters["percent"] = "{:.0%}".format
    page = environment.get_template("report.html").render(
        evaluations=evaluations,
        task=evaluations[0],
        budget=budget,
        curves_mm=curves_mm,
        top_mm=40 * np.ceil(max(map(max, curves_mm)) / 40),
        pens=[(colour, dashes) for dashes in DASHES for colour in COLOURS],
        rules=RULES,
        versions={"python": platform.python_version()}
        | {name: found.version for name in PACKAGES for found in distributions(name=name)},
    )
    publish(Path(path), page.encode())


def _median_errors_mm(evaluation: Evaluation, budget: int) -> list[float]:
    """After each number of actions. A trial that has ended keeps its last error."""
    curves = [trial.diagnosis.errors_m for trial in evaluation.details]
    return (1000 * np.median([np.pad(c, (0, budget + 1 - len(c)), "edge") for c in curves], axis=0)).tolist()

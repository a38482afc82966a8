"""How learning went, trial by trial: in figures, as a table and as a picture."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from robotctl.evaluation.grades import reliability_grade, safety_letter
from robotctl.files import publish
from robotctl.learning.q.playing import Record

POINTS = 500


@dataclass(frozen=True)
class Score:
    trials: int
    reward: float
    """The mean of a trial's rewards."""
    violations: int
    reliability: float | None
    """The share of trials that succeeded. This and the grades are None if the environment does not say."""
    safety_grade: str | None
    reliability_grade: str | None

    @classmethod
    def of(cls, records: Sequence[Record]) -> Self:
        rewards, _, violations, worst, successes, _ = np.array(records, float).T
        count, share = int(violations.sum()), None if np.isnan(successes).all() else float(np.mean(successes == 1))
        safety = None if worst.max() < 0 else safety_letter(int(worst.max()), count, len(records))
        return cls(
            len(records),
            float(rewards.mean()),
            count,
            share,
            safety,
            None if share is None else reliability_grade(share),
        )


def write_curves(folder: Path, history: Sequence[Record], title: str) -> None:
    """Write `trials.csv` and `curves.png`."""
    from matplotlib.figure import Figure  # Slow to import.

    table, text = np.array(history, float), io.BytesIO()
    np.savetxt(text, table, "%.6g", ",", header=",".join(Record._fields), comments="")
    publish(folder / "trials.csv", text.getvalue())

    rewards, steps, violations, worst, successes, epsilons = table.T
    window = max(len(table) // 25, min(len(table), 10))
    ends = np.unique(np.linspace(window, len(table), POINTS).astype(int))
    panels = {
        "Reward a trial": rewards,
        "Violations, % of steps": 100 * violations / (steps if worst.max() >= 0 else np.nan),
        "Reliability, %": 100 * (successes if np.isnan(successes).all() else successes == 1),
        "ε": epsilons,
    }
    figure = Figure((9, 5.5), layout="constrained")
    figure.suptitle(f"{title}, means of {window:,} trials", parse_math=False)
    for axes, (name, values) in zip(figure.subplots(2, 2, sharex=True).flat, panels.items(), strict=True):
        sums = np.r_[0, values.cumsum()]
        line = (
            (np.arange(len(table)) + 1, values) if name == "ε" else (ends, (sums[ends] - sums[ends - window]) / window)
        )
        axes.plot(*line, color="#0072b2")
        axes.set_title(name, loc="left")
        axes.grid(alpha=0.3)
        if np.isnan(values).all():
            axes.text(0.5, 0.5, "The environment does not say", ha="center", transform=axes.transAxes)
        if values is not rewards:
            top = {"ε": 1, "Reliability, %": 100}.get(name, max(1, line[1].max()))
            axes.set_ylim(-0.03 * top, 1.03 * top)
    figure.supxlabel("Trial", fontsize="medium")
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=100)
    publish(folder / "curves.png", picture.getvalue())

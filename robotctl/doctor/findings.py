"""What `doctor` reports."""

import os
import re
import textwrap
from dataclasses import dataclass
from typing import Literal

NAMES = ("connection", "camera", "latency", "bring-up", "reach", "calibration")
WIDTH = 110


@dataclass(frozen=True)
class Check:
    name: str
    status: Literal["ok", "failed", "skipped"]
    detail: str
    """What was found and, unless all is well, what to do about it."""


@dataclass(frozen=True)
class Examination:
    checks: dict[str, Check]
    moved: bool
    """Whether the arm was sent anywhere."""

    @property
    def ok(self) -> bool:
        """Whether no check failed. Some may have been skipped."""
        return all(check.status != "failed" for check in self.checks.values())

    def __str__(self) -> str:
        return "\n".join(
            wrap(check.detail, f"{check.status.replace('failed', 'FAILED'):<9}{check.name:<13}")
            for check in self.checks.values()
        )


def wrap(text: str, label: str = "") -> str:
    """Fit a paragraph to the terminal, beside its label. A `command` stays on one line, so that it can be copied."""
    columns = os.get_terminal_size(2).columns if os.isatty(2) else 0
    return textwrap.fill(
        re.sub("`.*?`", lambda command: command[0].replace(" ", "\0"), text),
        min(columns or WIDTH, WIDTH),
        initial_indent=label,
        subsequent_indent=" " * len(label),
        break_long_words=False,
        break_on_hyphens=False,
    ).replace("\0", " ")

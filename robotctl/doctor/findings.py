"""What `doctor` reports."""

import textwrap
from dataclasses import dataclass
from typing import Literal

NAMES = ("connection", "camera", "latency", "bring-up", "reach", "calibration")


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
            textwrap.fill(
                check.detail,
                110,
                initial_indent=f"{check.status.replace('failed', 'FAILED'):<9}{check.name:<13}",
                subsequent_indent=" " * 22,
                break_long_words=False,
                break_on_hyphens=False,
            )
            for check in self.checks.values()
        )

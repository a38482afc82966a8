"""Progress on standard error: a bar on a terminal, and a line every few seconds elsewhere."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Protocol

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

LOG_PERIOD_S = 10.0
PACE_WINDOW_S = 900.0
"""The time left is judged from this much of the past, which must hold several episodes of a real arm."""


class Advance(Protocol):
    def __call__(self, amount: float, note: str = "") -> None: ...


@contextmanager
def progress(label: str, total: float, show: bool = True) -> Iterator[Advance]:
    console = Console(stderr=True, quiet=not show)
    columns = (label, BarColumn(), TaskProgressColumn(), TimeRemainingColumn())
    with Progress(
        *columns,
        TextColumn("{task.fields[note]}", markup=False),
        console=console,
        disable=not console.is_terminal,
        redirect_stdout=False,
        speed_estimate_period=PACE_WINDOW_S,
        get_time=time.monotonic,
    ) as bar:
        task, logged_s = bar.add_task(label, total=total, note=""), time.monotonic()

        def advance(amount: float, note: str = "") -> None:
            nonlocal logged_s
            bar.update(task, advance=amount, note=note)
            if bar.disable and time.monotonic() - logged_s > LOG_PERIOD_S:
                logged_s, left_s = time.monotonic(), bar.tasks[0].time_remaining
                parts = [f"{bar.tasks[0].percentage:.0f}%", note, left_s and f"{timedelta(seconds=left_s)} left"]
                line = f"{label}: {', '.join(str(part) for part in parts if part)}"
                console.print(line, markup=False, highlight=False, soft_wrap=True)

        yield advance

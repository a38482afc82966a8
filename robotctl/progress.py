"""Progress on standard error: a bar on a terminal, and a line every few seconds elsewhere."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from rich.console import Console
from rich.progress import Progress, TextColumn

LOG_PERIOD_S = 10.0


class Advance(Protocol):
    def __call__(self, amount: float, note: str = "") -> None: ...


@contextmanager
def progress(label: str, total: float, show: bool = True) -> Iterator[Advance]:
    console = Console(stderr=True, quiet=not show)
    columns = (*Progress.get_default_columns(), TextColumn("{task.fields[note]}", markup=False))
    with Progress(*columns, console=console, disable=not console.is_terminal, redirect_stdout=False) as bar:
        task, logged_s = bar.add_task(label, total=total, note=""), time.monotonic()

        def advance(amount: float, note: str = "") -> None:
            nonlocal logged_s
            bar.update(task, advance=amount, note=note)
            if bar.disable and time.monotonic() - logged_s > LOG_PERIOD_S:
                logged_s = time.monotonic()
                console.print(f"{label}: {bar.tasks[0].percentage:.0f}% {note}", markup=False, highlight=False)

        yield advance

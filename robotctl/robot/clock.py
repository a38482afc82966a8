"""The robot's clock: wall time for real arms, virtual time for fast simulation and tests."""

import time
from typing import Protocol


class Clock(Protocol):
    @property
    def runs_alone(self) -> bool:
        """True if time passes without anyone sleeping, so that motions need a thread."""

    def now(self) -> float:
        """Seconds since an arbitrary start. Never decreases."""

    def sleep(self, duration_s: float) -> None: ...


class WallClock:
    runs_alone = True

    def now(self) -> float:
        return time.monotonic()

    def sleep(self, duration_s: float) -> None:
        time.sleep(max(duration_s, 0.0))


class VirtualClock:
    """Time that passes only while the robot is waited for, as fast as the computer allows."""

    runs_alone = False

    def __init__(self, start_s: float = 0.0) -> None:
        self.restart(start_s)

    def restart(self, start_s: float = 0.0) -> None:
        self._now_ns = round(start_s * 1e9)

    def now(self) -> float:
        return self._now_ns / 1e9

    def sleep(self, duration_s: float) -> None:
        self._now_ns += round(max(duration_s, 0.0) * 1e9)

"""A push that a person watches, pauses and steps through."""

import math
from dataclasses import dataclass, field
from typing import Any

from robotctl.control.goals import Goal
from robotctl.control.loop import Glimpse, PushResult, push
from robotctl.teleop import drawing
from robotctl.teleop.bench import Job

HEED_S = 0.2
"""How often a paused push looks for a stop or a fault that did not come through this console."""
ADVICE = {
    "unsure": "The points seem to be in place, but the object tumbled, or may have spun unseen. Check it by eye.",
    "moved a kept object": "The points are in place, but an object that was to keep still has moved.",
    "lost the object": "The object was not found again. Draw its goal anew.",
    "out of actions": "The push ran out of actions. Go carries on from here.",
    "gave up": "There is nowhere to land, or no push can bring the points nearer. Change the goal, or make room.",
}


@dataclass
class Push(Job):
    goal: Goal
    allowance: float = math.inf
    """How many more commands may be sent before pausing."""
    result: PushResult | None = None
    activity = "pushing"
    _held: bool = False
    _disturbed: bool = False
    _replan_ms: int | None = None
    _distances_mm: list[float] = field(default_factory=list)

    def allow(self, commands: float) -> None:
        with self.changed:
            self.allowance = commands
            self.changed.notify_all()

    def hold(self, held: bool) -> None:
        """Wait while a hand is in the scene, and look again afterwards."""
        with self.changed:
            self._held, self._disturbed = held, True
            self.changed.notify_all()

    def run(self) -> None:
        bench = self.bench
        self.result = result = push(
            bench.robot,
            self.goal,
            calibration=bench.calibration,
            model=bench.model,
            seed=bench.seed,
            on_step=self._on_step,
        )
        self._distances_mm.append(round(1000 * result.error_m, 1))
        self._show(ending=result.ending, actions=result.actions)
        if result.ending in ADVICE:
            bench.board.tell(ADVICE[result.ending], bad=True)
        bench.library.keep_push(self.goal, result, self._distances_mm)
        bench.board.shelved()

    def _on_step(self, glimpse: Glimpse) -> bool:
        """Return False to let the command go, and True to have the loop look again."""
        robot = self.bench.robot
        plan = drawing.plan(glimpse.scene, glimpse.objective, glimpse.decision, glimpse.replan_s)
        self.bench.board.post("plan", plan)
        self._replan_ms = plan["replan_ms"] or self._replan_ms
        with self.changed:
            waits = self._held or self._disturbed or self.allowance < 1
            if waits and glimpse.is_ahead:  # A pause shows things as they are, so let the loop look first.
                return True
            self._disturbed = False
            if not (waits or self.cancelled):
                self.allowance -= 1
                self._distances_mm.append(plan["distance_mm"])
                self._show()
                return False
        self._show(plan["distance_mm"])
        while not self.cancelled and robot.fault is None:
            with self.changed:
                if self.changed.wait_for(lambda: self.cancelled or (self.allowance >= 1 and not self._held), HEED_S):
                    break
        if self.cancelled:
            robot.stop()
        return True

    def _show(self, *pending_mm: float, **ending: Any) -> None:
        progress = {"distances_mm": [*self._distances_mm, *pending_mm], "replan_ms": self._replan_ms}
        self.bench.board.post("progress", {**progress, "waiting": bool(pending_mm), **ending})

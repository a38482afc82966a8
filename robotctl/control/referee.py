"""When to stop pushing and look, and how a push has ended, from the tracker alone."""

from typing import Literal

from robotctl.control.goals import Objective
from robotctl.perception.scene import Scene

MAX_HIDDEN_SHARE = 0.6

Ending = Literal["reached", "unsure", "moved a kept object", "out of actions", "lost the object", "gave up", "stopped"]
"""`unsure` means that the points seem to be in place, but their object tumbled or spun unseen on the way."""


class Referee:
    def __init__(self, scene: Scene, objective: Objective, tolerance_m: float) -> None:
        self._scene, self._objective, self._tolerance_m = scene, objective, tolerance_m
        self._bodies = [group.body for group in objective.groups]
        self._blind_steps = 0

    def should_pause(self, budget_spent: float) -> bool:
        objective = self._objective
        self._blind_steps = self._blind_steps + 1 if self._hidden_share() > MAX_HIDDEN_SHARE else 0
        # Aim well inside the tolerance while actions last, to leave room for the tracker's own error.
        share = 0.3 + 0.7 * budget_spent + 0.2 * (not self._scene.tool_is_lowered)
        objective.aim_m = self._tolerance_m * min(share, 0.9)
        return not objective.unplaced() or self._blind_steps > 2 or any(body.lost for body in self._bodies)

    def has_clear_view(self) -> bool:
        """Whether lifting away to look could show nothing more."""
        scene = self._scene
        return scene.arm_is_parked or (not scene.tool_is_lowered and self._hidden_share() < 0.05)

    def ending(self, out_of_actions: bool) -> Ending:
        objective = self._objective
        if any(body.lost for body in self._bodies) or self._hidden_share() > MAX_HIDDEN_SHARE:
            return "lost the object"
        if max(objective.errors_m().max(), *(group.shortfall_m() for group in objective.groups)) >= self._tolerance_m:
            return "out of actions" if out_of_actions else "gave up"
        if objective.kept_shift_m() >= self._tolerance_m:
            return "moved a kept object"
        return "reached" if all(mark.doubt_m < self._tolerance_m for mark in objective.marks) else "unsure"

    def _hidden_share(self) -> float:
        return max(body.hidden_share for body in self._bodies)

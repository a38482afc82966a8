"""What the closed loop asks of a controller."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

from robotctl.arrays import Array
from robotctl.control.goals import Objective
from robotctl.perception.body import Body
from robotctl.perception.scene import Scene
from robotctl.robot.messages import Command
from robotctl.robot.rig import Workspace

EDGE_M = 0.0015


def plan_bounds(workspace: Workspace) -> tuple[Array, Array]:
    """The low and high corners that plans keep to: a little inside the envelope, so that none is clamped."""
    return workspace.bounds(workspace.rim_reach_m - EDGE_M)


@dataclass(frozen=True)
class Decision:
    command: Command
    paths_plane: Array | None = None
    """(T, P, 2): where the plan expects the marked points to go."""
    expected: Mapping[Body, Array] = field(default_factory=dict)
    """The motion that the command should give each body, as a hint for the tracker."""
    sigmas_m: Array | None = None
    """(T, P): the standard deviations of `paths_plane`."""
    actions: Array | None = None
    """(T, 3): the whole plan, as `predict` takes it."""
    rivals_table: Array | None = None
    """(K, T, 2): the tool's path in each of the best few plans, the chosen one first."""


class Controller(Protocol):
    """It may have two more methods. `check(objective)` raises `GoalError`, before any motion, for a goal beyond it.

    `follow_on(scene, objective, move)` is called while a slide from that scene is under way. It gives the slide to
    run on into, or None to stop and look first.
    """

    def decide(self, scene: Scene, objective: Objective) -> Decision | None:
        """The next action, or None to give up."""

"""Pushing by the values that DQN learned: one pass of a small network, and no predictions."""

import numpy as np

from robotctl.control.controller import Decision
from robotctl.control.goals import Objective
from robotctl.control.repertoire import ENVIRONMENT, Repertoire, features
from robotctl.control.route import Router
from robotctl.errors import GoalError, ModelError
from robotctl.models.qnetwork import QNetwork
from robotctl.perception.scene import Scene
from robotctl.robot.rig import Rig


class DqnController:
    """It has the planner's routes, its memory of dead ends and its rule for where to land."""

    def __init__(self, rig: Rig, network: QNetwork, rng: np.random.Generator) -> None:
        if network.config.environment != ENVIRONMENT:
            raise ModelError(
                f"This model learned {network.config.environment!r}, and not pushing; "
                "give one that `robotctl qlearn` wrote without --env."
            )
        self._network, self._router, self._repertoire = network, Router(), Repertoire(rig)

    def check(self, objective: Objective) -> None:
        """Refuse a goal of a kind that it never practised."""
        if objective.kept:
            raise GoalError("dqn cannot keep an object still; use --controller mpc, or leave out --keep.")
        if any(len(group.marks) > 1 for group in objective.groups):
            raise GoalError("dqn cannot turn an object; use --controller mpc, or move one point of each object.")

    def decide(self, scene: Scene, objective: Objective) -> Decision | None:
        self.check(objective)
        leg = self._router.next_leg(scene, objective)
        offer = self._repertoire.offer(scene, leg.group, leg.goals_plane[0])
        if not offer["action_mask"].any():
            return None
        values = self._network.values(features(offer), offer["action_mask"])
        if not np.isfinite(values.max()):
            raise ModelError("The model gives no finite value for an action; train it again.")
        return Decision(self._repertoire.take(int(values.argmax())))

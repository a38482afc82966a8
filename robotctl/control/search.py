"""One replan's scene, encoded once, and what plans cost in it."""

import numpy as np

from robotctl.arrays import Array, norm, shorten
from robotctl.control.cost import Cost
from robotctl.control.route import Leg
from robotctl.control.setbacks import Setbacks
from robotctl.models.predictor import Forecaster
from robotctl.perception.scene import Scene
from robotctl.robot.rig import Rig

LANDING_COST_M = 0.0005
EDGE_M = 0.0015
"""Plans stay this far inside the envelope, so that none is clamped."""


class Search:
    def __init__(self, rig: Rig, model: Forecaster, scene: Scene, leg: Leg, setbacks: Setbacks) -> None:
        self._rig = rig
        self.tool, self.landing = scene.tip_table[:2], scene.landing_map(setbacks.dead_ends)
        self.cost = Cost(scene, leg, setbacks.caution, model.device)
        self._predict = model.forecast(scene, self.cost.spots)

    def score(self, plans: Array) -> Array:
        """Bound plans (..., 1 + horizon, 2) in place, and return their costs."""
        low, high = self._rig.workspace.bounds(self._rig.workspace.rim_reach_m - EDGE_M)
        tool = plans[..., 0, :]
        for move in np.moveaxis(plans, -2, 0)[1:]:
            step_m = self._rig.limits.step_m
            move[...] = shorten((tool + shorten(move, step_m)).clip(low, high) - tool, step_m)
            tool = tool + move
        flat = plans.reshape(-1, *plans.shape[-2:])
        lands = norm(flat[:, 0] - self.tool) > 0
        costs = self.cost(self._predict(self.actions(flat)), flat.cumsum(1))
        # A plan may stop at its best moment. Averaging over time rewards getting there soon, and a
        # landing takes one action longer.
        so_far = np.minimum.accumulate(costs[:, 1:], axis=1)
        timeline = so_far.sum(1) + np.where(lands, costs[:, 0], so_far[:, -1])
        total = (timeline / costs.shape[1] + so_far[:, -1]) / 2 + LANDING_COST_M * lands
        total[lands & ~self.landing.allows(flat[:, 0])] = np.inf
        return total.reshape(plans.shape[:-2])

    def preview(self, plan: Array) -> tuple[Array, Array]:
        """Where all spots are now and after each of the plan's moves, (1 + horizon, P, 2), and their sigmas."""
        points = self._predict(self.actions(plan[None]))
        return points.mean_plane[0].numpy(force=True), points.sigma_m[0].numpy(force=True)

    def actions(self, plans: Array) -> Array:
        actions = np.concatenate([plans, np.zeros_like(plans[..., :1])], -1)
        actions[:, 0] += (*-self.tool, 1)
        return actions

"""Visual model-predictive control: sample plans, predict them, refine the best, take the first action.

A plan is an array (1 + horizon, 2): where the tool starts, then its moves. A plan that starts
somewhere other than where the tool is begins with a lift and a landing. Good plans lie on different
sides of an object and must not be averaged, so each promising landing gets a search of its own.
"""

from dataclasses import dataclass

import numpy as np
import torch

from robotctl.arrays import Array, heading, norm, polar
from robotctl.control.controller import Decision
from robotctl.control.goals import Objective
from robotctl.control.route import Leg, Router
from robotctl.control.sampling import METHODS, refine
from robotctl.control.search import Search
from robotctl.control.setbacks import Setbacks
from robotctl.errors import ModelError, check_choice, check_range
from robotctl.models.predictor import Forecaster
from robotctl.perception.scene import Scene
from robotctl.robot.messages import Move, Travel
from robotctl.robot.rig import Rig

LANDINGS_APART_M = 0.015


@dataclass(frozen=True)
class MpcConfig:
    horizon: int = 4
    proposals: int = 480
    """Straight pushes that are tried first, from all around the objects."""
    landings: int = 3
    """How many of their landings are refined, beside the plan that does not lift."""
    samples: int = 40
    elites: int = 5
    iterations: int = 3
    method: str = "cem"
    """Or "mppi"."""

    def __post_init__(self) -> None:
        check_range("horizon", self.horizon, 1, 100)
        check_range("proposals", self.proposals, 8, 100_000)
        check_range("landings", self.landings, 1, 64)
        check_range("samples", self.samples, 2, 10_000)
        check_range("elites", self.elites, 1, self.samples)
        check_range("iterations", self.iterations, 1, 100)
        object.__setattr__(self, "method", check_choice("method", self.method, METHODS))


class Mpc:
    def __init__(self, rig: Rig, model: Forecaster, rng: np.random.Generator, config: MpcConfig | None = None) -> None:
        self._rig, self._model, self._rng, self._config = rig, model, rng, config or MpcConfig()
        self._warm_moves = np.zeros((self._config.horizon, 2))
        self._router = Router()
        self._setbacks = Setbacks()

    @torch.inference_mode()
    def decide(self, scene: Scene, objective: Objective) -> Decision | None:
        config, leg = self._config, self._router.next_leg(scene, objective)
        may_stay = self._setbacks.review(scene, leg.group) and scene.tool_is_lowered
        search = Search(self._rig, self._model, scene, leg, self._setbacks)
        plans = self.propose(scene, leg, search, may_stay)
        if not len(plans):
            return None
        staying = norm(plans[:, 0] - search.tool) == 0
        costs = search.score(plans)
        if np.isnan(costs).mean() > 0.25:
            raise ModelError("The model predicts no finite outcome for many pushes; train it again.")
        costs[np.isnan(costs)] = np.inf
        seeds = [int(np.flatnonzero(staying)[costs[staying].argmin()])] if staying.any() else []
        unused = ~staying
        for _ in range(config.landings):
            if unused.any():
                seeds.append(int(np.flatnonzero(unused)[costs[unused].argmin()]))
                unused &= norm(plans[:, 0] - plans[seeds[-1], 0]) > LANDINGS_APART_M
        spread = np.full((len(seeds), config.horizon + 1, 1), 0.3 * self._rig.limits.step_m)
        spread[:, 0, 0] = np.where(staying[seeds], 0.0, 0.003)
        plans, costs = refine(
            search.score,
            plans[seeds],
            spread,
            self._rng,
            method=config.method,
            samples=config.samples,
            elites=config.elites,
            iterations=config.iterations,
        )
        if not np.isfinite(costs).any():
            return None
        plan = plans[costs.argmin()]
        lands = bool(norm(plan[0] - search.tool) > 0)
        self._warm_moves = plan[1:] if lands else np.vstack([plan[2:], plan[-1:]])
        points_plane, spreads_m = search.preview(plan)
        paths_plane = np.tile([mark.point_plane for mark in objective.marks], (len(points_plane), 1, 1))
        sigmas_m = np.zeros(paths_plane.shape[:2])
        own = [index for index, mark in enumerate(objective.marks) if mark in leg.group.marks]
        paths_plane[:, own], sigmas_m[:, own] = points_plane[:, : len(own)], spreads_m[:, : len(own)]
        if lands:
            self._setbacks.landing = plan[0]
        return Decision(
            Travel(*plan[0].tolist()) if lands else Move(*plan[1].tolist()),
            paths_plane,
            {} if lands else search.cost.motions(points_plane[1]),
            sigmas_m,
            search.actions(plan[None])[0],
            plans[np.argsort(costs)[: np.isfinite(costs).sum()]].cumsum(1),
        )

    def propose(self, scene: Scene, leg: Leg, search: Search, may_stay: bool) -> Array:
        """Nearly straight pushes of all lengths into the body: from landings, and from where the tool is."""
        rng, count, horizon = self._rng, self._config.proposals, self._config.horizon
        body = leg.group.body
        spots = search.landing.around(body.distance)
        starts = [rng.choice(spots, count - count // 4)] if len(spots) else []
        starts += [np.tile(search.tool, (count // 4, 1))] if may_stay else []
        if not starts:
            return np.empty((0, horizon + 1, 2))
        start, step_m = np.vstack(starts), self._rig.limits.step_m
        aims = rng.choice(scene.top.cells_plane[body.mask > 0], len(start))
        bends = rng.normal(0, 0.25, (len(start), horizon)).cumsum(1)
        lengths_m = rng.uniform(0.2, 1.2, (len(start), 1)) ** 2 * horizon * step_m
        steps_m = np.clip(lengths_m - step_m * np.arange(horizon), 0, step_m)
        plans = np.hstack([start[:, None], polar(steps_m, heading(aims - start)[:, None] + bends)])
        if may_stay:
            plans[-1, 1:] = self._warm_moves
        return plans

"""Visual model-predictive control: sample plans, predict them, refine the best, take the first action.

A plan is an array (1 + horizon, 2): where the tool starts, then its moves. A plan that starts
somewhere other than where the tool is begins with a lift and a landing. Good plans lie on different
sides of an object and must not be averaged, so each promising landing gets a search of its own.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from robotctl.arrays import Array, heading, polar
from robotctl.control.controller import Decision
from robotctl.control.cost import motions
from robotctl.control.goals import Objective
from robotctl.control.route import Leg, Router
from robotctl.control.sampling import METHODS, refine
from robotctl.control.search import Problem, Search, as_actions
from robotctl.control.setbacks import Setbacks
from robotctl.errors import ModelError, check_choice, check_range
from robotctl.models.predictor import Forecaster
from robotctl.models.rigid import RigidForecast
from robotctl.models.tensors import Replayed
from robotctl.perception.scene import Scene
from robotctl.robot.messages import Move, Travel
from robotctl.robot.rig import Rig

LANDINGS_APART_M = 0.015
_LAST = 10.0
"""More than any plan costs, and small enough to leave float32 the digits that rank them."""


@dataclass(frozen=True)
class MpcConfig:
    horizon: int = 4
    proposals: int = 320
    """Straight pushes that are tried first, from all around the objects."""
    landings: int = 1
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


def solve(problem: Problem, plans: Tensor, noise: Tensor, config: MpcConfig) -> tuple[Tensor, ...]:
    """Score proposals and refine the most promising, with no value read on the host.

    Return the share of proposals that cost NaN, then `Problem.score`'s answers for the best of each search.
    """
    plans, costs, *_ = problem.score(plans)
    starts, lands = torch.view_as_complex(plans[:, 0]), plans[:, 0].any(1)
    ranks, seeds = costs.nan_to_num(_LAST, _LAST), []
    # The first search is for the best plan that stays, if any may.
    for search in range(1 + config.landings):
        seeds.append((ranks + _LAST * (lands if search == 0 else ~lands)).argmin(keepdim=True, dim=0))
        ranks = ranks + _LAST * (lands & lands[seeds[-1]] & ((starts - starts[seeds[-1]]).abs() <= LANDINGS_APART_M))
    chosen = torch.cat(seeds)
    spread = torch.full_like(plans[chosen], 0.3 * problem.step_m)
    spread[:, 0] = 0.003 * lands[chosen, None]
    return costs.isnan().float().mean(), *refine(
        problem.score, plans[chosen], spread, noise, config.method, config.elites
    )


_solve_on_gpu = Replayed(solve)


class Mpc:
    def __init__(
        self,
        rig: Rig,
        model: Forecaster,
        rng: np.random.Generator,
        config: MpcConfig | None = None,
        guess: Callable[[Scene, Leg], Array] | None = None,
    ) -> None:
        """`guess` gives plans (K, 1 + horizon, 2) that take the place of as many proposals."""
        self._rig, self._model, self._rng, self._config = rig, model, rng, config or MpcConfig()
        self._guess, self._noise = guess, torch.Generator(model.device).manual_seed(int(rng.integers(2**62)))
        self._warm_moves = np.zeros((self._config.horizon, 2))
        self._router = Router()
        self._setbacks = Setbacks()

    def decide(self, scene: Scene, objective: Objective) -> Decision | None:
        leg = self._router.next_leg(scene, objective)
        may_stay = self._setbacks.review(scene, leg.group) and scene.tool_is_lowered
        search = Search(self._rig, self._model, scene, leg, self._setbacks)
        proposals = self.propose(scene, leg, search, may_stay)
        if self._guess is not None:
            guesses = self._guess(scene, leg)
            guesses = guesses[may_stay | (guesses[:, 0] != search.tool).any(1)]
            proposals = np.vstack([guesses, proposals[len(guesses) :]])
        if not len(proposals):
            return None
        plans, costs, points_plane, spreads_m = self.solve(search.problem, search.to_problem(proposals))
        ranked = costs.argsort()[: int(costs.isfinite().sum())]
        if not len(ranked):
            return None
        best, rivals = int(ranked[0]), search.from_problem(plans[ranked])
        plan, lands = rivals[0], bool(plans[best, 0].any())
        self._warm_moves = plan[1:] if lands else np.vstack([plan[2:], plan[-1:]])
        spots_plane = points_plane[best].numpy()
        paths_plane = np.tile([mark.point_plane for mark in objective.marks], (len(plan), 1, 1))
        sigmas_m = np.zeros(paths_plane.shape[:2])
        own = [index for index, mark in enumerate(objective.marks) if mark in leg.group.marks]
        paths_plane[:, own], sigmas_m[:, own] = spots_plane[:, : len(own)], spreads_m[best, :, : len(own)].numpy()
        if lands:
            self._setbacks.landing = plan[0]
        return Decision(
            Travel(*plan[0].tolist()) if lands else Move(*plan[1].tolist()),
            paths_plane,
            {} if lands else motions(scene, spots_plane[1]),
            sigmas_m,
            as_actions(plans[best]).double().numpy(),
            rivals.cumsum(1),
        )

    @torch.inference_mode()
    def solve(self, problem: Problem, proposals: Tensor) -> list[Tensor]:
        """`Problem.score`'s answers for the best plan of each search, on the CPU."""
        config, shape = self._config, proposals.shape[1:]
        noise = torch.randn(
            (config.iterations, 1 + config.landings, config.samples, *shape),
            generator=self._noise,
            device=proposals.device,
        )
        is_recordable = proposals.is_cuda and isinstance(problem.forecast, RigidForecast)
        nan_share, *found = (_solve_on_gpu if is_recordable else solve)(problem, proposals, noise, config)
        if nan_share > 0.25:
            raise ModelError("The model predicts no finite outcome for many pushes; train it again.")
        return [part.cpu() for part in found]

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

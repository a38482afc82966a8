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
from robotctl.control.polish import polish
from robotctl.control.route import Leg, Router
from robotctl.control.sampling import METHODS, refine
from robotctl.control.search import Problem, Scored, Search, as_actions
from robotctl.control.setbacks import Setbacks
from robotctl.errors import ModelError, check_choice, check_range
from robotctl.models.predictor import Forecaster
from robotctl.models.rigid import RigidForecast
from robotctl.models.tensors import Replayed
from robotctl.perception.scene import Scene
from robotctl.robot.messages import Move, Travel
from robotctl.robot.rig import Rig

LANDINGS_APART_M = 0.015
PLAIN_GAIN_M, CAREFUL_WITHIN_M = 0.007, 0.035
"""A slide is sent without a look first only if it gains this much, and the points were this far from their goals."""
_LAST = 10.0
"""More than any plan costs, and small enough to leave float32 the digits that rank them."""


@dataclass(frozen=True)
class MpcConfig:
    horizon: int = 3
    proposals: int = 256
    """Straight pushes that are tried first, from all around the objects."""
    landings: int = 1
    """How many of their landings are refined, beside the plan that does not lift."""
    samples: int = 48
    elites: int = 5
    iterations: int = 2
    method: str = "cem"
    """Or "mppi"."""
    polish: int = 0
    """Iterations of SLQ on the best sampled plan."""

    def __post_init__(self) -> None:
        check_range("horizon", self.horizon, 1, 100)
        check_range("proposals", self.proposals, 8, 100_000)
        check_range("landings", self.landings, 1, 64)
        check_range("samples", self.samples, 2, 10_000)
        check_range("elites", self.elites, 1, self.samples)
        check_range("iterations", self.iterations, 1, 100)
        check_range("polish", self.polish, 0, 100)
        object.__setattr__(self, "method", check_choice("method", self.method, METHODS))


PRESETS = {"mpc": MpcConfig(), "mppi": MpcConfig(method="mppi"), "slq": MpcConfig(polish=2)}


def solve(problem: Problem, plans: Tensor, noise: Tensor, config: MpcConfig) -> tuple[Tensor, ...]:
    """Score proposals and refine the most promising, with no value read on the host.

    Return the share of proposals that cost NaN, then the parts of `Scored` for the best of each search.
    """
    plans, costs, *_ = problem.score(plans)
    starts, lands = torch.view_as_complex(plans[:, 0]), plans[:, 0].any(1)
    ranks, seeds = costs.nan_to_num(_LAST, _LAST), []
    # The first search is for the best plan that stays, if any may.
    for search in range(noise.shape[1]):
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
        """`guess` gives plans (K, 1 + moves, 2) that take the place of as many proposals."""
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
            steps = proposals.shape[1]
            guesses = np.pad(self._guess(scene, leg), ((0, 0), (0, steps), (0, 0)))[:, :steps]
            guesses = guesses[may_stay | (guesses[:, 0] != search.tool).any(1)]
            proposals = np.vstack([guesses, proposals[len(guesses) :]])
        if not len(proposals):
            return None
        found = self.solve(search.problem, search.to_problem(proposals), 1 + self._config.landings)
        if self._config.polish:
            found = polish(search.problem, found, self._config.polish)
        return self._decision(scene, objective, leg, search, found)

    def follow_on(self, scene: Scene, objective: Objective, begun: Move) -> Decision | None:
        """The slide after `begun`, if it is a plain gain that needs no look first."""
        horizon, leg = self._config.horizon, self._router.next_leg(scene, objective)
        if horizon < 2 or not scene.tool_is_lowered or leg.group.shortfall_m() < CAREFUL_WITHIN_M:
            return None
        move = np.array([begun.dx_m, begun.dy_m])
        search = Search(self._rig, self._model, scene, leg, self._setbacks, move)
        count = self._config.proposals // 4
        plans = self._strokes(scene, leg, np.tile(search.tool + move, (count, 1)))
        plans[-1, 1:] = self._warm_moves
        plans[:, 0], plans[:, 2:] = search.tool, plans[:, 1:-1].copy()
        found = self.solve(search.problem, search.to_problem(plans), 1)
        before_m, after_m = found.costs_m[0, 1:3].tolist()
        if not (before_m - after_m > PLAIN_GAIN_M and after_m > CAREFUL_WITHIN_M / 2):
            return None
        return self._decision(scene, objective, leg, search, found, done=1)

    def _decision(
        self, scene: Scene, objective: Objective, leg: Leg, search: Search, found: Scored, done: int = 0
    ) -> Decision | None:
        """The next command of the best plan, past the `done` moves that have been sent."""
        ranked = found.totals_m.argsort()[: int(found.totals_m.isfinite().sum())]
        if not len(ranked):
            return None
        best, rivals = int(ranked[0]), search.from_problem(found.plans[ranked])
        plan, lands = rivals[0], bool(found.plans[best, 0].any())
        self._warm_moves = plan[np.minimum(np.arange(1, len(plan)) + (not lands) + done, len(plan) - 1)]
        spots_plane, spreads_m = found.spots_plane[best, done:].numpy(), found.sigmas_m[best, done:].numpy()
        paths_plane = np.tile([mark.point_plane for mark in objective.marks], (len(spots_plane), 1, 1))
        sigmas_m = np.zeros(paths_plane.shape[:2])
        own = [index for index, mark in enumerate(objective.marks) if mark in leg.group.marks]
        paths_plane[:, own], sigmas_m[:, own] = spots_plane[:, : len(own)], spreads_m[:, : len(own)]
        if lands:
            self._setbacks.landing = plan[0]
        return Decision(
            Travel(*plan[0].tolist()) if lands else Move(*plan[1 + done].tolist()),
            paths_plane,
            {} if lands else motions(scene, *spots_plane[:2]),
            sigmas_m,
            as_actions(found.plans[best]).double().numpy(),
            rivals.cumsum(1)[:, done:],
        )

    @torch.inference_mode()
    def solve(self, problem: Problem, proposals: Tensor, searches: int) -> Scored:
        """The best plan of each search, on the CPU."""
        config = self._config
        shape = (config.iterations, searches, config.samples, *proposals.shape[1:])
        noise = torch.randn(shape, generator=self._noise, device=proposals.device)
        is_recordable = proposals.is_cuda and isinstance(problem.forecast, RigidForecast)
        nan_share, *found = (_solve_on_gpu if is_recordable else solve)(problem, proposals, noise, config)
        if nan_share > 0.25:
            raise ModelError("The model predicts no finite outcome for many pushes; train it again.")
        return Scored(*(part.cpu() for part in found))

    def propose(self, scene: Scene, leg: Leg, search: Search, may_stay: bool) -> Array:
        """Pushes from landings around the body, and from where the tool is."""
        count, spots = self._config.proposals, search.landing.around(leg.group.body.distance)
        starts = [self._rng.choice(spots, count - count // 4)] if len(spots) else []
        starts += [np.tile(search.tool, (count // 4, 1))] if may_stay else []
        plans = self._strokes(scene, leg, np.vstack([np.empty((0, 2)), *starts]))
        if may_stay:
            plans[-1, 1:] = self._warm_moves
        return plans

    def _strokes(self, scene: Scene, leg: Leg, starts: Array) -> Array:
        """Nearly straight pushes of all lengths into the body."""
        rng, horizon, step_m = self._rng, self._config.horizon, self._rig.limits.step_m
        aims = scene.top.cells_plane.reshape(-1, 2)[rng.choice(np.flatnonzero(leg.group.body.mask), len(starts))]
        bends = rng.normal(0, 0.25, (len(starts), horizon)).cumsum(1)
        lengths_m = rng.uniform(0.2, 1.2, (len(starts), 1)) ** 2 * horizon * step_m
        steps_m = np.clip(lengths_m - step_m * np.arange(horizon), 0, step_m)
        return np.hstack([starts[:, None], polar(steps_m, heading(aims - starts)[:, None] + bends)])

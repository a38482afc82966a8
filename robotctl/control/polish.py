"""Polishing a sampled plan by SLQ, with gradients through the learned predictor."""

import numpy as np
import torch
from torch import Tensor

from robotctl.arrays import Array, heading, norm
from robotctl.control.cost import TURN_LEVER_M
from robotctl.control.lqr import Quadratic, Trajectory, slq
from robotctl.control.search import Problem, Scored
from robotctl.errors import ModelError
from robotctl.models.dynamics import Belief
from robotctl.models.probes import Placement
from robotctl.models.rigid import RigidForecast
from robotctl.models.tensors import as_tensor

DAMPING, SEED_M = 30.0, 0.001
NEAREST_M = 0.004
"""The curvature of a distance is taken as at this distance, or more."""


class Pushing:
    """The moves of a plan from its landing, as a `System`. All is in metres, with angles as arcs.

    A state is the tool's place, then x, y, turn and the two sigmas of each body that moves. An action is a length
    and a heading, so that the limit on a step is a box.
    """

    def __init__(self, problem: Problem, plan: Scored) -> None:
        if not isinstance(problem.forecast, RigidForecast):
            raise ModelError("slq differentiates through the `rigid` predictor; use --controller mpc with this one.")
        self._problem, self._forecast, self._device = problem, problem.forecast, problem.tool.device
        self._landing = as_tensor(plan.plans[0].numpy(), self._device)
        self._at_start = torch.nn.functional.pad(torch.view_as_real(self._forecast.outlines.centres), (0, 3))

        # The sampled plan's states are read off its handles, which saves predicting it again.
        count, moves = len(problem.cost.handles), plan.plans[1:].numpy()
        ends, sigmas_m = plan.spots_plane[:, -count:].numpy(), plan.sigmas_m[:, -count::2].numpy()
        arcs_m = TURN_LEVER_M * np.unwrap(heading(ends[:, 1::2] - ends[:, ::2]), axis=0)
        bodies = np.dstack([(ends[:, 1::2] + ends[:, ::2]) / 2, arcs_m, sigmas_m, 0 * sigmas_m])
        stirred = np.union1d(np.flatnonzero(sigmas_m[-1] > 1e-5), int(problem.cost.moving))
        tool = problem.tool.numpy(force=True) + plan.plans.numpy().cumsum(0)
        # A move of no length has no heading and no slope, so it starts as a small one that goes on from the last.
        latest = np.maximum.accumulate(np.where(norm(moves) > SEED_M, np.arange(len(moves)), 0))
        actions = np.c_[norm(moves).clip(SEED_M), problem.step_m * heading(moves[latest])]
        self._bodies = torch.as_tensor(stirred, device=self._device)
        self.sampled = Trajectory(np.c_[tool, bodies[:, stirred].reshape(len(tool), -1)], actions, float(plan.totals_m))

    def _belief(self, states: Tensor) -> Belief:
        tool, moved = states[:, :2], states[:, 2:].unflatten(1, (-1, 5))
        x, y, arc, shift_sigma, arc_sigma = (
            self._at_start.expand(len(states), -1, -1).index_copy(1, self._bodies, moved).unbind(-1)
        )
        turns = torch.polar(torch.ones_like(arc), arc / TURN_LEVER_M)
        return Belief(
            Placement(torch.complex(*tool.T), torch.complex(x, y), turns), shift_sigma, arc_sigma / TURN_LEVER_M
        )

    def _step(self, states: Tensor, actions: Tensor) -> Tensor:
        before, moves = self._belief(states), self._moves(actions)
        after = self._forecast.dynamics.advance(self._forecast.outlines, before, moves, moves != 0)
        centres, turns, shift_sigma, turn_sigma = (values[:, self._bodies] for values in after.bodies)
        arcs = states[:, 4::5] + TURN_LEVER_M * (turns * before.placed.turns[:, self._bodies].conj()).angle()
        moved = torch.stack([centres.real, centres.imag, arcs, shift_sigma, TURN_LEVER_M * turn_sigma], -1)
        return torch.cat([torch.view_as_real(after.placed.tool), moved.flatten(1)], 1)

    def _moves(self, actions: Tensor) -> Tensor:
        return actions[..., 0] * torch.exp(1j * actions[..., 1] / self._problem.step_m)

    def _score(self, states: Tensor) -> Scored:
        problem, belief = self._problem, self._belief(states.flatten(0, 1))
        tool, *bodies = (values.unflatten(0, states.shape[:2]) for values in (belief.placed.tool, *belief.bodies))
        points, landings = self._forecast.riders.points(*bodies), self._landing.expand(len(states), 1, 2)
        costs, places = problem.cost(points, tool), states[:, 1:, :2] - problem.tool
        is_astray = ((places < problem.reach[0] - 1e-6) | (places > problem.reach[1] + 1e-6)).any((1, 2))
        totals = problem.total(costs, tool[:, 0], landings.any((1, 2))).masked_fill(is_astray, torch.inf)
        plans = torch.cat([landings, states[..., :2].diff(dim=1)], 1)
        return Scored(plans, totals, costs, points.mean_plane, points.sigma_m)

    @torch.inference_mode()
    def scored(self, trajectory: Trajectory) -> Scored:
        scored = self._score(as_tensor(trajectory.states[None], self._device))
        return scored._replace(plans=self._problem.bound(scored.plans))

    @torch.inference_mode()
    def step(self, states: Array, actions: Array) -> Array:
        return self._step(as_tensor(states, self._device), as_tensor(actions, self._device)).numpy(force=True)

    @torch.inference_mode()
    def cost(self, states: Array, actions: Array) -> Array:
        return self._score(as_tensor(states, self._device)).totals_m.numpy(force=True)

    @torch.enable_grad()
    def expand(self, states: Array, actions: Array) -> Quadratic:
        steps, size = len(actions), states.shape[1]
        # A copy of each step for each of its outputs gives every Jacobian in one backward pass.
        inputs = as_tensor(np.c_[states[:-1], actions].repeat(size, 0), self._device).requires_grad_()
        outputs = self._step(*inputs.split([size, 2], 1)).view(steps, size, size).diagonal(dim1=1, dim2=2)
        jacobians = torch.autograd.grad(outputs.sum(), inputs)[0].view(steps, size, -1).nan_to_num().numpy(force=True)
        path = as_tensor(states[None], self._device).requires_grad_()
        _, total, costs, *_ = self._score(path)
        slopes, weights = (part[0].nan_to_num().numpy(force=True) for part in torch.autograd.grad(total, (path, costs)))
        # The cost is mostly a distance, which is as curved across its slope as a circle of that radius.
        curvatures = weights.clip(0) / costs[0].numpy(force=True).clip(NEAREST_M)
        is_place = np.r_[0, 0, np.tile([1, 1, 1, 0, 0], len(self._bodies))]
        hessians = curvatures[:, None, None] * np.diag(is_place)
        by_state, by_action = np.split(jacobians, [size], 2)
        return Quadratic(by_state, by_action, hessians, np.zeros((steps, 2, 2)), slopes, np.zeros((steps, 2)))


def polish(problem: Problem, found: Scored, iterations: int) -> Scored:
    """`found`, with its best plan polished beside it, if that has made it cheaper."""
    if not found.totals_m.isfinite().any():
        return found
    system = Pushing(problem, Scored(*(part[found.totals_m.argmin()] for part in found)))
    low, high = np.array([0, -np.inf]), np.array([problem.step_m * (1 - 1e-6), np.inf])
    best = slq(system, system.sampled, low, high, iterations=iterations, damping=DAMPING, tolerance=0.002)
    if best is system.sampled:
        return found
    return Scored(*(torch.cat([old, new.cpu()]) for old, new in zip(found, system.scored(best), strict=True)))

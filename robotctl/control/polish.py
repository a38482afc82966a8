"""Polishing a sampled plan by SLQ, with gradients through the learned predictor."""

import numpy as np
import torch
from torch import Tensor

from robotctl.arrays import Array, heading, norm, polar
from robotctl.control.cost import TURN_LEVER_M
from robotctl.control.lqr import Quadratic, slq
from robotctl.control.search import Problem, Scored
from robotctl.errors import ModelError
from robotctl.models.probes import Placement
from robotctl.models.rigid import Belief, RigidForecast
from robotctl.models.tensors import as_tensor

DAMPING = 3.0
NEAREST_M = 0.004
"""The curvature of a distance is taken as at this distance, or more."""


class Pushing:
    """The moves of a plan from its landing, as a `System`. All is in metres, with angles as arcs.

    A state is the tool's place, then x, y, turn and the two sigmas of each body that moves. An action is a length
    and a heading, so that the limit on a step is a box.
    """

    def __init__(self, problem: Problem, landing: Tensor, bodies: Tensor) -> None:
        if not isinstance(problem.forecast, RigidForecast):
            raise ModelError("slq differentiates through the `rigid` predictor; use --controller mpc with this one.")
        self._problem, self._forecast, self._landing, self._bodies = problem, problem.forecast, landing, bodies
        self._device, self._centres = landing.device, torch.view_as_real(self._forecast.outlines.centres)
        self._at_start = torch.nn.functional.pad(self._centres, (0, 3))
        self.start = torch.cat([problem.tool + landing, self._at_start[0, bodies].flatten()]).numpy(force=True)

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

    def _costs(self, states: Tensor) -> tuple[Tensor, Tensor]:
        belief = self._belief(states.flatten(0, 1))
        tool, *bodies = (values.unflatten(0, states.shape[:2]) for values in (belief.placed.tool, *belief.bodies))
        costs = self._problem.cost(self._forecast.riders.points(*bodies), tool)
        return costs, self._problem.total(costs, tool[:, 0], self._landing.any().expand(len(states)))

    @torch.inference_mode()
    def step(self, states: Array, actions: Array) -> Array:
        return self._step(as_tensor(states, self._device), as_tensor(actions, self._device)).numpy(force=True)

    @torch.inference_mode()
    def cost(self, states: Array, actions: Array) -> Array:
        return self._costs(as_tensor(states, self._device))[1].numpy(force=True)

    @torch.enable_grad()
    def expand(self, states: Array, actions: Array) -> Quadratic:
        steps, size = len(actions), states.shape[1]
        # A copy of each step for each of its outputs gives every Jacobian in one backward pass.
        inputs = as_tensor(np.c_[states[:-1], actions].repeat(size, 0), self._device).requires_grad_()
        outputs = self._step(*inputs.split([size, 2], 1)).view(steps, size, size).diagonal(dim1=1, dim2=2)
        jacobians = torch.autograd.grad(outputs.sum(), inputs)[0].view(steps, size, -1).nan_to_num().numpy(force=True)
        path = as_tensor(states[None], self._device).requires_grad_()
        costs, total = self._costs(path)
        slopes, weights = (part[0].nan_to_num().numpy(force=True) for part in torch.autograd.grad(total, (path, costs)))
        # The cost is mostly a distance, which is as curved across its slope as a circle of that radius.
        curvatures = weights.clip(0) / costs[0].numpy(force=True).clip(NEAREST_M)
        is_place = np.r_[0, 0, np.tile([1, 1, 1, 0, 0], len(self._bodies))]
        hessians = curvatures[:, None, None] * np.diag(is_place)
        return Quadratic(
            *np.split(jacobians, [size], 2), hessians, np.zeros((steps, 2, 2)), slopes, np.zeros((steps, 2))
        )


def polish(problem: Problem, found: Scored, iterations: int) -> Scored:
    """`found`, with its best plan polished beside it."""
    best, device, step_m = int(found.totals_m.argmin()), problem.tool.device, problem.step_m
    if not found.totals_m[best].isfinite():
        return found
    plan, is_stirred = found.plans[best].numpy(), found.sigmas_m[best, -1, -len(problem.cost.handles) :: 2] > 1e-5
    is_stirred = is_stirred.index_fill(0, problem.cost.moving.cpu(), True)
    system = Pushing(problem, as_tensor(plan[0], device), is_stirred.nonzero()[:, 0].to(device))
    actions = np.c_[norm(plan[1:]), step_m * heading(plan[1:])]
    low, high = np.array([0, -np.inf]), np.array([step_m, np.inf])
    actions, _ = slq(system, system.start, actions, low, high, iterations=iterations, damping=DAMPING, tolerance=0.002)
    with torch.inference_mode():
        polished = problem.score(as_tensor(np.r_[plan[:1], polar(actions[:, 0], actions[:, 1] / step_m)][None], device))
    return Scored(*(torch.cat([old, new.cpu()]) for old, new in zip(found, polished, strict=True)))

"""One replan's scene, encoded once, and what plans cost in it."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from robotctl.arrays import Array
from robotctl.control.controller import plan_bounds
from robotctl.control.cost import Cost, Raster, spots_of
from robotctl.control.route import Leg
from robotctl.control.setbacks import Setbacks
from robotctl.models.predictor import Forecast, Forecaster
from robotctl.models.tensors import as_tensor
from robotctl.perception.landing import LandingMap
from robotctl.perception.scene import Scene
from robotctl.robot.rig import Rig

LANDING_COST_M = 0.0005
LANDING_REACH_M = 0.024
"""The tool lands no farther than this from the body, besides its radius."""


class Scored(NamedTuple):
    plans: Tensor
    """(..., 1 + horizon, 2), as bounded."""
    totals_m: Tensor
    costs_m: Tensor
    """(..., 1 + horizon), after each step, as are the spots' places and sigmas."""
    spots_plane: Tensor
    sigmas_m: Tensor


@dataclass(frozen=True)
class Problem:
    """The search's side that lives on the model's device. Its plans start with a displacement, which is 0 to stay."""

    forecast: Forecast
    cost: Cost
    tool: Tensor
    """(2,)"""
    reach: Tensor
    """(2, 2): the low and the high corner of where the tool may go, from where it is."""
    step_m: float
    detours: Raster
    """How many actions past one it takes to land in the middle of each cell. Infinite where the tool may not."""
    cell_m: float
    first_cell: Tensor
    """(2,), from the tool."""
    begun: Tensor | None = None
    """(2,), a slide that is under way, and so the first move of every plan."""

    def bound(self, plans: Tensor) -> Tensor:
        """The nearest plans (N, 1 + horizon, 2) that keep to the envelope and land in the middle of a cell."""
        start, *moves = plans.permute(1, 2, 0).contiguous()
        first_cell, (low, high) = self.first_cell[:, None], self.reach[..., None]
        tool = (((start - first_cell) / self.cell_m).round() * self.cell_m + first_cell) * start.any(0)
        bounded = [tool]
        if self.begun is not None:
            moves[0] = self.begun[:, None].expand_as(start)
        for move in moves:
            bounded.append(self._shorten((tool + self._shorten(move)).clamp(low, high) - tool))
            tool = tool + bounded[-1]
        return torch.stack(bounded).permute(2, 0, 1).contiguous()

    def _shorten(self, moves: Tensor) -> Tensor:
        most_m = self.step_m * (1 - 1e-6)  # Rounding must not take a move past the limit.
        return moves * (most_m * moves.square().sum(0).clamp(min=most_m**2).rsqrt())

    def score(self, plans: Tensor) -> Scored:
        flat = self.bound(plans.flatten(0, -3))
        points = self.forecast(as_actions(flat))
        path = torch.view_as_complex(flat).cumsum(1) + torch.view_as_complex(self.tool)
        costs = self.cost(points, path)
        parts = flat, self.total(costs, path[:, 0], flat[:, 0].any(1)), costs, points.mean_plane, points.sigma_m
        return Scored(*(part.unflatten(0, plans.shape[:-2]) for part in parts))

    def total(self, costs: Tensor, starts: Tensor, lands: Tensor) -> Tensor:
        """What plans cost in all (N,), from their costs after each step, and where on the table they start."""
        # A plan may stop at its best moment. Averaging over time rewards getting there soon, and a
        # landing takes one action longer.
        so_far = costs[:, 1:].cummin(1).values
        timeline = so_far.sum(1) + torch.where(lands, costs[:, 0], so_far[:, -1])
        total = (timeline / costs.shape[1] + so_far[:, -1]) / 2
        # For a robot that cannot lift, a long way around spreads a plan's gain over more actions.
        detours, horizon = torch.where(lands, self.detours.at(starts.detach(), "nearest"), 0), so_far.shape[1]
        total = total + (costs[:, 0] - total).relu() * (1 - horizon / (detours + horizon)) + LANDING_COST_M * lands
        return total.masked_fill(detours.isinf(), torch.inf)


def as_actions(plans: Tensor) -> Tensor:
    """A `Problem`'s plans (..., 1 + horizon, 2), as a predictor takes them."""
    actions = torch.nn.functional.pad(plans, (0, 1))
    actions[..., 0, 2] = 1
    return actions


class Search:
    """Its plans are arrays (..., 1 + horizon, 2): where the tool starts, then its moves."""

    def __init__(
        self, rig: Rig, model: Forecaster, scene: Scene, leg: Leg, setbacks: Setbacks, begun: Array | None = None
    ) -> None:
        """`begun` is a slide that is under way. Every plan then starts with it, and none may land."""
        self.tool, self._scene, self._dead_ends = scene.tip_table[:2], scene, setbacks.dead_ends
        self._tensor, top, spots = partial(as_tensor, device=model.device), scene.top, spots_of(scene, leg)
        detours = np.full(top.shape, np.inf, np.float32)
        if begun is None:
            radius_m, distance_m = scene.calibration.tool.radius_m, leg.group.body.distance
            cells = top.cells_plane.reshape(-1, 2)
            near = np.flatnonzero((radius_m < distance_m) & (distance_m < radius_m + LANDING_REACH_M))
            if len(near) and len(near := near[self.landing.allows(cells[near])]):
                detours.flat[near] = self.landing.actions_to(cells[near]) - 1
        self.problem = Problem(
            forecast=model.forecast(scene, spots),
            cost=Cost.of(scene, leg, spots, setbacks.caution, model.device),
            tool=self._tensor(self.tool),
            reach=self._tensor(np.array(plan_bounds(rig.workspace)) - self.tool),
            step_m=rig.limits.step_m,
            detours=Raster.of(top, detours, model.device),
            cell_m=top.cell_m,
            first_cell=self._tensor(top.origin_plane - self.tool),
            begun=None if begun is None else self._tensor(begun),
        )

    @cached_property
    def landing(self) -> LandingMap:
        return self._scene.landing_map(self._dead_ends)

    def to_problem(self, plans: Array) -> Tensor:
        plans = np.array(plans, float)
        plans[..., 0, :] -= self.tool
        return self._tensor(plans)

    def from_problem(self, plans: Tensor) -> Array:
        placed = plans.numpy(force=True).astype(float)
        placed[..., 0, :] += self.tool
        return placed

    @torch.inference_mode()
    def score(self, plans: Array) -> Array:
        """Bound plans in place, and return their costs."""
        bounded, costs, *_ = self.problem.score(self.to_problem(plans))
        plans[...] = self.from_problem(bounded)
        return costs.numpy(force=True)

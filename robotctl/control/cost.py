"""What a predicted arrangement of the objects costs, in metres from the goal."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from robotctl.arrays import Array, as_complex, as_xy, heading
from robotctl.control.route import Leg
from robotctl.models.predictor import Points
from robotctl.perception.body import Body
from robotctl.perception.mark import Spot
from robotctl.perception.scene import Scene
from robotctl.perception.topview import PLANE_Z_M

TURN_LEVER_M = 0.045
"""A radian of turn left costs this much, however close together the points are."""
SPIN_LEVER_M = 0.012
"""Where no turn is asked for, turning costs this much a radian: it hides what the tracker knows."""
QUICK_TURN_RAD, QUICK_TURN_LEVER_M = 0.35, 0.03
"""Turning farther than this in one move costs this much a radian: the tracker may not keep up."""
RISK_WEIGHT = 0.5
"""The cost of the model's own uncertainty, which is large where objects tumble."""
PROTECTED_WEIGHT, BYSTANDER_WEIGHT, RIM_WEIGHT = 6.0, 0.1, 1.0
PROTECTED_GAP_M, GAP_WEIGHT = 0.008, 3.0
NEAR_PROTECTED_M = 0.03
HANDLE_M = 0.025
EDGE_POINTS = 16


@dataclass(frozen=True)
class Handle:
    body: Body
    point_plane: Array
    height_m: float = PLANE_Z_M


class Cost:
    """`spots` are the leg's marks, then two handles on every body, which tell how it moves."""

    def __init__(self, scene: Scene, leg: Leg, caution: float, device: torch.device) -> None:
        """`caution`, from 0 to 1, scales the costs that could make it cheapest to do nothing."""

        def tensor(values: object) -> Tensor:
            return torch.tensor(np.array(values), dtype=torch.float32, device=device)

        moving, self._caution = leg.group.body, caution
        self._bodies, self.marks, self._moving = list(scene.bodies), len(leg.group.marks), scene.bodies.index(moving)
        handles = [Handle(body, body.centre_plane + (x_m, 0)) for body in scene.bodies for x_m in (-HANDLE_M, HANDLE_M)]
        self.spots: list[Spot] = [*leg.group.marks, *handles]
        self._handles_plane = tensor([handle.point_plane for handle in handles])
        self._goals_plane = tensor(leg.goals_plane)
        self._weights = tensor(
            [
                PROTECTED_WEIGHT if h.body in leg.protected else caution * BYSTANDER_WEIGHT * (h.body is not moving)
                for h in handles
            ]
        )
        self._flat = tensor(scene.calibration.workspace.bounds(-0.01))
        self._top, self._tool_radius_m = scene.top, scene.calibration.tool.radius_m
        self._protected_m = np.min([body.distance for body in leg.protected], axis=0) if leg.protected else None
        self._edges: dict[int, Array] = {}
        """The outlines of the bodies that could be pushed into a protected one."""
        if self._protected_m is not None:
            for index, body in enumerate(scene.bodies):
                is_near = body not in leg.protected and self._protected_m[body.mask > 0].min() < NEAR_PROTECTED_M
                if body is moving or is_near:
                    self._edges[index] = as_complex(body.edge_plane(EDGE_POINTS) - body.centre_plane)

    def __call__(self, points: Points, tool_table: Array) -> Array:
        """The cost (N, T) of points (N, T, P) with the tool at (N, T, 2)."""
        own, handles = points.mean_plane.split([self.marks, len(self._weights)], -2)
        own_sigma_m, handle_sigma_m = points.sigma_m.split([self.marks, len(self._weights)], -1)
        shifts_m = (handles - self._handles_plane).norm(dim=-1) + 0.3 * handle_sigma_m
        left, right = handles.unflatten(-2, (-1, 2)).unbind(-2)
        centres, turns = (left + right) / 2, torch.view_as_complex(right - left).sgn()
        turn = turns[..., self._moving]
        overhang_m = torch.maximum(self._flat[0] - centres, centres - self._flat[1]).relu()
        total = shifts_m @ self._weights / 2 + RIM_WEIGHT * overhang_m.sum((-2, -1))
        haste_rad = (turn[:, 1:] * turn[:, :-1].conj()).angle().abs() - QUICK_TURN_RAD
        total[:, 1:] += self._caution * QUICK_TURN_LEVER_M * haste_rad.relu().cumsum(1)

        squared = (own - self._goals_plane).square().sum(-1).mean(-1)
        if self.marks > 1:
            ours, theirs = (torch.view_as_complex(xy - xy.mean(-2, keepdim=True)) for xy in (own, self._goals_plane))
            squared += (TURN_LEVER_M * (theirs * ours.conj()).sum(-1).angle()).square()
        else:
            total += self._caution * SPIN_LEVER_M * turn.angle().abs()
        cost = (total + squared.sqrt() + self._caution * RISK_WEIGHT * own_sigma_m.mean(-1)).numpy(force=True)
        if self._protected_m is not None:
            # The model is least sure of grazing contact, so protected bodies also get room.
            places, spins = as_complex(centres.numpy(force=True)), turns.numpy(force=True)
            gaps_m = [self._top.sample(self._protected_m, tool_table) - self._tool_radius_m]
            for index, edge in self._edges.items():
                outline = as_xy(places[..., index, None] + spins[..., index, None] * edge)
                gaps_m.append(self._top.sample(self._protected_m, outline).min(-1))
            cost = cost + GAP_WEIGHT * np.maximum(PROTECTED_GAP_M - np.stack(gaps_m), 0).sum(0)
        return cost

    def motions(self, points_plane: Array) -> dict[Body, Array]:
        """Each body's shift and turn, from where its handles are among points (P, 2)."""
        ends = points_plane[self.marks :].reshape(-1, 2, 2)
        return {
            body: np.append(pair.mean(0) - body.centre_plane, heading(pair[1] - pair[0]))
            for body, pair in zip(self._bodies, ends, strict=True)
        }

"""What a predicted arrangement of the objects costs, in metres from the goal."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from robotctl.arrays import Array, heading, polar
from robotctl.control.goals import Objective
from robotctl.models.predictor import Points
from robotctl.perception.body import Body, Spot
from robotctl.perception.scene import Scene
from robotctl.perception.topview import PLANE_Z_M

TURN_LEVER_M = 0.045
"""A radian of turn left costs this much, however close together the points are."""
DOUBT = 0.5
"""The share of the model's variance that is added to squared distances."""
KEEP_WEIGHT, BYSTANDER_WEIGHT, RIM_WEIGHT = 6.0, 0.1, 1.0
HANDLE_M = 0.025


@dataclass(frozen=True)
class Handle:
    body: Body
    point_plane: Array
    height_m: float = PLANE_Z_M


class Cost:
    """`spots` are the goal's marks, then two handles on every body, which tell how it moves."""

    def __init__(self, scene: Scene, objective: Objective, device: torch.device) -> None:
        def tensor(values: object) -> Tensor:
            return torch.tensor(np.array(values), dtype=torch.float32, device=device)

        self._bodies, self._marks = list(scene.bodies), len(objective.marks)
        ends = [polar(HANDLE_M, 0.0) * side for side in (-1, 1)]
        handles = [Handle(body, body.centre_plane + end) for body in scene.bodies for end in ends]
        self.spots: list[Spot] = [*objective.marks, *handles]
        self._handles_plane = tensor([handle.point_plane for handle in handles])
        self._groups = [
            ([objective.marks.index(mark) for mark in group.marks], tensor(group.attainable_plane()))
            for group in objective.groups
        ]
        moving = [group.body for group in objective.groups]
        self._weights = tensor(
            [KEEP_WEIGHT if h.body in objective.kept else BYSTANDER_WEIGHT * (h.body not in moving) for h in handles]
        )
        self._flat = tensor(scene.calibration.workspace.bounds(-0.01))

    def __call__(self, points: Points) -> Tensor:
        """The cost (...) of points (..., P)."""
        handles = points.mean_plane[..., self._marks :, :]
        shifts_m = (handles - self._handles_plane).norm(dim=-1) + points.sigma_m[..., self._marks :]
        centres = handles.unflatten(-2, (-1, 2)).mean(-2)
        overhang_m = torch.maximum(self._flat[0] - centres, centres - self._flat[1]).relu()
        total = shifts_m @ self._weights / 2 + RIM_WEIGHT * overhang_m.sum((-2, -1))
        for indices, goals_plane in self._groups:
            own = points.mean_plane[..., indices, :]
            variance = 2 * DOUBT * points.sigma_m[..., indices].square()
            squared = ((own - goals_plane).square().sum(-1) + variance).mean(-1)
            if len(indices) > 1:
                ours, theirs = (torch.view_as_complex(xy - xy.mean(-2, keepdim=True)) for xy in (own, goals_plane))
                squared = squared + (TURN_LEVER_M * (theirs * ours.conj()).sum(-1).angle()).square()
            total = total + squared.sqrt()
        return total

    def motions(self, points_plane: Array) -> dict[Body, Array]:
        """Each body's shift and turn, from where its handles are among points (P, 2)."""
        ends = points_plane[self._marks :].reshape(-1, 2, 2)
        return {
            body: np.append(pair.mean(0) - body.centre_plane, heading(pair[1] - pair[0]))
            for body, pair in zip(self._bodies, ends, strict=True)
        }

"""What a predicted arrangement of the objects costs, in metres from the goal."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from robotctl.arrays import Array, as_complex, as_xy
from robotctl.control.route import Leg
from robotctl.models.predictor import Points
from robotctl.models.tensors import as_tensor
from robotctl.perception.body import Body
from robotctl.perception.mark import Spot
from robotctl.perception.scene import Scene
from robotctl.perception.topview import PLANE_Z_M, TopView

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


@dataclass(frozen=True)
class Raster:
    """A top-view image on a device. Points are complex."""

    values: Tensor
    """(rows, columns)"""
    middle: Tensor
    half_m: Tensor

    @classmethod
    def of(cls, top: TopView, values: Array, device: torch.device) -> Self:
        half_m = (np.array(top.shape[::-1]) - 1) * top.cell_m / 2
        return cls(*(as_tensor(part, device) for part in (values, as_complex(top.origin_plane + half_m), half_m)))

    def at(self, points: Tensor, mode: str = "bilinear") -> Tensor:
        x_m, y_m = torch.view_as_real(points - self.middle).unbind(-1)
        grid = torch.stack([x_m / self.half_m[0], y_m / self.half_m[1]], -1).reshape(1, 1, -1, 2)
        return grid_sample(self.values[None, None], grid, mode, "border", align_corners=True).view(points.shape)


@dataclass(frozen=True)
class Berth:
    """Room around protected bodies, since the model is least sure of grazing contact."""

    distances_m: Raster
    tool_radius_m: Tensor
    bodies: Tensor
    """(K,), those that could be pushed into a protected one."""
    edges: Tensor
    """(K, EDGE_POINTS), their outlines about their centres."""

    @classmethod
    def of(cls, scene: Scene, leg: Leg, device: torch.device) -> Self:
        distances_m = np.minimum.reduce([body.distance for body in leg.protected])
        edges = {
            index: np.resize(as_complex(body.edge_plane(EDGE_POINTS) - body.centre_plane), EDGE_POINTS)
            for index, body in enumerate(scene.bodies)
            if body is leg.group.body
            or (body not in leg.protected and distances_m[body.mask > 0].min() < NEAR_PROTECTED_M)
        }
        return cls(
            Raster.of(scene.top, distances_m, device),
            as_tensor(scene.calibration.tool.radius_m, device),
            torch.tensor(list(edges), device=device),
            as_tensor(list(edges.values()), device),
        )

    def intrusion_m(self, centres: Tensor, turns: Tensor, tool: Tensor) -> Tensor:
        """(...), given bodies (B, ...) and the tool (...)."""
        outlines = centres[self.bodies].flatten(1) + turns[self.bodies].flatten(1) * self.edges.T[..., None]
        of_bodies = (PROTECTED_GAP_M - self.distances_m.at(outlines).amin(0)).relu().sum(0).view(tool.shape)
        return of_bodies + (PROTECTED_GAP_M + self.tool_radius_m - self.distances_m.at(tool)).relu()


def spots_of(scene: Scene, leg: Leg) -> list[Spot]:
    """The leg's marks, then two handles on every body, which tell how it moves."""
    handles = (Handle(body, body.centre_plane + (x_m, 0)) for body in scene.bodies for x_m in (-HANDLE_M, HANDLE_M))
    return [*leg.group.marks, *handles]


def motions(scene: Scene, before_plane: Array, after_plane: Array) -> dict[Body, Array]:
    """Each body's shift and turn, from where its handles are among the spots (P, 2) at two times."""
    ends = as_complex(np.stack([before_plane, after_plane]))[:, -2 * len(scene.bodies) :].reshape(2, -1, 2)
    shifts, (before, after) = (ends[1] - ends[0]).mean(1), ends[..., 1] - ends[..., 0]
    return dict(zip(scene.bodies, np.c_[as_xy(shifts), np.angle(after / before)], strict=True))


@dataclass(frozen=True)
class Cost:
    """Points are complex, and lie along the first axis, since torch is slow across short rows."""

    goals: Tensor
    """(marks, 1, 1)"""
    handles: Tensor
    """(2 B, 1, 1), where they start."""
    weights: Tensor
    """(2 B, 1, 1), of each handle's shift."""
    moving: Tensor
    """(1,), the index of the leg's body."""
    flat: Tensor
    """(2, 2): the middle of the flat area, and half its size."""
    caution: Tensor
    """From 0 to 1. It scales the costs that could make it cheapest to do nothing."""
    berth: Berth | None

    @classmethod
    def of(cls, scene: Scene, leg: Leg, spots: list[Spot], caution: float, device: torch.device) -> Self:
        handles, moving = spots[len(leg.group.marks) :], leg.group.body
        weights = [
            PROTECTED_WEIGHT
            if handle.body in leg.protected
            else caution * BYSTANDER_WEIGHT * (handle.body is not moving)
            for handle in handles
        ]
        columns = as_complex(leg.goals_plane), [complex(*handle.point_plane) for handle in handles], weights
        goals, starts, weighting = (as_tensor(values, device)[:, None, None] for values in columns)
        low, high = scene.calibration.workspace.bounds(-0.01)
        return cls(
            goals=goals,
            handles=starts,
            weights=weighting / 2,
            moving=torch.tensor([scene.bodies.index(moving)], device=device),
            flat=as_tensor([(low + high) / 2, (high - low) / 2], device),
            caution=as_tensor(caution, device),
            berth=Berth.of(scene, leg, device) if leg.protected else None,
        )

    def __call__(self, points: Points, tool: Tensor) -> Tensor:
        """The cost (N, T) of the spots' points (N, T, P) with the tool at (N, T)."""
        counts = [len(self.goals), len(self.handles)]
        own, handles = torch.view_as_complex(points.mean_plane).permute(2, 0, 1).contiguous().split(counts)
        own_sigma_m, handle_sigma_m = points.sigma_m.permute(2, 0, 1).split(counts)
        shifts_m = torch.add(_squared(handles - self.handles).sqrt(), handle_sigma_m, alpha=0.3)
        centres, turns = (handles[::2] + handles[1::2]) * 0.5, (handles[1::2] - handles[::2]) * (0.5 / HANDLE_M)
        total = (shifts_m * self.weights).sum(0)
        for axis, places in enumerate((centres.real, centres.imag)):
            total += RIM_WEIGHT * ((places - self.flat[0, axis]).abs() - self.flat[1, axis]).relu().sum(0)
        turn = turns.index_select(0, self.moving)[0]
        wary = RISK_WEIGHT * own_sigma_m.mean(0)
        haste_rad = _angle(turn[:, 1:] * turn[:, :-1].conj()).abs() - QUICK_TURN_RAD
        wary[:, 1:] += QUICK_TURN_LEVER_M * haste_rad.relu().cumsum(1)

        squared = _squared(own - self.goals).mean(0)
        if len(own) > 1:  # The goals about their middle sum to 0, so the points need no centring.
            squared = squared + (TURN_LEVER_M * _angle(((self.goals - self.goals.mean()) * own.conj()).sum(0))).square()
        else:
            wary += SPIN_LEVER_M * _angle(turn).abs()
        if self.berth is not None:
            total += GAP_WEIGHT * self.berth.intrusion_m(centres, turns, tool)
        return total + squared.sqrt() + self.caution * wary


def _squared(vectors: Tensor) -> Tensor:
    """Squared lengths, never quite 0, so that their roots have a slope."""
    return torch.addcmul(vectors.real.square(), vectors.imag, vectors.imag) + 1e-14


def _angle(vectors: Tensor) -> Tensor:
    return torch.atan2(vectors.imag.contiguous(), vectors.real.contiguous())  # Only this form is vectorised.

"""What the network is shown of a push: outlines, probed in the frame of the push.

In that frame the tool starts at the origin and moves along +x, so the network has no need to learn
that pushing works alike everywhere and in every direction. Points are complex numbers, x + iy.
"""

import functools
import itertools
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from robotctl.arrays import Array, as_xy
from robotctl.models.tensors import as_tensor
from robotctl.perception.scene import Scene

UNIT_M = 0.02
"""Lengths reach the network in this unit."""
TOUCH_M = 0.012
"""An outline is only a guide to where a solid is, so the tool may touch one from this far."""

_ALONG_PATH = [complex(x, y) / 1000 for x, y in itertools.product(range(-7, 36, 7), (-18, -8, 0, 8, 18))]
_RING = np.exp(2j * np.pi * (np.arange(12) + 0.5) / 12)
_AROUND_BODY = [0, *(0.8 * _RING), *(1.7 * _RING * np.exp(1j * np.pi / 12))]
_AROUND_END = [0, 0.008, 0.008j, -0.008j]
FEATURES = 2 * (len(_ALONG_PATH) + len(_AROUND_BODY) + len(_AROUND_END)) + 12
"""The last two are the push's length and the body's radius."""


@dataclass(frozen=True)
class Placement:
    """N arrangements of the tool and of B bodies."""

    tool: Tensor
    """(N,)"""
    centres: Tensor
    """(N, B)"""
    turns: Tensor
    """(N, B), unit complex numbers: each body's turn since the frame."""


@dataclass(frozen=True)
class Outlines:
    """The B bodies of each of S frames. Of N arrangements, all share one frame or each has its own."""

    fields: Tensor
    """(B, S, rows, columns): signed metres to the outline."""
    half_m: Tensor
    """(2,), from the middle of a field to its last column and row."""
    offsets: Tensor
    """(S, B), from the middle of the field to the body's centre."""
    centres: Tensor
    leans: Tensor
    stretches: Tensor
    radii_m: Tensor
    flat: Tensor
    """(S, 2, 2), the low and high corners of the flat area."""
    tool: Tensor
    """(S,)"""
    tool_radius_m: Tensor

    @classmethod
    def of(cls, scene: Scene, device: torch.device) -> Self:
        def real(values: object) -> Tensor:
            return as_tensor(values, device)

        def points(xy: Array) -> Tensor:
            return torch.view_as_complex(real(xy).reshape(1, -1, 2))

        top, bodies = scene.top, scene.bodies
        centres = np.reshape([body.centre_plane for body in bodies], (-1, 2))
        spreads = np.reshape([body.spread_m2 for body in bodies], (-1, 2, 2))
        sizes = spreads[:, 0, 0] + spreads[:, 1, 1] + top.cell_m**2
        half_m = (np.array(top.shape[::-1]) - 1) * top.cell_m / 2
        return cls(
            fields=real(np.reshape([body.distance for body in bodies], (-1, 1, *top.shape))),
            half_m=real(half_m),
            offsets=points(centres - top.origin_plane - half_m),
            centres=points(centres),
            leans=points(top.lean(centres)),
            stretches=points(np.c_[spreads[:, 0, 0] - spreads[:, 1, 1], 2 * spreads[:, 0, 1]] / sizes[:, None]),
            radii_m=real([np.sqrt(sizes)]),
            flat=real([scene.calibration.workspace.bounds()]),
            tool=points(scene.tip_table[:2])[0],
            tool_radius_m=real([scene.calibration.tool.radius_m]),
        )

    @property
    def start(self) -> Placement:
        return Placement(self.tool, self.centres, torch.ones_like(self.centres))

    def _in_fields(self, centres: Tensor, turns: Tensor, frames: Tensor) -> tuple[Tensor, Tensor]:
        """(B, N, 1) each: a point p of the table is at `p * back + origin` from the middle of a body's field."""
        back = turns.T.conj_physical()[..., None]
        return back, self.offsets[frames].T[..., None] - centres.T[..., None] * back

    def _look_up(self, grid: Tensor, frames: Tensor) -> Tensor:
        """Signed metres (B, N, Q) at places (B, N, Q, 2) that run from -1 to 1 across the fields of `frames` (N,)."""
        count, height = self.fields.shape[1:3]
        if count > 1:  # The frames' fields lie one under another, in one image.
            row = frames[:, None] * height + (grid[..., 1].clamp(-1, 1) + 1) * ((height - 1) / 2)
            grid = torch.stack([grid[..., 0], row * (2 / (count * height - 1)) - 1], -1)
        return grid_sample(self.fields.flatten(1, 2)[:, None], grid, padding_mode="border", align_corners=True)[:, 0]

    def distances(self, centres: Tensor, turns: Tensor, probes: Tensor, frames: Tensor) -> Tensor:
        """Signed metres (B, N, Q) from probes (N, Q) to the bodies of `frames` (N,), placed as given (N, B)."""
        back, origin = self._in_fields(centres, turns, frames)
        local = torch.view_as_real(torch.addcmul(origin, probes, back))
        return self._look_up((local.flatten(2) / self.half_m.repeat(probes.shape[1])).view_as(local), frames)

    @torch.no_grad()
    def in_reach(self, placed: Placement, pushes: Tensor) -> Tensor:
        """(N, B): whether a push (N,) may move a body, even through another."""
        path = torch.addcmul(placed.tool[:, None], pushes[:, None], _layout(pushes.device, False).path_shares)
        frames = torch.arange(len(pushes), device=pushes.device) % len(self.tool)
        distances = self.distances(placed.centres, placed.turns, torch.cat([path, placed.centres], 1), frames)
        nearest_m = torch.minimum(torch.minimum(distances[..., 0], distances[..., 1]), distances[..., 2])
        touched = (nearest_m < self.tool_radius_m + TOUCH_M) & (pushes.abs() > 1e-5)
        crowded = touched[..., None] & (distances[..., 3:] < 1.6 * self.radii_m + 0.015)
        return touched.T | crowded.any(0)

    def reachable(self, placed: Placement, pushes: Tensor) -> tuple[Tensor, Tensor]:
        """The arrangement and body indices of all that is `in_reach`."""
        rows, bodies = self.in_reach(placed, pushes).nonzero(as_tuple=True)
        return rows, bodies

    def features(self, placed: Placement, pushes: Tensor, rows: Tensor, bodies: Tensor, mirror: bool = False) -> Tensor:
        """The network's inputs (R, FEATURES). `mirror` shows the same pushes with left and right swapped."""
        push, tool = pushes[rows], placed.tool[rows]
        centres, turns = placed.centres.index_select(0, rows), placed.turns.index_select(0, rows)
        frames, each = rows % len(self.tool), torch.arange(len(rows), device=rows.device)
        centre, turn, radius_m = centres[each, bodies], turns[each, bodies], self.radii_m[frames, bodies]
        layout, length_m, ahead = _layout(push.device, mirror), push.abs(), push.sgn()

        # Every probe is a fixed mix of a few anchors, so one matrix product places them all in every body's field.
        into_field, origin = self._in_fields(centres, turns, frames)
        anchors = torch.stack([tool, push, centre, ahead, ahead * radius_m], 1) * into_field
        anchors = torch.view_as_real(torch.cat([anchors, origin], -1)).flatten(2)
        grid = anchors @ (layout.mixes / self.half_m).flatten(1)
        distances = self._look_up(grid.unflatten(2, (-1, 2)), frames)
        own_rows, listed = bodies * len(rows) + each, distances.flatten(0, 1)
        own, others = listed.index_select(0, own_rows), listed.index_fill(0, own_rows, 1.0).view_as(distances).amin(0)
        tool_radius_m = layout.is_near_tool * self.tool_radius_m[frames if len(self.tool) > 1 else slice(None), None]

        # The rim, as a vector that points out of the flat area and grows as the body nears it.
        xy, reach_m = torch.view_as_real(centre), 1.5 * radius_m[:, None] + 0.025
        low, high = self.flat.index_select(0, frames).unbind(1)
        rim = torch.view_as_complex((xy + reach_m - high).relu() - (low - xy + reach_m).relu())
        back = ahead.conj_physical()
        apart, facing = (centre - tool) * back, turn * back
        vectors = torch.stack(
            [
                apart * (0.5 / UNIT_M),
                apart * (0.5 / radius_m),
                self.leans[frames, bodies] * facing,
                self.stretches[frames, bodies] * facing * facing * 2,
                rim * back * (1 / UNIT_M),
            ],
            1,
        )
        return torch.cat(
            [
                ((own - tool_radius_m) * (1.5 / UNIT_M)).clamp(-1.8, 1.8),
                torch.add(1 + tool_radius_m / (1.5 * UNIT_M), others, alpha=-1 / (1.5 * UNIT_M)).clamp(0, 1.5),
                torch.view_as_real(vectors.conj_physical() if mirror else vectors).flatten(1).clamp(-4, 4),
                torch.stack([length_m, radius_m], 1) / UNIT_M,
            ],
            1,
        )


class _Layout(NamedTuple):
    mixes: Tensor
    """(12, Q, 2): what the x and the y of each anchor add to each probe."""
    is_near_tool: Tensor
    """(Q,), 1 or 0."""
    path_shares: Tensor


@functools.cache
@torch.inference_mode(False)
def _layout(device: torch.device, mirror: bool) -> _Layout:
    # The anchors are the tool, the push, the body's centre, the push's heading, that times the radius, and the origin.
    mixes = np.array(
        [(1, 0, 0, probe, 0, 1) for probe in _ALONG_PATH]
        + [(1, 1, 0, probe, 0, 1) for probe in _AROUND_END]
        + [(0, 0, 1, 0, probe, 1) for probe in _AROUND_BODY]
    ).T
    mixes = mixes.conj() if mirror else mixes
    real = as_xy(np.stack([mixes, 1j * mixes], 1).reshape(12, -1))
    return _Layout(*(as_tensor(values, device) for values in (real, mixes[0].real, [0.15, 0.6, 1])))

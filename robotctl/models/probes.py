"""What the network is shown of a push: outlines, probed in the frame of the push.

In that frame the tool starts at the origin and moves along +x, so the network has no need to learn
that pushing works alike everywhere and in every direction. Points are complex numbers, x + iy.
"""

import functools
import itertools
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from robotctl.arrays import Array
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
            return torch.as_tensor(np.asarray(values), dtype=torch.float32, device=device)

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

    def distances(self, centres: Tensor, turns: Tensor, probes: Tensor, frames: Tensor) -> Tensor:
        """Signed metres (B, N, Q) from probes (N, Q) to the bodies of `frames` (N,), placed as given (N, B)."""
        back = turns.T.conj().resolve_conj()[..., None]
        local = torch.addcmul(self.offsets[frames].T[..., None] - centres.T[..., None] * back, probes, back)
        grid = torch.view_as_real(local) / self.half_m
        count, height = self.fields.shape[1:3]
        if count > 1:  # The frames' fields lie one under another, in one image.
            row = frames[:, None] * height + (grid[..., 1].clamp(-1, 1) + 1) * ((height - 1) / 2)
            grid = torch.stack([grid[..., 0], row * (2 / (count * height - 1)) - 1], -1)
        return grid_sample(self.fields.flatten(1, 2)[:, None], grid, padding_mode="border", align_corners=True)[:, 0]

    @torch.no_grad()
    def reachable(self, placed: Placement, pushes: Tensor) -> tuple[Tensor, Tensor]:
        """The arrangement and body indices of each body that a push (N,) may move, even through another."""
        path = placed.tool[:, None] + pushes[:, None] * pushes.new_tensor([0.15, 0.6, 1])
        frames = torch.arange(len(pushes), device=pushes.device) % len(self.tool)
        distances = self.distances(placed.centres, placed.turns, torch.cat([path, placed.centres], 1), frames)
        touched = (distances[..., :3].amin(-1) < self.tool_radius_m + TOUCH_M) & (pushes.abs() > 1e-5)
        crowded = touched[..., None] & (distances[..., 3:] < 1.6 * self.radii_m + 0.015)
        rows, bodies = (touched.T | crowded.any(0)).nonzero().T
        return rows, bodies

    def features(self, placed: Placement, pushes: Tensor, rows: Tensor, bodies: Tensor, mirror: bool = False) -> Tensor:
        """The network's inputs (R, FEATURES). `mirror` shows the same pushes with left and right swapped."""

        def sided(points: Tensor) -> Tensor:
            return points.conj().resolve_conj() if mirror else points

        push, tool, centres, turns = pushes[rows], placed.tool[rows], placed.centres[rows], placed.turns[rows]
        frames = rows % len(self.tool)
        centre, turn, radius_m = placed.centres[rows, bodies], placed.turns[rows, bodies], self.radii_m[frames, bodies]
        along_path, around_body, around_end = _probes(push.device)
        length_m = push.abs()
        ahead = push / length_m
        near_tool = torch.cat([along_path.expand(len(rows), -1), length_m[:, None] + around_end], 1)
        probes = torch.cat(
            [
                tool[:, None] + ahead[:, None] * sided(near_tool),
                centre[:, None] + (ahead * radius_m)[:, None] * sided(around_body),
            ],
            1,
        )
        distances = self.distances(centres, turns, probes, frames)
        each = torch.arange(len(rows), device=rows.device)
        own = distances[bodies, each]
        others = distances.index_put((bodies, each), own.new_tensor(1.0)).amin(0)
        is_near_tool = torch.arange(own.shape[1], device=own.device) < near_tool.shape[1]
        tool_radius_m = is_near_tool * self.tool_radius_m[frames, None]

        # The rim, as a vector that points out of the flat area and grows as the body nears it.
        xy, reach_m = torch.view_as_real(centre), 1.5 * radius_m[:, None] + 0.025
        low, high = self.flat[frames].unbind(1)
        rim = torch.view_as_complex((xy + reach_m - high).relu() - (low - xy + reach_m).relu())
        back = ahead.conj()
        vectors = [
            (centre - tool) * back / (2 * UNIT_M),
            (centre - tool) * back / (2 * radius_m),
            self.leans[frames, bodies] * turn * back,
            self.stretches[frames, bodies] * (turn * back) ** 2 * 2,
            rim * back / UNIT_M,
        ]
        return torch.cat(
            [
                ((own - tool_radius_m) / UNIT_M).clamp(-1.2, 1.2) * 1.5,
                (1 - (others - tool_radius_m) / (1.5 * UNIT_M)).clamp(0, 1.5),
                torch.view_as_real(sided(torch.stack(vectors, 1))).flatten(1).clamp(-4, 4),
                torch.stack([length_m, radius_m], 1) / UNIT_M,
            ],
            1,
        )


@functools.cache
@torch.inference_mode(False)
def _probes(device: torch.device) -> list[Tensor]:
    places = (_ALONG_PATH, _AROUND_BODY, _AROUND_END)
    return [torch.tensor(probes, dtype=torch.complex64, device=device) for probes in places]

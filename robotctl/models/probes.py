"""What the network is shown of a push: outlines, probed in the frame of the push.

In that frame the tool starts at the origin and moves along +x, so the network has no need to learn
that pushing works alike everywhere and in every direction. Points are complex numbers, x + iy.
"""

import itertools
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from robotctl.arrays import as_complex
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


class Outlines:
    """The bodies of one frame, as tensors."""

    def __init__(self, scene: Scene, device: torch.device) -> None:
        def points(xy: object) -> Tensor:
            return torch.tensor(as_complex(np.reshape(np.array(xy), (-1, 2))), dtype=torch.complex64, device=device)

        top, bodies = scene.top, scene.bodies
        fields = np.reshape([body.distance for body in bodies], (-1, 1, *top.shape))
        self._fields = torch.as_tensor(fields, dtype=torch.float32, device=device)
        self._centres = points([body.centre_plane for body in bodies])
        self._leans = points([top.lean(body.centre_plane) for body in bodies])
        spreads = np.reshape([body.spread_m2 for body in bodies], (-1, 2, 2))
        sizes = spreads[:, 0, 0] + spreads[:, 1, 1] + top.cell_m**2
        self.radii_m = torch.tensor(np.sqrt(sizes), dtype=torch.float32, device=device)
        self._stretches = points(np.c_[spreads[:, 0, 0] - spreads[:, 1, 1], 2 * spreads[:, 0, 1]] / sizes[:, None])
        half_m = (np.array(top.shape[::-1]) - 1) * top.cell_m / 2
        self._offsets = self._centres - points(top.origin_plane + half_m)
        self._per_metre = torch.tensor(1 / half_m, dtype=torch.float32, device=device)
        self._flat = torch.view_as_real(points(scene.calibration.workspace.bounds()))
        self._tool_radius_m = scene.calibration.tool.radius_m
        self._path, self._body, self._end = (
            torch.tensor(probes, dtype=torch.complex64, device=device)
            for probes in (_ALONG_PATH, _AROUND_BODY, _AROUND_END)
        )
        self.start = Placement(points(scene.tip_table[:2]), self._centres[None], torch.ones_like(self._centres)[None])

    def distances(self, centres: Tensor, turns: Tensor, probes: Tensor) -> Tensor:
        """Signed metres (B, N, Q) from probes (N, Q) to bodies placed by `centres` and `turns` (N, B)."""
        back = turns.T.conj().resolve_conj()[..., None]
        local = torch.addcmul(self._offsets[:, None, None] - centres.T[..., None] * back, probes, back)
        grid = torch.view_as_real(local) * self._per_metre
        return grid_sample(self._fields, grid, padding_mode="border", align_corners=True)[:, 0]

    @torch.no_grad()
    def reachable(self, placed: Placement, pushes: Tensor) -> tuple[Tensor, Tensor]:
        """The arrangement and body indices of each body that a push (N,) may move, even through another."""
        path = placed.tool[:, None] + pushes[:, None] * pushes.new_tensor([0.15, 0.6, 1])
        distances = self.distances(placed.centres, placed.turns, torch.cat([path, placed.centres], 1))
        touched = (distances[..., :3].amin(-1) < self._tool_radius_m + TOUCH_M) & (pushes.abs() > 1e-5)
        crowded = touched[..., None] & (distances[..., 3:] < 1.6 * self.radii_m + 0.015)
        rows, bodies = (touched.T | crowded.any(0)).nonzero().T
        return rows, bodies

    def features(self, placed: Placement, pushes: Tensor, rows: Tensor, bodies: Tensor, mirror: bool = False) -> Tensor:
        """The network's inputs (R, FEATURES). `mirror` shows the same pushes with left and right swapped."""

        def sided(points: Tensor) -> Tensor:
            return points.conj().resolve_conj() if mirror else points

        push, tool, centres, turns = pushes[rows], placed.tool[rows], placed.centres[rows], placed.turns[rows]
        centre, turn, radius_m = placed.centres[rows, bodies], placed.turns[rows, bodies], self.radii_m[bodies]
        length_m = push.abs()
        ahead = push / length_m
        near_tool = torch.cat([self._path.expand(len(rows), -1), length_m[:, None] + self._end], 1)
        probes = torch.cat(
            [
                tool[:, None] + ahead[:, None] * sided(near_tool),
                centre[:, None] + (ahead * radius_m)[:, None] * sided(self._body),
            ],
            1,
        )
        distances = self.distances(centres, turns, probes)
        each = torch.arange(len(rows), device=rows.device)
        own = distances[bodies, each]
        others = distances.index_put((bodies, each), own.new_tensor(1.0)).amin(0)
        tool_radius_m = (torch.arange(own.shape[1], device=own.device) < near_tool.shape[1]) * self._tool_radius_m

        # The rim, as a vector that points out of the flat area and grows as the body nears it.
        xy, reach_m = torch.view_as_real(centre), 1.5 * radius_m[:, None] + 0.025
        rim = torch.view_as_complex((xy + reach_m - self._flat[1]).relu() - (self._flat[0] - xy + reach_m).relu())
        back = ahead.conj()
        vectors = [
            (centre - tool) * back / (2 * UNIT_M),
            (centre - tool) * back / (2 * radius_m),
            self._leans[bodies] * turn * back,
            self._stretches[bodies] * (turn * back) ** 2 * 2,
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

"""Examples of several pushes in a row: the outlines at the start, the pushes, and where each left the bodies."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
import torch
from torch import Tensor

from robotctl.arrays import Array, as_complex, as_xy, norm
from robotctl.models.probes import Outlines
from robotctl.perception.body import Body
from robotctl.perception.scene import Scene

STEPS, BODIES = 4, 2
SIDE, CELL_M = 52, 0.0035
"""Each body's distances are kept as a small image around it, a byte a cell."""
DEEPEST_M, LEVEL_M = 0.03, 0.0003
_CELLS = as_xy((np.arange(SIDE) + 1j * np.arange(SIDE)[:, None] - (SIDE - 1) * (0.5 + 0.5j)) * CELL_M)
_SIZES = (4 + 2 + 1, 7 * BODIES, 2 * STEPS, 6 * STEPS * BODIES)
"""The floats of a row: the table and the tool, the bodies, the pushes, and what followed."""
RUN_BYTES = 4 * sum(_SIZES) + BODIES * SIDE**2


@dataclass(frozen=True)
class Runs:
    """N runs of T pushes, among B bodies. Points are complex."""

    outlines: Outlines
    moves: Tensor
    """(N, T), and 0 after a run's end."""
    shifts: Tensor
    """(N, T, B), since the start, as are the rest."""
    turns_rad: Tensor
    slips_m: Tensor
    turn_seen: Tensor
    trusted: Tensor

    @classmethod
    def unpack(cls, rows: Tensor) -> Self:
        def points(values: Tensor) -> Tensor:
            return torch.complex(values[..., 0], values[..., 1])

        floats, levels = rows.split([4 * sum(_SIZES), BODIES * SIDE**2], 1)
        rig, bodies, moves, ends = floats.contiguous().view(torch.float32).split(list(_SIZES), 1)
        bodies, ends = bodies.unflatten(1, (BODIES, -1)), ends.unflatten(1, (STEPS, BODIES, -1))
        outlines = Outlines(
            fields=levels.unflatten(1, (BODIES, SIDE, SIDE)).transpose(0, 1).contiguous() * LEVEL_M - DEEPEST_M,
            half_m=rig.new_full((2,), (SIDE - 1) * CELL_M / 2),
            offsets=torch.zeros_like(points(bodies)),
            centres=points(bodies),
            leans=points(bodies[..., 2:]),
            stretches=points(bodies[..., 4:]),
            radii_m=bodies[..., 6],
            flat=rig[:, :4].unflatten(1, (2, 2)),
            tool=points(rig[:, 4:]),
            tool_radius_m=rig[:, 6],
        )
        return cls(outlines, points(moves.unflatten(1, (STEPS, 2))), points(ends), *ends[..., 2:].unbind(-1))


@dataclass
class _OpenRun:
    bodies: list[Body]
    start: Array
    levels: Array
    moves: list[complex] = field(default_factory=list)
    ends: Array = field(default_factory=lambda: np.zeros((STEPS, BODIES, 6)))


class RunRecorder:
    """Call `before` and `after` around each slide that the scene takes in, and `interrupt` for any other action."""

    def __init__(self) -> None:
        self._runs: list[_OpenRun] = []
        self._open: list[_OpenRun] = []
        self._centres: dict[Body, complex] = {}

    def interrupt(self) -> None:
        self._open = []

    def before(self, scene: Scene, outlines: Outlines, in_reach: list[Body]) -> None:
        """Every second slide that may move something starts a run."""
        self._centres = {body: complex(*body.centre_plane) for body in scene.bodies}
        if not in_reach or (self._open and len(self._open[-1].moves) < 2):
            return
        first = min(in_reach, key=lambda body: float(scene.top.sample(body.distance, scene.tip_table[:2])))
        bodies = sorted(scene.bodies, key=lambda body: norm(body.centre_plane - first.centre_plane))[:BODIES]
        distances_m = np.full((BODIES, SIDE, SIDE), np.inf)
        traits = np.tile([1.0, 1, 0, 0, 0, 0, 0.02], (BODIES, 1))  # A missing body is far away.
        for slot, body in enumerate(bodies):
            distances_m[slot], at = (
                scene.top.sample(body.distance, body.centre_plane + _CELLS),
                scene.bodies.index(body),
            )
            vectors = as_xy(np.array([v[0, at] for v in (outlines.centres, outlines.leans, outlines.stretches)]))
            traits[slot] = *vectors.ravel(), outlines.radii_m[0, at]
        fits = min(distances_m[:, [0, -1]].min(), distances_m[..., [0, -1]].min()) > 0.02
        if fits and all(body.is_in_plain_view for body in bodies):
            start = np.r_[outlines.flat.ravel(), scene.tip_table[:2], outlines.tool_radius_m, traits.ravel()]
            levels = ((distances_m + DEEPEST_M) / LEVEL_M).round().clip(0, 255).astype(np.uint8)
            self._runs.append(_OpenRun(bodies, start, levels))
            self._open.append(self._runs[-1])

    def after(self, scene: Scene, move: complex) -> None:
        for run in self._open:
            step = len(run.moves)
            run.moves.append(move)
            for slot, body in enumerate(run.bodies):
                *shift, turn_rad, slip_m, turn_seen, trusted = run.ends[step - 1, slot] if step else (0, 0, 0, 0, 1, 1)
                if trusted and body in scene.bodies and body.is_in_plain_view:
                    arm = complex(*run.start[_SIZES[0] + 7 * slot :][:2]) + complex(*shift) - self._centres[body]
                    moved = complex(*shift) + as_complex(body.motion) + arm * (np.exp(1j * body.motion[2]) - 1)
                    turn_rad, slip_m = turn_rad + body.motion[2], np.hypot(slip_m, body.slip_m)
                    run.ends[step, slot] = moved.real, moved.imag, turn_rad, slip_m, turn_seen and body.turn_seen, 1
        self._open = [run for run in self._open if len(run.moves) < STEPS]

    def rows(self) -> Tensor:
        """The runs of two or more pushes, as bytes (N, `RUN_BYTES`)."""
        rows = [np.empty((0, RUN_BYTES), np.uint8)]
        for run in (run for run in self._runs if len(run.moves) > 1):
            # A neighbour that stays still says nothing that single pushes do not.
            run.ends[:, 1:, -1] *= run.ends[:, 1:, :3].any((0, 2))
            moves = as_xy(np.pad(run.moves, (0, STEPS - len(run.moves))))
            floats = np.r_[run.start, moves.ravel(), run.ends.ravel()].astype(np.float32)
            rows.append(np.r_[floats.view(np.uint8), run.levels.ravel()][None])
        return torch.from_numpy(np.concatenate(rows))

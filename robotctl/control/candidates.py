"""The straight pushes that a policy chooses among, and what it is shown of each.

Each is described in its own frame, where the tool meets the outline at the origin and moves along +x, mirrored if
need be so that the object's centre is on its left. One label thus teaches every place, direction and side at once.
Points are complex numbers, x + iy.
"""

import math

import cv2
import numpy as np

from robotctl.arrays import Array, as_complex, as_xy
from robotctl.control.route import Leg
from robotctl.models.policy import DEPTHS_M
from robotctl.perception.body import Body
from robotctl.perception.images import interpolate
from robotctl.perception.landing import MARGIN_M, OVERHANG_M
from robotctl.perception.scene import Scene

SLIDES, SPOTS = 32, 32
"""How many headings are tried from where the tool is, and how many places to land."""
FAN_RAD, TILT_RAD = 1.5, 0.5
"""How far from straight at the outline the slides go, and the two other pushes from each landing."""
STAND_OFF_M = 0.003
"""The room that a landing gets, beyond the least that is allowed."""
PUSHES = SLIDES + 3 * SPOTS
LANDS = np.arange(PUSHES) >= SLIDES
HORIZON, STRIDE_M, LEVER_M = 4, 0.004, 0.05

_FAN = np.exp(1j * np.linspace(-FAN_RAD, FAN_RAD, SLIDES))
_TILTS = np.exp(1j * TILT_RAD * np.array([-1, 0, 1]))
_CROSS = np.array([1, -1, 1j, -1j])
_MARCH_M = STRIDE_M * np.arange(8)
_OWN_M = np.r_[4 * _CROSS, [x + 1j * y for x in (7, 20) for y in (-18, -8, 0, 8, 18)]] / 1000
_PATH_M = np.array([0, 0.012, 0.03])
_FRONT = np.array([1.6j, 1.4 + 1.4j, 2, 1.4 - 1.4j, -1.6j, 3.4])
"""In radii from the body's centre: where it would meet another."""


class Candidates:
    """`PUSHES` pushes into one body, each at several depths. The first `SLIDES` start where the tool is."""

    def __init__(self, scene: Scene, body: Body, rng: np.random.Generator) -> None:
        self._scene, self._body, self._tool_radius_m = scene, body, scene.calibration.tool.radius_m
        self._origin, self._centre = complex(*scene.top.origin_plane), complex(*body.centre_plane)
        self._radius_m = math.sqrt(body.spread_m2.trace() + scene.top.cell_m**2)
        tool, phase = complex(*scene.tip_table[:2]), rng.random()
        spots, inward = self._landings(phase)
        towards = -(self.sample(body.distance, tool + STRIDE_M * _CROSS) @ _CROSS)
        fan = _FAN * np.exp(1j * (np.angle(towards) + (2 * phase - 1) * FAN_RAD / SLIDES))
        self.starts = np.concatenate([np.full(SLIDES, tool), spots.repeat(len(_TILTS))])
        self.aheads = np.concatenate([fan, np.outer(inward, _TILTS).ravel()])
        room_m = self.sample(body.distance, self.starts + self.aheads * _MARCH_M[:, None]) - self._tool_radius_m
        self._start_room_m = room_m[0]
        self.gaps_m = np.minimum.accumulate(room_m).clip(0, STRIDE_M).sum(0)
        """How far the tool goes before it meets the outline."""
        self.contacts = self.starts + self.aheads * self.gaps_m
        self.lengths_m = self.gaps_m[:, None] + DEPTHS_M

    def plans(self, step_m: float) -> Array:
        """As the planner takes them: (PUSHES, depths, 1 + HORIZON, 2)."""
        steps_m = (self.lengths_m[..., None] - step_m * np.arange(HORIZON)).clip(0, step_m)
        starts = np.broadcast_to(self.starts[:, None, None], (*self.lengths_m.shape, 1))
        return as_xy(np.concatenate([starts, steps_m * self.aheads[:, None, None]], -1))

    def features(self, leg: Leg, caution: float) -> Array:
        """The network's inputs (PUSHES, FEATURES), for a leg that moves this body."""
        scene, body, centre, radius_m = self._scene, self._body, self._centre, self._radius_m
        back = self.aheads.conj()
        arm = (centre - self.contacts) * back
        side = np.where(arm.imag < 0, -1.0, 1.0)
        # Adding x * ahead + y * left to a point steps off from it in each push's own frame.
        ahead, left = self.aheads, 1j * side * self.aheads

        def placed(origin: Array | complex, offsets: Array) -> Array:
            return origin + offsets.real[:, None] * ahead + offsets.imag[:, None] * left

        own_m = self.sample(body.distance, placed(self.contacts, _OWN_M)) - self._tool_radius_m
        inward = -(_CROSS @ own_m[:4])
        inward /= abs(inward) + 1e-6
        around = np.concatenate([placed(self.contacts, _PATH_M), placed(centre, radius_m * _FRONT)])
        crowding = np.zeros((2, *around.shape))
        for other in scene.bodies:
            if other is not body and abs(complex(*other.centre_plane) - centre) < 0.2:
                nearness = crowding[int(other in leg.protected)]
                np.maximum(nearness, 1 - self.sample(other.distance, around) / 0.025, out=nearness)

        points, goals = as_complex(leg.group.points_plane), as_complex(leg.goals_plane)
        middle, shift = complex(points.mean()), complex((goals - points).mean())
        turn_rad = float(np.angle(np.vdot(points - middle, goals - middle - shift))) * (len(points) > 1)
        error_m = math.hypot(abs(shift), LEVER_M * turn_rad, 1e-4)
        (xx, xy), (_, yy) = body.spread_m2.tolist()
        low, high = scene.calibration.workspace.bounds(-1.5 * radius_m - 0.025)
        rim = complex(*((body.centre_plane - high).clip(0) - (low - body.centre_plane).clip(0)))
        common = [
            1.5 * shift / error_m,
            1.5 * (shift + (centre - middle) * (np.exp(1j * turn_rad) - 1)) / error_m,
            (middle - centre) / radius_m,
            scene.top.lean_of(np.array(centre)),
            rim / 0.02,
        ]
        stretch = 2 * complex(xx - yy, 2 * xy) / radius_m**2
        vectors = np.vstack([np.outer(np.array(common), back), stretch * back * back, arm / radius_m])
        vectors.imag *= side

        # How a slider would move if the tool stuck to it, and if it slipped, and how well that suits the goal.
        lever = self._tool_radius_m * inward / radius_m - vectors[-1]
        pushes = np.stack([np.ones(PUSHES), inward])
        spins = (lever.conj() * pushes).imag / (1 + abs(lever) ** 2)
        drifts = pushes + 1j * spins * (vectors[2] - lever)
        arcs, wanted = spins * (LEVER_M / radius_m * (len(points) > 1)), side * (LEVER_M * turn_rad / error_m)
        fits = ((drifts * vectors[0].conj()).real / 1.5 + arcs * wanted) / (np.hypot(abs(drifts), arcs) + 0.05)
        whole = [math.log(error_m / 0.02), len(points) > 1, abs(points[0] - middle) / 0.02, radius_m / 0.01 - 2.5]
        rows = [
            (own_m[4:] / 0.01).clip(-2, 2),
            crowding[0],
            crowding[1],
            vectors.real,
            vectors.imag,
            2 * fits,
            3 * spins,
            [2 * inward.real - 1, 2 * inward.imag, 1.5 * wanted, side * turn_rad],
            [self.gaps_m / 0.01 - 1, self._start_room_m / 0.01, LANDS, np.full(PUSHES, 1 - caution)],
            np.repeat(whole, PUSHES).reshape(-1, PUSHES),
            own_m[:1] / 0.005,
        ]
        return np.concatenate(rows, dtype=np.float32).clip(-4, 4).T

    def sample(self, field: Array, points: Array) -> Array:
        """`TopView.sample` for a row or a table of complex points, which is quicker."""
        cells = ((points - self._origin) * (1 / self._scene.top.cell_m)).astype(np.complex64)
        return interpolate(field, cells.view(np.float32).reshape(-1, points.shape[-1], 2)).reshape(points.shape)

    def _landings(self, phase: float) -> tuple[Array, Array]:
        """Evenly spaced places around the body where the tool would fit, and the way in from each."""
        top, distance_m = self._scene.top, self._body.distance
        near = distance_m < self._tool_radius_m + MARGIN_M + STAND_OFF_M + top.cell_m / 2
        ring = max(cv2.findContours(near.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0], key=len)
        places = ((np.arange(SPOTS) + phase) * (len(ring) / SPOTS)).astype(int)
        spots = self._origin + top.cell_m * as_complex(ring[places, 0])
        probes = np.vstack([spots + STRIDE_M * _CROSS[:, None], spots + OVERHANG_M * (lean := top.lean_of(spots))])
        room_m = self.sample(distance_m, probes)
        inward = np.exp(1j * np.angle(-(_CROSS @ room_m[:4])))
        # On the camera's side, the object may overhang more than its outline shows.
        lacking_m = (self._tool_radius_m + STAND_OFF_M / 2 - room_m[4]).clip(0)
        return spots - lacking_m * lean / (abs(lean) + 1e-6), inward

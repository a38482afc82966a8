"""One remembered view of an object, with a belief about the height of everything in it.

When an object turns on the table, how its parts shift towards the camera gives the turn, whatever
their heights, and how they shift sideways gives their heights. Aligning a keyframe with a later
view solves for both. Points are complex numbers, x + iy.
"""

import cmath
import math
from dataclasses import dataclass

import cv2
import numpy as np

from robotctl.arrays import Array, as_complex, as_xy
from robotctl.perception.colour import thin_out
from robotctl.perception.images import grow
from robotctl.perception.sketch import BLURS, Sketch
from robotctl.perception.topview import PLANE_Z_M, TopView

POINTS = 500
INDEPENDENCE = 0.2
"""What a residual is worth, since its neighbours say much the same."""
ITERATIONS = (4, 5)
STARTS, STARTS_APART_RAD = 3, 0.12
HIDDEN_COST = 0.45
USUAL_HEIGHT_M = 0.025
# Heights depart from the usual by small bumps, by broad ones, by a tilt, and all together.
BUMP_M, SWELL_M, TILT, LEVEL_M = 0.005, 0.008, 0.35, 0.008
NEW_ANGLE_RAD = 0.07
MET_M, MET_RAD = 0.001, 0.03
SETTLED_GAIN = 0.3
"""A step that lowers the cost by less than this is the last."""
_DAMPING = np.diag([1e4, 1e4, 0])


@dataclass(frozen=True)
class Placing:
    """A slide and a turn on the table: a point x goes to x·e^(i·turn) + shift."""

    turn_rad: float = 0.0
    shift: complex = 0j

    def __call__(self, points_table: Array) -> Array:
        return points_table * np.exp(1j * self.turn_rad) + self.shift

    def after(self, first: Placing) -> Placing:
        return Placing(self.turn_rad + first.turn_rad, first.shift * cmath.exp(1j * self.turn_rad) + self.shift)

    def inverse(self) -> Placing:
        return Placing(-self.turn_rad, complex(-self.shift * np.exp(-1j * self.turn_rad)))


@dataclass(frozen=True)
class Heights:
    """What is known of the heights at some points of a view."""

    points_plane: Array
    heights_m: Array
    sigmas_m: Array


@dataclass(frozen=True)
class Alignment:
    placing: Placing
    """Since the keyframe."""
    cost: float
    misfit: float
    """The share of what is in view that does not match."""
    weights: Array
    covariance: Array


class Keyframe:
    """Heights are a usual shape plus a weighted sum of basis functions, with a Gaussian belief about the weights."""

    def __init__(self, top: TopView, sketch: Sketch, placing: Placing, known: Heights | None = None) -> None:
        self.sketch, self.placing, self._top = sketch, placing, top
        steepness = sum((slopes**2).sum(-1) * blur**2 for slopes, blur in zip(sketch.slopes, BLURS, strict=True))
        telling = (steepness * sketch.cell_m**2 > 0.1) & sketch.clear & (grow(sketch.own, 3) > 0)
        cells = np.flatnonzero(telling if telling.any() else sketch.mask)
        self._worth = INDEPENDENCE * max(1, len(cells) / POINTS)
        cells = thin_out(cells, min(len(cells), POINTS))
        self._points, self._inside = sketch.cells.ravel()[cells], sketch.own.ravel()[cells] > 0
        self._from_eye = (self._points - top.eye).astype(np.complex64)
        self._values = [values.reshape(-1, 4)[cells, :2].T.copy() for values in sketch.values]

        stride = max(4, int(np.sqrt(cv2.countNonZero(sketch.mask) / 40)))
        self._spacing_m = stride * sketch.cell_m
        self._nodes = sketch.cells[::stride, ::stride][grow(sketch.mask, 2)[::stride, ::stride] > 0]
        # A point can be no higher than its distance from the outline's near edge allows.
        rises = np.arange(0.002, USUAL_HEIGHT_M, 0.003)[:, None] * top.lean_of(np.array(sketch.centre))
        room = np.logical_and.accumulate(sketch.sample(grow(sketch.mask, 1), sketch.cells.ravel() - rises) > 127).sum(0)
        self._usual_m = cv2.GaussianBlur(
            0.004 + 0.0025 * room.reshape(sketch.mask.shape).astype(np.float32), (0, 0), 1.5
        )
        # One camera cannot tell the common level, so every later keyframe takes it from the one before.
        self._level_m = LEVEL_M if known is None else 0.1
        self._base_m, self._basis = self._expand(self._points)
        self._weights, self._precision = np.zeros(len(self._basis)), np.eye(len(self._basis))
        if known is not None:
            self._adopt(known)
        self._angles_rad = [0.0]
        self._pivot = complex(top.locate(np.array(sketch.centre), self.heights_m(np.array([sketch.centre]))[0]))
        self._coarse = self._expand(sketch.cells[::2, ::2].ravel())
        self._shape_surface()

    def heights_m(self, points_plane: Array) -> Array:
        base_m, basis = self._expand(points_plane)
        return base_m + self._weights @ basis

    @property
    def lessons(self) -> int:
        """How many views its heights come from."""
        return len(self._angles_rad)

    @property
    def unevenness_m(self) -> float:
        """How far the highest parts stand above most of the object. Small for a flat top."""
        return self.height_quantile_m(0.95) - self.height_quantile_m(0.4)

    def height_quantile_m(self, share: float) -> float:
        """The height below which a share of the object's cells lie."""
        return float(np.interp(share * (len(self._sorted_m) - 1), np.arange(len(self._sorted_m)), self._sorted_m))

    def align(self, sketch: Sketch, starts: list[Placing], turn_rad: float, turn_sigma_rad: float) -> Alignment:
        """The best placing near any of `starts`, given a belief about the turn. All are since this keyframe."""
        turns_rad, shifts = np.array([start.turn_rad for start in starts]), np.array([start.shift for start in starts])
        poses = np.column_stack([as_xy(self._pivot * (np.exp(1j * turns_rad) - 1) + shifts), turns_rad])

        def surprise(poses: Array) -> Array:
            return ((poses[:, 2] - turn_rad) / turn_sigma_rad) ** 2

        few = slice(None, None, 3)
        places = self._carry(poses, self._heights_with(self._weights)[few], few)[0]
        chosen: list[int] = []
        for index in np.argsort(0.75 * self._costs(*self._compare(sketch, 0, places, few)[1:]) + surprise(poses)):
            if all(abs(turns_rad[other] - turns_rad[index]) > STARTS_APART_RAD for other in chosen):
                chosen.append(index)
            if len(chosen) == STARTS:
                break
        poses, weights = poses[chosen], np.tile(self._weights, (len(chosen), 1))
        for level, iterations in enumerate(ITERATIONS):
            for _ in range(iterations):
                apart = _apart(poses)
                poses, weights = poses[apart], weights[apart]
                hessian, gradient = self._linearise(sketch, level, poses, weights)
                hessian[:, 2, 2] += turn_sigma_rad**-2
                gradient[:, 2] += (poses[:, 2] - turn_rad) / turn_sigma_rad**2
                step = 1.2 * np.linalg.solve(hessian, gradient[..., None])[..., 0]
                poses, weights = poses - step[:, :3], weights - step[:, 3:]
                if (step * gradient).sum(1).max() < SETTLED_GAIN:
                    break
            if len(poses) == 1 and level == 0:
                continue
            places = self._carry(poses, self._heights_with(weights))[0]
            residuals, clear, softness = self._compare(sketch, level, places)
            change = weights - self._weights
            costs = self._costs(clear, softness) + (change @ self._precision * change).sum(1) + surprise(poses)
            # Starts that have met, or fallen far behind, go no further.
            order = np.argsort(costs)
            order = order[(np.abs(poses[order, 2] - poses[order[0], 2]) > 0.04) | (order == order[0])][:2]
            poses, weights, best = poses[order], weights[order], order[0]
        covariance, seen = np.linalg.inv(hessian[best]), residuals[best][clear[best]]
        turn = Placing(float(poses[0, 2]))
        return Alignment(
            Placing(turn.turn_rad, complex(self._pivot + as_complex(poses[0]) - turn(np.array(self._pivot)))),
            float(costs[best]),
            float((np.abs(seen) > 2).mean()) if len(seen) else 0.0,
            weights[0],
            covariance[3:, 3:],
        )

    def learn(self, alignment: Alignment) -> None:
        """Take in the heights that an alignment found, unless its view was one that is known already."""
        if np.abs(np.subtract(self._angles_rad, alignment.placing.turn_rad)).min() > NEW_ANGLE_RAD:
            self._angles_rad.append(alignment.placing.turn_rad)
            self._weights = alignment.weights
            self._shape_surface()
            self._precision = (self._precision + np.linalg.inv(alignment.covariance)) / 2

    def heights_after(self, alignment: Alignment) -> Heights:
        """The heights, where the aligned view shows them."""
        few = np.flatnonzero(self._inside)[::3]
        basis = self._basis[:, few].T
        heights_m = self._base_m[few] + basis @ alignment.weights
        places = self._top.appear(alignment.placing(self._top.locate(self._points[few], heights_m)), heights_m)
        return Heights(places, heights_m, np.sqrt(0.008**2 + 8 * (basis @ alignment.covariance * basis).sum(1)))

    def _shape_surface(self) -> None:
        cells, (base_m, basis) = self.sketch.cells, self._coarse
        coarse_m = (base_m + self._weights.astype(np.float32) @ basis).reshape(cells[::2, ::2].shape)
        self.surface_m = cv2.pyrUp(coarse_m, dstsize=cells.shape[::-1])
        """The height at each cell of the sketch."""
        self._sorted_m = np.sort(self.surface_m[self.sketch.mask > 0])

    def _expand(self, points_plane: Array) -> tuple[Array, Array]:
        """The usual height at points (P,), and the basis functions there, (K, P)."""

        def bumps(squares: Array, width: float, size_m: float) -> Array:
            # The floor keeps products of bumps clear of denormal numbers, which are slow.
            shapes = np.exp(np.maximum(squares * (-0.5 / (width * self._spacing_m) ** 2), -25))
            return shapes * (size_m / np.sqrt((shapes * shapes).sum(0) + 1e-3))

        arms, nodes = (as_xy(at - self.sketch.centre).T.astype(np.float32, "C") for at in (points_plane, self._nodes))
        squares = np.square(arms[0] - nodes[0, :, None]) + np.square(arms[1] - nodes[1, :, None])
        level = np.full_like(arms[:1], self._level_m)
        basis = np.concatenate([bumps(squares, 0.75, BUMP_M), bumps(squares[::4], 2, SWELL_M), TILT * arms, level])
        return self.sketch.sample(self._usual_m, points_plane[None])[0], basis

    def _adopt(self, known: Heights) -> None:
        if not len(known.heights_m):
            return
        base_m, basis = self._expand(known.points_plane)
        basis = basis.T
        variances = known.sigmas_m**2
        for _ in range(2):
            self._precision = np.eye(basis.shape[1]) + (basis.T / variances) @ basis
            self._weights = np.linalg.solve(self._precision, (basis.T / variances) @ (known.heights_m - base_m))
            # A point far below the surface is one that has gone behind another part.
            above_m = known.heights_m - base_m - basis @ self._weights
            variances = known.sigmas_m**2 + above_m**2 * np.where(above_m < 0, 5, 1)

    def _carry(self, poses: Array, heights_m: Array, which: slice = slice(None)) -> tuple[Array, Array, Array]:
        """Where the points appear at poses (S, 3), their arms from the pivot, and their shifts for a metre's rise."""
        top, turns = self._top, np.exp(1j * poses[:, 2:])
        eyes = turns * (top.eye - self._pivot)
        drifts = (eyes + (as_complex(poses)[:, None] + (self._pivot - top.eye))).astype(np.complex64)
        turned = turns.astype(np.complex64) * self._from_eye[which]
        scales = top.magnification(heights_m)
        shifts = drifts * scales
        arms = turned * (1 / scales) + eyes.astype(np.complex64)
        return turned + shifts + top.eye, arms, shifts * (1 / (top.eye_z_m - PLANE_Z_M))

    def _compare(self, sketch: Sketch, level: int, places: Array, which: slice = slice(None)) -> tuple[Array, ...]:
        """Residuals (S, 2, P) in sigmas, whether each is in view, and how soft the robust cost is there."""
        seen = sketch.sample(sketch.values[level], places).mT.copy()
        residuals = seen[:, :2] - self._values[level][:, which]
        return residuals, seen[:, 2:] > 0.9, 1 / np.sqrt(1 + residuals * residuals / 2)

    def _costs(self, clear: Array, softness: Array) -> Array:
        return self._worth * np.where(clear, 4 - 4 * softness, HIDDEN_COST).sum((1, 2), dtype=float)

    def _heights_with(self, weights: Array) -> Array:
        return self._base_m + weights.astype(np.float32) @ self._basis

    def _linearise(self, sketch: Sketch, level: int, poses: Array, weights: Array) -> tuple[Array, Array]:
        """The Gauss-Newton Hessians and gradients, over each start's pose and then its weights."""
        count, basis = len(poses), self._basis
        places, arms, rises = self._carry(poses, self._heights_with(weights))
        residuals, clear, softness = self._compare(sketch, level, places)
        root_trust = clear * softness * np.sqrt(softness * (self._worth * BLURS[-1] / BLURS[level]))
        slopes = sketch.sample(sketch.slopes[level], places).view(np.complex64).mT.copy()
        # The residuals' derivatives by x, y, the turn and the height, and then the residuals.
        terms = np.empty((count, 5, *residuals.shape[1:]), np.float32)
        terms[:, 0], terms[:, 1], terms[:, 4] = slopes.real, slopes.imag, residuals
        terms[:, 2], terms[:, 3] = (slopes * arms.conj()[:, None]).imag, (slopes * rises.conj()[:, None]).real
        terms *= root_trust[:, None]
        flat = terms.reshape(count, 5, -1)
        by_pose, by_height = flat[:, :3] @ flat.mT, terms * terms[:, 3:4]
        by_height = by_height[:, :, 0] + by_height[:, :, 1]
        by_weight, scaled = by_height @ basis.T, basis * np.sqrt(by_height[:, 3:4])
        hessian = np.empty((count, *[3 + len(basis)] * 2))
        hessian[:, :3, :3] = by_pose[..., :3] + _DAMPING
        hessian[:, :3, 3:], hessian[:, 3:, :3] = by_weight[:, :3], by_weight[:, :3].mT
        np.add(scaled @ scaled.mT, self._precision, out=hessian[:, 3:, 3:])
        prior = (weights - self._weights) @ self._precision
        return hessian, np.concatenate([by_pose[..., 4], by_weight[:, 4] + prior], 1)


def _apart(poses: Array) -> list[int]:
    """The poses that have not met an earlier one."""
    rows = poses.tolist()
    return [
        at
        for at, (x, y, turn) in enumerate(rows)
        if all(abs(turn - other[2]) > MET_RAD or math.dist((x, y), other[:2]) > MET_M for other in rows[:at])
    ]

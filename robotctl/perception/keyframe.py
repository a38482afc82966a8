"""One remembered view of an object, with a belief about the height of everything in it.

When an object turns on the table, how its parts shift towards the camera gives the turn, whatever
their heights, and how they shift sideways gives their heights. Aligning a keyframe with a later
view solves for both. Points are complex numbers, x + iy.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from robotctl.arrays import Array, as_complex
from robotctl.perception.colour import thin_out
from robotctl.perception.images import grow
from robotctl.perception.sketch import BLURS, Sketch
from robotctl.perception.topview import TopView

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


@dataclass(frozen=True)
class Placing:
    """A slide and a turn on the table: a point x goes to x·e^(i·turn) + shift."""

    turn_rad: float = 0.0
    shift: complex = 0j

    def __call__(self, points_table: Array) -> Array:
        return points_table * np.exp(1j * self.turn_rad) + self.shift

    def after(self, first: "Placing") -> "Placing":
        return Placing(self.turn_rad + first.turn_rad, complex(self(np.array(first.shift))))

    def inverse(self) -> "Placing":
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
        self._values = [values.reshape(-1, 3)[cells, :2] for values in sketch.values]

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
        self._weights, self._precision = np.zeros(self._basis.shape[1]), np.eye(self._basis.shape[1])
        if known is not None:
            self._adopt(known)
        self._angles_rad = [0.0]
        self._pivot = complex(top.locate(np.array(sketch.centre), self.heights_m(np.array([sketch.centre]))[0]))
        self._surface_m: Array | None = None

    def heights_m(self, points_plane: Array) -> Array:
        base_m, basis = self._expand(points_plane)
        return base_m + basis @ self._weights

    @property
    def surface_m(self) -> Array:
        """The height at each cell of the sketch."""
        if self._surface_m is None:
            cells = self.sketch.cells[::2, ::2]
            coarse = self.heights_m(cells.ravel()).reshape(cells.shape).astype(np.float32)
            self._surface_m = cv2.pyrUp(coarse, dstsize=self.sketch.cells.shape[::-1])
        return self._surface_m

    @property
    def unevenness_m(self) -> float:
        """How far the highest parts stand above most of the object. Small for a flat top."""
        return float(np.subtract(*np.percentile(self.surface_m[self.sketch.mask > 0], (95, 40))))

    def align(self, sketch: Sketch, starts: list[Placing], turn_rad: float, turn_sigma_rad: float) -> Alignment:
        """The best placing near any of `starts`, given a belief about the turn. All are since this keyframe."""
        pivots = np.array([start(np.array(self._pivot)) for start in starts]) - self._pivot
        poses = np.c_[pivots.real, pivots.imag, [start.turn_rad for start in starts]]

        def surprise(poses: Array) -> Array:
            return ((poses[:, 2] - turn_rad) / turn_sigma_rad) ** 2

        few = slice(None, None, 3)
        places = self._carry(poses, (self._base_m + self._basis @ self._weights)[few], few)[0]
        chosen: list[int] = []
        for index in np.argsort(0.75 * self._compare(sketch, 0, places, few)[2] + surprise(poses)):
            if len(chosen) < STARTS and (np.abs(poses[chosen, 2] - poses[index, 2]) > STARTS_APART_RAD).all():
                chosen.append(index)
        poses, weights = poses[chosen], np.tile(self._weights, (len(chosen), 1))
        for level, iterations in enumerate(ITERATIONS):
            for _ in range(iterations):
                hessian, gradient = self._linearise(sketch, level, poses, weights)
                hessian[:, 2, 2] += turn_sigma_rad**-2
                gradient[:, 2] += (poses[:, 2] - turn_rad) / turn_sigma_rad**2
                step = 1.2 * np.linalg.solve(hessian, gradient[..., None])[..., 0]
                poses, weights = poses - step[:, :3], weights - step[:, 3:]
            places = self._carry(poses, self._base_m + weights @ self._basis.T)[0]
            residuals, trust, costs = self._compare(sketch, level, places)
            change = weights - self._weights
            costs += (change @ self._precision * change).sum(1) + surprise(poses)
            # Starts that have met, or fallen far behind, go no further.
            order = np.argsort(costs)
            order = order[(np.abs(poses[order, 2] - poses[order[0], 2]) > 0.04) | (order == order[0])][:2]
            poses, weights, best = poses[order], weights[order], order[0]
        covariance, seen = np.linalg.inv(hessian[best]), trust[best, :, 0] > 0
        turn = Placing(float(poses[0, 2]))
        return Alignment(
            Placing(turn.turn_rad, complex(self._pivot + as_complex(poses[0]) - turn(np.array(self._pivot)))),
            float(costs[best]),
            float((np.abs(residuals[best, seen]) > 2).mean()) if seen.any() else 0.0,
            weights[0],
            covariance[3:, 3:],
        )

    def learn(self, alignment: Alignment) -> None:
        """Take in the heights that an alignment found, unless its view was one that is known already."""
        if np.abs(np.subtract(self._angles_rad, alignment.placing.turn_rad)).min() > NEW_ANGLE_RAD:
            self._angles_rad.append(alignment.placing.turn_rad)
            self._weights, self._surface_m = alignment.weights, None
            self._precision = (self._precision + np.linalg.inv(alignment.covariance)) / 2

    def heights_after(self, alignment: Alignment) -> Heights:
        """The heights, where the aligned view shows them."""
        few = np.flatnonzero(self._inside)[::3]
        basis = self._basis[few]
        heights_m = self._base_m[few] + basis @ alignment.weights
        places = self._top.appear(alignment.placing(self._top.locate(self._points[few], heights_m)), heights_m)
        return Heights(places, heights_m, np.sqrt(0.008**2 + 8 * (basis @ alignment.covariance * basis).sum(1)))

    def _expand(self, points_plane: Array) -> tuple[Array, Array]:
        """The usual height at points (P,), and the basis functions there, (P, K)."""

        def bumps(squares: Array, width: float, size_m: float) -> Array:
            shapes = np.exp(squares * np.float32(-0.5 / (width * self._spacing_m) ** 2))
            return shapes * (size_m / np.sqrt((shapes * shapes).sum(1, keepdims=True) + 1e-3))

        offsets, arms = (points_plane[:, None] - self._nodes).astype(np.complex64), points_plane - self.sketch.centre
        squares = offsets.real**2 + offsets.imag**2
        columns = [bumps(squares, 0.75, BUMP_M), bumps(squares[:, ::4], 2, SWELL_M), TILT * arms.real, TILT * arms.imag]
        basis = np.column_stack([*columns, np.full(len(arms), self._level_m)])
        return self.sketch.sample(self._usual_m, points_plane[None])[0], basis

    def _adopt(self, known: Heights) -> None:
        if not len(known.heights_m):
            return
        base_m, basis = self._expand(known.points_plane)
        variances = known.sigmas_m**2
        for _ in range(2):
            self._precision = np.eye(basis.shape[1]) + (basis.T / variances) @ basis
            self._weights = np.linalg.solve(self._precision, (basis.T / variances) @ (known.heights_m - base_m))
            # A point far below the surface is one that has gone behind another part.
            above_m = known.heights_m - base_m - basis @ self._weights
            variances = known.sigmas_m**2 + above_m**2 * np.where(above_m < 0, 5, 1)

    def _carry(self, poses: Array, heights_m: Array, which: slice = slice(None)) -> tuple[Array, Array]:
        """Where the points appear at poses (S, 3), and their arms from the pivot."""
        arms = (self._top.locate(self._points[which], heights_m) - self._pivot) * np.exp(1j * poses[:, 2:])
        return self._top.appear(arms + self._pivot + as_complex(poses)[:, None], heights_m), arms

    def _compare(
        self, sketch: Sketch, level: int, places: Array, which: slice = slice(None)
    ) -> tuple[Array, Array, Array]:
        """Residuals (S, P, 2) in sigmas, how much to trust each, and the robust costs (S,)."""
        seen = sketch.sample(sketch.values[level], places)
        residuals, clear = seen[..., :2] - self._values[level][which], seen[..., 2:] > 0.9
        softness = 1 / np.sqrt(1 + residuals * residuals / 2)
        costs = self._worth * np.where(clear, 4 - 4 * softness, HIDDEN_COST).sum((1, 2), dtype=float)
        return residuals, clear * softness * softness * softness, costs

    def _linearise(self, sketch: Sketch, level: int, poses: Array, weights: Array) -> tuple[Array, Array]:
        """The Gauss-Newton Hessians and gradients, over each start's pose and then its weights."""
        count, basis = len(poses), self._basis
        places, arms = self._carry(poses, self._base_m + weights @ basis.T)
        residuals, trust, _ = self._compare(sketch, level, places)
        slopes = sketch.sample(sketch.slopes[level], places).view(np.complex64)
        rises = self._top.lean_of(places) - np.exp(1j * poses[:, 2:]) * self._top.lean_of(self._points)
        along = [(slopes.conj() * way[..., None]).real for way in (1j * arms, rises)]
        jacobian = np.stack([slopes.real, slopes.imag, *along], 1)
        weighted = jacobian * (trust * (self._worth * BLURS[-1] / BLURS[level]))[:, None]
        by_height, pulls = (_add_channels(weighted * factor[:, None]) for factor in (along[1], residuals))
        hessian = np.empty((count, *[3 + basis.shape[1]] * 2))
        hessian[:, :3, :3] = weighted[:, :3].reshape(count, 3, -1) @ jacobian[:, :3].reshape(count, 3, -1).mT
        hessian[:, :3, :3] += np.diag([1e4, 1e4, 0])
        hessian[:, :3, 3:] = by_height[:, :3] @ basis
        hessian[:, 3:, :3] = hessian[:, :3, 3:].mT
        hessian[:, 3:, 3:] = (basis.T * by_height[:, 3:]) @ basis + self._precision
        prior = (weights - self._weights) @ self._precision
        return hessian, np.hstack([pulls[:, :3].sum(2), pulls[:, 3] @ basis + prior])


def _add_channels(values: Array) -> Array:
    return values[..., 0] + values[..., 1]

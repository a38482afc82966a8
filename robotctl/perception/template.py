"""An object's look, remembered as an upright prism so that it can be found again after it turns.

From an oblique camera an outline is the footprint smeared away from the camera by the object's
height. The smear does not turn with the object, so a flat template stops matching. Here the
footprint and the height are kept apart. Points of the plane are complex numbers, x + iy.
"""

import cv2
import numpy as np

from robotctl.arrays import Array, as_complex, as_xy
from robotctl.perception.colour import thin_out
from robotctl.perception.topview import TopView, View, sample_cells

OUTLINE_POINTS = 48
COLOUR_POINTS = 80
FOOT, HEAD, LID = slice(OUTLINE_POINTS), slice(OUTLINE_POINTS, 2 * OUTLINE_POINTS), slice(2 * OUTLINE_POINTS, None)
USUAL_HEIGHT_M = 0.022
LOW_TOP_M = 0.018
"""Thin limbs make an outline look lower than the object is, so a top is taken to be at least this high."""
HEIGHTS_M = np.arange(0.002, 0.031, 0.004)


class Template:
    """Poses (..., 4) are a shift in x and y and a turn about `pivot`, since it was taken, and a height."""

    def __init__(self, top: TopView, view: View, mask: Array, height_m: float | None = None) -> None:
        self._top = top
        cells = cv2.findNonZero(mask).reshape(-1, 2)
        middle_plane = top.to_plane(cells.mean(0))
        self.lean = top.lean(middle_plane)
        self.pivot = complex(*middle_plane)
        self.radius_m = max(float(np.sqrt(cells.var(0).sum())), 1.0) * top.cell_m
        self.hidden_share = float(view.hidden[cells[:, 1], cells[:, 0]].mean()) / 255
        self.distance = top.signed_distance(mask)

        # The ground under the object is where it could stand to its full height inside the outline.
        seen = as_complex(top.to_plane(cells))
        ground = top.locate(seen, 0.0)
        fits = top.sample(self.distance, as_xy(top.appear(ground, HEIGHTS_M[:, None]))) < 0.3 * top.cell_m
        fits = np.logical_and.accumulate(fits)
        self.height_m = USUAL_HEIGHT_M if height_m is None else height_m
        roomy = max(1, int((fits.mean(1) > 0.35).sum()))
        level = min(int(np.abs(HEIGHTS_M - self.height_m).argmin()), roomy - 1)
        self._level_m = float(HEIGHTS_M[level])
        standing = fits[level] if fits[level].any() else np.ones(len(cells), bool)
        footprint = np.zeros_like(mask)
        footprint[cells[standing, 1], cells[standing, 0]] = 255
        contours = cv2.findContours(footprint, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]
        self._contours = [top.locate(as_complex(top.to_plane(ring[:, 0])), 0.0) for ring in contours]

        outline = thin_out(np.concatenate(self._contours), OUTLINE_POINTS)
        ends_m = np.array([[0.0], [self._level_m]])
        foot, head = top.sample(self.distance, as_xy(top.appear(outline, ends_m)))
        self.outline_offset_m = np.maximum(foot, head)
        # Where the top edge set the footprint's edge, a taller object must have a smaller footprint.
        retreat = np.clip(0.5 + (head - foot) / (1.2 * self._level_m), 0, 1) * complex(*self.lean)

        lid = top.appear(ground[standing], self._level_m)
        usable = top.sample(self.distance, as_xy(lid)) < -top.cell_m
        usable &= top.sample(view.hidden, as_xy(lid)) == 0
        lid = thin_out(lid[usable] if usable.any() else lid, COLOUR_POINTS)
        self.colours = top.sample(view.colour, as_xy(lid))
        shown = cells[view.hidden[cells[:, 1], cells[:, 0]] == 0] if self.hidden_share < 1 else cells
        self.palette = view.colour[*thin_out(shown, COLOUR_POINTS).T[::-1]]

        edge = np.array([outline - self.pivot, -retreat, np.ones(OUTLINE_POINTS)])
        self._middle = edge.mean(1)
        self.basis = np.zeros((7, 2 * OUTLINE_POINTS + COLOUR_POINTS), complex)
        """Columns for the footprint's edge at the foot, for that edge at the top, and for each of `colours`."""
        self.basis[:3, FOOT], self.basis[3:6, HEAD], self.basis[6] = top.magnification(0.0) * edge, edge, top.eye
        self.basis[0, LID], self.basis[3, LID], self.basis[5, LID] = lid - top.eye, top.eye - self.pivot, 1

    def carry(self, points_table: Array, poses: Array) -> Array:
        """Move points (M,) with the object, giving (..., M)."""
        shift = self.pivot + as_complex(poses)[..., None]
        return (points_table - self.pivot) * np.exp(1j * poses[..., 2:3]) + shift

    def turned(self, pose: Array, turns_rad: Array | float) -> Array:
        """The pose with other turns (...), and the middle of the footprint in the same place, (..., 4)."""
        arm = self._middle[0] + self._middle[1] * (pose[3] - self._level_m)
        shifts = arm * (np.exp(1j * pose[2]) - np.exp(1j * turns_rad))
        others = np.empty((*np.shape(turns_rad), 4))
        others[:] = pose
        others[..., :2] += as_xy(shifts)
        others[..., 2] = turns_rad
        return others

    def factors(self, poses: Array) -> Array:
        """For poses (N, 4), the (N, 7) that turn `basis` into the places where its points appear."""
        turn, drift = np.exp(1j * poses[:, 2]), as_complex(poses) + (self.pivot - self._top.eye)
        factors = np.ones((7, len(poses)), np.complex64)
        factors[0], factors[1], factors[2] = turn, turn * (poses[:, 3] - self._level_m), drift
        factors[3:6] = factors[:3] * self._top.magnification(poses[:, 3])
        return factors.T

    def excess_m(self, points_plane: Array, poses: Array) -> Array:
        """How far points (M,) lie outside the object at poses (N, 4), at least, (N, M)."""
        top, half_m, back = self._top, poses[:, 3] / 2, np.exp(-1j * poses[:, 2])
        pivot = self.pivot - top.eye
        shift = (pivot - (pivot + as_complex(poses)) * back) * top.magnification(half_m)
        shift += top.eye - complex(*top.origin_plane)
        cells = np.outer((back / top.cell_m).astype(np.complex64), (points_plane - top.eye).astype(np.complex64))
        cells += (shift / top.cell_m).astype(np.complex64)[:, None]
        # This compares outlines as if they were flat, so it allows for the smear that does not turn.
        allowed_m = np.abs(1 - back) * half_m * abs(complex(*self.lean)) + 0.001
        return np.maximum(sample_cells(self.distance, cells) - allowed_m.astype(np.float32)[:, None], 0)

    def point_at(self, point_plane: Array, pose: Array) -> Array:
        """Where a point of the top, as this template saw it, appears at a pose."""
        # A point can be no higher than its distance from the outline's near edge allows.
        heights_m = np.arange(0.002, max(pose[3], LOW_TOP_M), 0.001)
        below = point_plane - heights_m[:, None] * self.lean
        height_m = heights_m[max(np.logical_and.accumulate(self._top.sample(self.distance, below) < 0).sum() - 1, 0)]
        moved_table = self.carry(self._top.locate(as_complex(point_plane), height_m), pose)
        return as_xy(self._top.appear(moved_table, height_m))[0]

    def draw(self, pose: Array) -> Array:
        """The object's mask at a pose."""
        mask = np.zeros(self._top.shape, np.uint8)
        top, heights_m = self._top, np.arange(4)[:, None] * (self._level_m / 3)
        rings = [top.to_cells(as_xy(top.appear(self.carry(ring, pose), heights_m))) for ring in self._contours]
        for level in zip(*(ring.round().astype(np.int32) for ring in rings), strict=True):
            cv2.fillPoly(mask, level, (255,))
        return mask

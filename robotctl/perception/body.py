"""One object as the tracker remembers it, and the points that users have marked on it."""

import math
from dataclasses import dataclass, field, replace
from typing import Protocol

import cv2
import numpy as np

from robotctl.arrays import Array, norm
from robotctl.perception.colour import thin_out
from robotctl.perception.images import grow
from robotctl.perception.registration import Fit
from robotctl.perception.template import Template, as_complex, as_xy
from robotctl.perception.topview import TopView, View

HEIGHT_SIGMA_M = 0.006
LOW_TOP_M = 0.018
"""Thin limbs make an outline look lower than the object is, so a top is taken to be at least this high."""
MIN_MATCH = 0.5
MAX_NUDGE_M = 0.02
MAX_UPSET = 0.25
UNSEEN_SPIN = 0.2
"""How far a point may stray by an unseen spin, for each metre pushed and radius from the centre."""


class Body:
    def __init__(self, top: TopView, view: View, mask: Array) -> None:
        self._top = top
        self.template = Template(top, view, mask)
        self.pose = np.array([0, 0, 0, self.template.height_m])
        self.height_sigma_m = HEIGHT_SIGMA_M
        self.fit: Fit | None = None
        """The latest registration. None if the latest frame showed nothing new."""
        self.motion = np.zeros(3)
        """Between the last two frames: the shift of the earlier `centre_plane`, and the turn."""
        self.mismatch = 0.0
        """The share of the body's area in which its outline and its template disagree."""
        self.upset = 0.0
        """How much `mismatch` grew in the latest frame. An object that tumbles has much of it."""
        self.lost = False
        self.marks: list[Mark] = []
        self._set_mask(mask, view)

    def reshape(self, mask: Array, drawn: Array, view: View) -> None:
        """Take on the outline in view, given the one that the template led us to expect."""
        self._set_mask(mask, view)
        disagreeing = cv2.countNonZero((mask & ~grow(drawn, 1)) | (drawn & ~grow(mask, 1)))
        mismatch = disagreeing / cv2.countNonZero(mask)
        self.mismatch, self.upset = mismatch, max(mismatch - self.mismatch, 0.0)
        for mark in self.marks:
            if self.upset > MAX_UPSET:
                mark.doubt_m = math.hypot(mark.doubt_m, 2 * self.template.radius_m)
            # Wherever a point of the object is, it appears inside the object's outline.
            mark.nudge_plane = np.zeros(2)
            if self._top.sample(self.distance, mark.point_plane) > 0:
                offsets = self._top.cells_plane[mask > 0] - mark.point_plane
                mark.nudge_plane = offsets[norm(offsets).argmin()]
                self.lost |= bool(norm(mark.nudge_plane) > MAX_NUDGE_M)

    def _set_mask(self, mask: Array, view: View) -> None:
        """`mask` is all of the object, hidden parts included."""
        moments = cv2.moments(mask, binaryImage=True)
        area = moments["m00"]
        self.mask = mask
        self.centre_plane = self._top.to_plane(np.array([moments["m10"], moments["m01"]]) / area)
        spread = [[moments["mu20"], moments["mu11"]], [moments["mu11"], moments["mu02"]]]
        self.spread_m2 = np.array(spread) / area * self._top.cell_m**2
        self.hidden_share = cv2.countNonZero(mask & view.hidden) / area
        self._distance: Array | None = None

    @property
    def distance(self) -> Array:
        """Signed metres to the outline, over the top view."""
        if self._distance is None:
            self._distance = self._top.signed_distance(self.mask)
        return self._distance

    def edge_plane(self, count: int) -> Array:
        """Points (count, 2) spread along the outline."""
        contours = cv2.findContours(self.mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]
        return self._top.to_plane(thin_out(np.vstack(contours)[:, 0], count))

    def poses_after(self, motions: Array) -> Array:
        """The poses (..., 4) that motions (..., 3) would lead to."""
        centre = as_complex(self.centre_plane)
        arm = self.template.pivot + as_complex(self.pose) - centre
        shift = centre + as_complex(motions) + arm * np.exp(1j * motions[..., 2]) - self.template.pivot
        turn = self.pose[2] + motions[..., 2]
        return np.stack([shift.real, shift.imag, turn, np.full_like(turn, self.pose[3])], -1)

    def accept(self, fit: Fit) -> None:
        if fit.match < MIN_MATCH:  # A failed match says nothing about the height.
            fit = replace(fit, pose=np.append(fit.pose[:3], self.pose[3]), height_sigma_m=self.height_sigma_m)
        turn = fit.pose[2] - self.pose[2]
        shift = as_complex(fit.pose - self.poses_after(np.array([0, 0, turn])))
        # A new idea of the height moves the pivot's image, though not the object.
        lift = 0.5 * (fit.pose[3] - self.pose[3]) * complex(*self.template.lean) * (1 - np.exp(1j * self.pose[2]))
        shift += lift
        self.motion = np.array([shift.real, shift.imag, turn])
        self.fit, self.pose, self.height_sigma_m = fit, fit.pose, fit.height_sigma_m
        self.lost = fit.match < MIN_MATCH
        for mark in [] if fit.turn_seen else self.marks:
            share = min(abs(complex(*mark.seen_plane) - self.template.pivot) / self.template.radius_m, 1.5)
            mark.doubt_m = math.hypot(mark.doubt_m, UNSEEN_SPIN * share * abs(shift))

    def renew(self, view: View) -> None:
        """Take a new template, because the object has tumbled or more of it has come into view."""
        for mark in self.marks:
            mark.seen_plane, mark.nudge_plane = mark.point_plane, np.zeros(2)
        self.mismatch = 0.0
        self.template = Template(self._top, view, self.mask, float(self.pose[3]))
        self.pose = np.array([0, 0, 0, self.pose[3]])
        self.height_sigma_m = HEIGHT_SIGMA_M

    def spot(self, point_plane: Array) -> "Mark":
        """A point of the object, which must not have moved since its template was taken."""
        # A point can be no higher than its distance from the outline's near edge allows.
        heights_m = np.arange(0.002, 0.1, 0.001)
        below = point_plane - heights_m[:, None] * self._top.lean(point_plane)
        inside = np.logical_and.accumulate(self._top.sample(self.distance, below) < 0)
        return Mark(self, point_plane, float(heights_m[max(inside.sum() - 1, 0)]))


class Spot(Protocol):
    """A point on a body, as predictors need it."""

    @property
    def body(self) -> Body: ...

    @property
    def point_plane(self) -> Array: ...

    @property
    def height_m(self) -> float: ...


@dataclass(eq=False)
class Mark:
    """A point fixed to an object."""

    body: Body
    seen_plane: Array
    """Where it appeared when the body's template was taken."""
    ceiling_m: float
    nudge_plane: Array = field(default_factory=lambda: np.zeros(2))
    doubt_m: float = 0.0
    """How far off the point may be, through motion that outlines cannot show: tumbling, or a plain disc's spin."""

    @property
    def height_m(self) -> float:
        return self._height_m(self.body.pose)

    @property
    def point_plane(self) -> Array:
        return self.point_at(self.body.pose) + self.nudge_plane

    def point_at(self, pose: Array) -> Array:
        """Where it would appear with the body at a pose."""
        template, height_m = self.body.template, self._height_m(pose)
        moved_table = template.carry(template.locate(as_complex(self.seen_plane), height_m), pose)
        return as_xy(template.appear(moved_table, height_m))[0]

    def _height_m(self, pose: Array) -> float:
        return min(max(float(pose[3]), LOW_TOP_M), self.ceiling_m)

"""One object as the tracker remembers it, and the points that users have marked on it."""

from dataclasses import dataclass
from typing import Protocol

import cv2
import numpy as np

from robotctl.arrays import Array
from robotctl.perception.registration import Fit
from robotctl.perception.template import Template, as_complex, as_xy
from robotctl.perception.topview import TopView, View

HEIGHT_SIGMA_M = 0.006
LOW_TOP_M = 0.018
"""Thin limbs make an outline look lower than the object is, so a top is taken to be at least this high."""
MIN_MATCH = 0.5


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
        self.lost = False
        self.marks: list[Mark] = []
        self.set_mask(mask, view)

    def set_mask(self, mask: Array, view: View) -> None:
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

    def poses_after(self, motions: Array) -> Array:
        """The poses (..., 4) that motions (..., 3) would lead to."""
        centre = as_complex(self.centre_plane)
        arm = self.template.pivot + as_complex(self.pose) - centre
        shift = centre + as_complex(motions) + arm * np.exp(1j * motions[..., 2]) - self.template.pivot
        turn = self.pose[2] + motions[..., 2]
        return np.stack([shift.real, shift.imag, turn, np.full_like(turn, self.pose[3])], -1)

    def accept(self, fit: Fit) -> None:
        turn = fit.pose[2] - self.pose[2]
        shift = as_complex(fit.pose - self.poses_after(np.array([0, 0, turn])))
        # A new idea of the height moves the pivot's image, though not the object.
        lift = 0.5 * (fit.pose[3] - self.pose[3]) * complex(*self.template.lean) * (1 - np.exp(1j * self.pose[2]))
        shift += lift
        self.motion = np.array([shift.real, shift.imag, turn])
        self.fit, self.pose, self.height_sigma_m = fit, fit.pose, fit.height_sigma_m
        self.lost = fit.match < MIN_MATCH

    def renew(self, view: View) -> None:
        """Take a new template, because the object has tumbled or more of it has come into view."""
        for mark in self.marks:
            mark.seen_plane = mark.point_plane
        self.template = Template(self._top, view, self.mask, float(self.pose[3]))
        self.pose = np.array([0, 0, 0, self.pose[3]])
        self.height_sigma_m = HEIGHT_SIGMA_M

    def mark(self, point_plane: Array) -> "Mark":
        """Fix a point to the object, which must not have moved since its template was taken."""
        # A point can be no higher than its distance from the outline's near edge allows.
        heights_m = np.arange(0.002, 0.1, 0.001)
        below = point_plane - heights_m[:, None] * self._top.lean(point_plane)
        inside = np.logical_and.accumulate(self._top.sample(self.distance, below) < 0)
        self.marks.append(Mark(self, point_plane, float(heights_m[max(inside.sum() - 1, 0)])))
        return self.marks[-1]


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

    @property
    def height_m(self) -> float:
        return min(max(float(self.body.pose[3]), LOW_TOP_M), self.ceiling_m)

    @property
    def point_table(self) -> Array:
        template = self.body.template
        return as_xy(template.carry(template.locate(as_complex(self.seen_plane), self.height_m), self.body.pose))[0]

    @property
    def point_plane(self) -> Array:
        return as_xy(self.body.template.appear(as_complex(self.point_table), self.height_m))

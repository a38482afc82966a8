"""Finding a template in a view: a coarse search, then robust Gauss-Newton on outline and colour."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from robotctl.arrays import Array, as_xy, wrap
from robotctl.perception.images import grow
from robotctl.perception.template import Template
from robotctl.perception.topview import TopView, View

OUTLINE_SIGMA_M = 0.0012
CLAIM_SIGMA_M = 0.0015
COLOUR_SIGMA = 22.0
POSE_SIGMA = np.array([0.008, 0.008, 0.12])
"""How far a pose may be from what was expected, before the image has its say."""
MIN_TURN_EVIDENCE = 20.0
"""How much worse a fit must get when it is turned by 0.4 rad, for its turn to count as seen."""
RIVAL_COST = 15.0
STEPS = np.array([0.0007, 0.0007, 0.02, 0.002])
_STENCIL = np.vstack([np.zeros(4), np.diag(STEPS), -np.diag(STEPS)])


@dataclass(frozen=True)
class Fit:
    pose: Array
    cost: float
    misfit_m: float
    """The mean distance from the template's outline to the outline in view."""
    match: float
    """The share of the template's colours, among those in view, that were found, and not on bare table."""
    height_sigma_m: float
    turn_seen: bool
    """False where turning changes nothing in the image, as for a plain disc."""


class Registration:
    """One view, prepared for matching."""

    def __init__(self, top: TopView, view: View) -> None:
        self._top = top
        # What the arm hides may be object, so it counts as inside.
        distance = top.signed_distance(view.visible | view.hidden)
        clear = (grow(view.hidden, 1) == 0).astype(np.float32)
        self._shape = cv2.merge([distance, clear])
        self._colour = cv2.merge([view.colour, clear])
        self._occupied = view.visible | view.hidden

    def fit(self, template: Template, claimed: Array, starts: Array, expected: Array, height_sigma_m: float) -> Fit:
        """The best pose near any of `starts` (S, 4), given a belief about the pose and the height.

        `claimed` are complex points in view that seem to belong to the object, and that it should cover.
        """
        sigma = np.append(POSE_SIGMA, height_sigma_m)

        def total(poses: Array, cost: Array) -> Array:
            return cost.sum(-1) + np.log1p(((poses - expected) / sigma) ** 2).sum(-1)

        poses = starts[np.argsort(total(starts, self._residuals(template, claimed, starts, 2.5)[2]))[:3]]
        for blur in (2.5, 1.5, 1.0, 1.0, 1.0):
            residual, weight, _ = self._residuals(template, claimed, poses[:, None] + _STENCIL, blur)
            jacobian = (residual[:, 1:5] - residual[:, 5:]) / 2
            weighted = jacobian * weight[:, :1]
            evidence = weighted @ jacobian.transpose(0, 2, 1)
            surprise = (poses - expected) / sigma
            pull = (STEPS / sigma) / (1 + surprise**2)
            hessian = evidence + np.eye(4) * (pull * STEPS / sigma + 0.02)[:, None]
            gradient = weighted @ residual[:, 0, :, None] + (pull * surprise)[..., None]
            poses = poses - np.linalg.solve(hessian, gradient)[..., 0].clip(-8, 8) * STEPS
            poses[:, 3] = poses[:, 3].clip(0.002, 0.06)
        residual, weight, cost = self._residuals(template, claimed, poses, 1.0)
        costs = total(poses, cost)
        best = int(costs.argmin())

        edges = len(template.outline_offset_m)
        colours = slice(edges, edges + template.colours.size)
        gaps_m = np.abs(residual[best, :edges]) * OUTLINE_SIGMA_M
        counted = (weight[best, :edges] > 0) & (residual[best, :edges] > -3)
        colour_error = np.linalg.norm(residual[best, colours].reshape(-1, 3), axis=1)[weight[best, colours][::3] > 0]
        spread = np.sqrt(np.diag(np.linalg.inv(evidence[best] + 1e-4 * np.eye(4)))) * STEPS
        twisted = np.array([template.turned(poses[best], poses[best, 2] + turn) for turn in (-0.4, 0.4)])
        rise = self._residuals(template, claimed, twisted, 1.0)[2].sum(-1).mean() - cost[best].sum()
        turn_seen = bool(rise > MIN_TURN_EVIDENCE)
        if not turn_seen:  # What little evidence there is comes from noise and shading, which do not turn.
            poses[best] = template.turned(poses[best], expected[2])
        backed = self._top.sample(self._occupied, as_xy(template.colours_at(poses[best])))
        return Fit(
            poses[best],
            float(costs[best]),
            float(gaps_m[counted].mean()) if counted.any() else 0.0,
            min(float((colour_error < 3).mean()) if len(colour_error) else 1.0, float(backed.mean()) / 255),
            # Neighbouring residuals are far from independent, so the height is less sure than it looks.
            float(min(height_sigma_m, max(4 * spread[3], 0.001))),
            turn_seen,
        )

    def rival_turn_rad(self, template: Template, found: Fit) -> float:
        """How far from a pose there is another that fits about as well, as a symmetric object has. 0 if none."""
        starts = np.array([template.turned(found.pose, found.pose[2] + turn) for turn in np.arange(0.7, 5.6, 0.15)])
        rival = self.fit(template, np.empty(0), starts, found.pose, found.height_sigma_m)
        return abs(float(wrap(rival.pose[2] - found.pose[2]))) if rival.cost < 1.3 * found.cost + RIVAL_COST else 0.0

    def search(self, template: Template, centres_plane: Sequence[Array], last: Array, height_sigma_m: float) -> Fit:
        """The best pose at any turn, with the object centred near one of some places."""
        pivot = np.array([template.pivot.real, template.pivot.imag])
        turns = last[2] + np.linspace(-np.pi, np.pi, 36, endpoint=False)
        starts = np.array([(*(centre - pivot), turn, last[3]) for centre in centres_plane for turn in turns])
        return self.fit(template, np.empty(0), starts, last, height_sigma_m)

    def _residuals(self, template: Template, claimed: Array, poses: Array, blur: float) -> tuple[Array, Array, Array]:
        """For poses (..., 4): residuals in sigmas and their weights, (..., R), and robust costs."""
        foot, head = self._top.sample(self._shape, as_xy(template.outline_at(poses)))
        gap = (np.maximum(foot[..., 0], head[..., 0]) - template.outline_offset_m) / (OUTLINE_SIGMA_M * blur)
        # An edge over bare table is plainly wrong. An edge deep inside may only have a neighbour against it.
        outside, squared = gap > 0, gap * gap
        clear = np.where(foot[..., 0] > head[..., 0], foot[..., 1], head[..., 1]) > 0.5
        soft = np.sqrt(1 + squared)
        edge_weight = np.where(outside, 1 / soft, clear / (1 + squared / 2) ** 2)
        edge_cost = np.where(outside, 2 * soft - 2, np.where(clear, squared / (1 + squared / 2), 0.5))

        seen = self._top.sample(self._colour, as_xy(template.colours_at(poses)))
        error = (seen[..., :3] - template.colours) / (COLOUR_SIGMA * blur)
        damped, clear = 1 + np.einsum("...i,...i", error, error) / 3, seen[..., 3] > 0.9
        colour_weight = np.repeat(clear / damped**2, 3, -1)
        colour_cost = np.where(clear, 3 - 3 / damped, 0.5)

        # Without this, a template could explain a change by hiding behind the arm.
        excess = (template.excess_m(claimed, poses) if len(claimed) else gap[..., :0]) / (CLAIM_SIGMA_M * blur)
        return (
            np.concatenate([gap, error.reshape(*gap.shape[:-1], -1), excess], -1),
            np.concatenate([edge_weight, colour_weight, 1 / (1 + excess**2 / 2)], -1),
            np.concatenate([edge_cost, colour_cost, 2 * np.log1p(excess**2 / 2)], -1),
        )

"""Finding a template in a view: a coarse search, then robust Gauss-Newton on outline and colour."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from robotctl.arrays import Array, wrap
from robotctl.perception.images import grow
from robotctl.perception.template import COLOUR_POINTS, FOOT, HEAD, LID, OUTLINE_POINTS, Template
from robotctl.perception.topview import TopView, View, sample_cells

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
SETTLED_STEPS = 0.3
"""The search ends when the start that fits best moves by less than this."""
MARGIN_CELLS = 12
"""Around all the places where a search starts."""
_IDENTITY = np.eye(4)
_COLOURS_ONLY = np.array([1, 1, 1, 0], np.float32)
_COLOUR_SCALES = np.tile(_COLOURS_ONLY / COLOUR_SIGMA, COLOUR_POINTS)
_COLOUR_COLUMNS = slice(OUTLINE_POINTS, OUTLINE_POINTS + 4 * COLOUR_POINTS)
"""Of the residuals. The outline's come before them, and those of claimed points after."""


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
    """Finds templates in one view."""

    def __init__(self, top: TopView, view: View) -> None:
        self._top, self._view = top, view

    def fit(self, template: Template, claimed: Array, starts: Array, expected: Array, height_sigma_m: float) -> Fit:
        """The best pose near any of `starts` (S, 4), given a belief about the pose and the height.

        `claimed` are complex points in view that seem to belong to the object, and that it should cover.
        """
        match = _Match(self._top, self._view, template, claimed, starts)
        sigma = np.array([*POSE_SIGMA, height_sigma_m])

        def total(poses: Array, cost: Array) -> Array:
            return cost + np.log1p(((poses - expected) / sigma) ** 2).sum(-1)

        poses = starts[np.argsort(total(starts, match.costs(*match.residuals(starts, 2.5))))[:3]]
        for blur in (2.5, 1.5, 1.0, 1.0, 1.0):
            residuals, clear = match.residuals((poses + _STENCIL[:, None]).reshape(-1, 4), blur)
            weight = match.weights(residuals[: len(poses)], clear[: len(poses)])
            residuals = residuals.reshape(len(_STENCIL), len(poses), -1).swapaxes(0, 1)
            residuals[:, 1:5] -= residuals[:, 5:]  # Twice the Jacobian, beside the residuals themselves.
            products = (residuals[:, 1:5] * weight[:, None]) @ residuals[:, :5].mT
            evidence, surprise = products[..., 1:] / 4, (poses - expected) / sigma
            pull = (STEPS / sigma) / (1 + surprise**2)
            hessian = evidence + _IDENTITY * (pull * STEPS / sigma + 0.02)[:, None]
            steps = np.linalg.solve(hessian, (products[..., 0] / 2 + pull * surprise)[..., None])[..., 0]
            poses = poses - np.minimum(np.maximum(steps, -8), 8) * STEPS
            poses[:, 3] = np.minimum(np.maximum(poses[:, 3], 0.002), 0.06)
            if blur == 1 and np.abs(steps[weight.sum(1).argmax()]).max() < SETTLED_STEPS:
                break
        twisted = [template.turned(pose, pose[2] + np.array([0, -0.4, 0.4])) for pose in poses]
        residuals, clear = match.residuals(np.concatenate(twisted), 1.0)
        cost = match.costs(residuals, clear).reshape(-1, 3)
        costs = total(poses, cost[:, 0])
        best = int(costs.argmin())

        residual, clear = residuals[3 * best], clear[3 * best]
        gaps = residual[:OUTLINE_POINTS]
        gaps_m = np.abs(gaps[((gaps > 0) | clear[:OUTLINE_POINTS]) & (gaps > -3)]) * OUTLINE_SIGMA_M
        colour_error = np.sqrt(match.colour_squares(residual))[clear[OUTLINE_POINTS:]]
        spread = np.sqrt(np.diag(np.linalg.inv(evidence[best] + 1e-4 * _IDENTITY))) * STEPS
        turn_seen = bool(cost[best, 1:].mean() - cost[best, 0] > MIN_TURN_EVIDENCE)
        if not turn_seen:  # What little evidence there is comes from noise and shading, which do not turn.
            poses[best] = template.turned(poses[best], expected[2])
        return Fit(
            poses[best],
            float(costs[best]),
            float(gaps_m.mean()) if len(gaps_m) else 0.0,
            min(float((colour_error < 3).mean()) if len(colour_error) else 1.0, match.backed_share(poses[best])),
            # Neighbouring residuals are far from independent, so the height is less sure than it looks.
            float(min(height_sigma_m, max(4 * spread[3], 0.001))),
            turn_seen,
        )

    def rival_turn_rad(self, template: Template, found: Fit) -> float:
        """How far from a pose there is another that fits about as well, as a symmetric object has. 0 if none."""
        starts = template.turned(found.pose, found.pose[2] + np.arange(0.7, 5.6, 0.15))
        rival = self.fit(template, np.empty(0), starts, found.pose, found.height_sigma_m)
        return abs(float(wrap(rival.pose[2] - found.pose[2]))) if rival.cost < 1.3 * found.cost + RIVAL_COST else 0.0

    def search(self, template: Template, centres_plane: Sequence[Array], last: Array, height_sigma_m: float) -> Fit:
        """The best pose at any turn, with the object centred near one of some places."""
        pivot = np.array([template.pivot.real, template.pivot.imag])
        turns = last[2] + np.linspace(-np.pi, np.pi, 36, endpoint=False)
        starts = np.array([(*(centre - pivot), turn, last[3]) for centre in centres_plane for turn in turns])
        return self.fit(template, np.empty(0), starts, last, height_sigma_m)


class _Match:
    """How well a template fits the part of a view that lies around some poses."""

    def __init__(self, top: TopView, view: View, template: Template, claimed: Array, starts: Array) -> None:
        self._template, self._claimed = template, claimed
        basis = template.basis / top.cell_m
        basis[-1] -= complex(*top.origin_plane) / top.cell_m
        cells = template.factors(starts) @ basis[:, : HEAD.stop].astype(np.complex64)
        rows, columns = box = _span(cells.imag, top.shape[0]), _span(cells.real, top.shape[1])
        basis[-1] -= complex(columns.start, rows.start)
        self._basis = basis.astype(np.complex64)
        # What the arm hides may be object, so it counts as inside.
        self._occupied = view.visible[box] | view.hidden[box]
        distance, clear = top.signed_distance(self._occupied), (grow(view.hidden[box], 1) == 0).astype(np.float32)
        self._shape = cv2.merge([distance, clear] * 2)  # Four channels are sampled faster than two.
        self._colour = cv2.merge([view.colour[box], clear])
        self._colours = np.column_stack([template.colours, np.zeros(COLOUR_POINTS, np.float32)]).ravel()
        self._offsets_m = template.outline_offset_m

    def residuals(self, poses: Array, blur: float) -> tuple[Array, Array]:
        """For poses (N, 4): the residuals in sigmas, and whether each point of the outline and the lid is in view."""
        cells = self._template.factors(poses) @ self._basis
        edge = sample_cells(self._shape, cells[:, : HEAD.stop].copy())
        seen = sample_cells(self._colour, cells[:, LID].copy())
        foot, head = edge[:, FOOT], edge[:, HEAD]
        parts = [
            (np.maximum(foot[..., 0], head[..., 0]) - self._offsets_m) / (OUTLINE_SIGMA_M * blur),
            (seen.reshape(len(poses), -1) - self._colours) * (_COLOUR_SCALES / blur),
        ]
        if len(self._claimed):  # Without this, a template could explain a change by hiding behind the arm.
            parts.append(self._template.excess_m(self._claimed, poses) / (CLAIM_SIGMA_M * blur))
        clear = np.where(foot[..., 0] > head[..., 0], foot[..., 1], head[..., 1]) > 0.5
        return np.concatenate(parts, 1), np.concatenate([clear, seen[..., 3] > 0.9], 1)

    def costs(self, residuals: Array, clear: Array) -> Array:
        """An edge over bare table is plainly wrong. An edge deep inside may only have a neighbour against it."""
        outside, edge, damped, claim = self._squares(residuals)
        inside = np.where(clear[:, :OUTLINE_POINTS], edge / (1 + edge / 2), 0.5)
        colour = np.where(clear[:, OUTLINE_POINTS:], 3 - 3 / damped, 0.5)
        parts = [np.where(outside, 2 * np.sqrt(1 + edge) - 2, inside), colour, 2 * np.log1p(claim / 2)]
        return np.concatenate(parts, 1).sum(1)

    def weights(self, residuals: Array, clear: Array) -> Array:
        """Those with which least squares descends `costs`."""
        outside, edge, damped, claim = self._squares(residuals)
        outline = np.where(outside, 1 / np.sqrt(1 + edge), clear[:, :OUTLINE_POINTS] / (1 + edge / 2) ** 2)
        return np.concatenate([outline, (clear[:, OUTLINE_POINTS:] / damped**2).repeat(4, 1), 2 / (2 + claim)], 1)

    def colour_squares(self, residuals: Array) -> Array:
        squares = np.square(residuals[..., _COLOUR_COLUMNS]).reshape(-1, 4) @ _COLOURS_ONLY
        return squares.reshape(*residuals.shape[:-1], -1)

    def backed_share(self, pose: Array) -> float:
        """The share of the lid that is not over bare table."""
        return (
            float(sample_cells(self._occupied, self._template.factors(pose[None]) @ self._basis[:, LID]).mean()) / 255
        )

    def _squares(self, residuals: Array) -> tuple[Array, Array, Array, Array]:
        gaps, claims = residuals[:, :OUTLINE_POINTS], residuals[:, _COLOUR_COLUMNS.stop :]
        return gaps > 0, gaps * gaps, 1 + self.colour_squares(residuals) / 3, claims * claims


def _span(cells: Array, count: int) -> slice:
    first = min(max(int(cells.min()) - MARGIN_CELLS, 0), count - 1)
    return slice(first, max(int(cells.max()) + MARGIN_CELLS, first) + 1)

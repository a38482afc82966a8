"""Goals in pixels, checked against the scene before the arm moves."""

import cmath
import itertools
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal, Self

import numpy as np
from pydantic import PositiveInt

from robotctl.arrays import Array, as_complex, as_xy, norm
from robotctl.errors import GoalError, explain
from robotctl.files import publish
from robotctl.perception.body import Body
from robotctl.perception.mark import Mark, Spot
from robotctl.perception.relief import HEIGHTS_M
from robotctl.perception.scene import Scene
from robotctl.robot.rig import Settings

Pixel = tuple[float, float]
MAX_POINTS = 16
MAX_GOAL_BYTES = 65_536
GOAL_OVERHANG_M = 0.015
"""How far past the flat area a goal may be, since objects may lean over the rim."""
MAX_STRETCH_M = 0.04
CLICK_SIGMA_M = 0.003
TALLEST_M = 0.06
TURN_TOLERANCE_LEVER_M = 0.05
"""The tolerance on a turn is the tolerance on distance, over this."""


class _GoalFile(Settings):
    format_version: Literal[1] = 1
    moves: list[tuple[Pixel, Pixel]]
    keep: Sequence[Pixel] = ()
    image_size_px: tuple[PositiveInt, PositiveInt] | None = None


@dataclass(frozen=True)
class Goal:
    """Pixels are (u, v): column and row, from the top left."""

    moves: Sequence[tuple[Pixel, Pixel]]
    """For each point of an object, where it is and where it should appear. Two on one object set its turn."""
    keep: Sequence[Pixel] = ()
    """Points on objects that should stay where they are."""
    image_size_px: tuple[int, int] | None = None
    """The width and height of the picture that the pixels refer to, if it may be a scaled copy of the camera's."""

    def __post_init__(self) -> None:
        try:
            moves = np.array(self.moves, float).reshape(len(self.moves), 2, 2)
            keep = np.array(self.keep, float).reshape(len(self.keep), 2)
        except ValueError, TypeError:
            raise GoalError("Give moves as [((u, v), (u, v)), ...] and keep as [(u, v), ...].") from None
        if not (1 <= len(moves) <= MAX_POINTS and len(keep) <= MAX_POINTS):
            raise GoalError(f"Give from 1 to {MAX_POINTS} moves, and at most {MAX_POINTS} points to keep.")

    def for_image(self, width_px: int, height_px: int) -> Goal:
        """The same goal, in the pixels of a picture of this size."""
        if self.image_size_px in (None, (width_px, height_px)):
            return self
        scale = np.divide((width_px, height_px), self.image_size_px)
        if abs(scale[0] / scale[1] - 1) > 0.01:
            raise GoalError(f"The goal was drawn on a picture of another shape than {width_px}×{height_px}; redraw it.")
        moves, keep = ((np.reshape(pixels, (-1, 2)) + 0.5) * scale - 0.5 for pixels in (self.moves, self.keep))
        return Goal(moves.reshape(-1, 2, 2).tolist(), keep.tolist(), (width_px, height_px))

    def save(self, path: Path | str) -> None:
        publish(Path(path), _GoalFile(**asdict(self)).model_dump_json().encode())

    @classmethod
    def load(cls, path: Path | str) -> Self:
        path, remedy = Path(path), "give a goal that the console or `Goal.save` wrote"
        if not path.is_file() or path.stat().st_size > MAX_GOAL_BYTES:
            raise GoalError(f"{path} is missing or is not a goal; {remedy}.")
        try:
            saved = _GoalFile.model_validate_json(path.read_text(encoding="utf-8-sig"))
        except ValueError as error:
            raise GoalError(f"Cannot read goal {path}: {explain(error)}; {remedy}.") from None
        return cls(saved.moves, saved.keep, saved.image_size_px)


@dataclass(frozen=True, eq=False)
class Group:
    """The goals of one body."""

    body: Body
    marks: Sequence[Spot]
    goals_plane: Array

    @property
    def points_plane(self) -> Array:
        return np.array([mark.point_plane for mark in self.marks])

    def _fit(self) -> tuple[list[complex], complex, complex]:
        """The points, and the turn and then the shift that line them up best with their goals."""
        points, goals = [complex(*mark.point_plane) for mark in self.marks], as_complex(self.goals_plane).tolist()
        middle, goal_middle = sum(points) / len(points), sum(goals) / len(goals)
        pull = sum(
            (goal - goal_middle) * (point - middle).conjugate() for point, goal in zip(points, goals, strict=True)
        )
        turn = pull / abs(pull) if pull else 1 + 0j
        return points, turn, goal_middle - turn * middle

    def turn_left_rad(self) -> float:
        """The turn that best lines the points up with their goals. 0 for a single point."""
        return cmath.phase(self._fit()[1])

    def attainable_plane(self) -> Array:
        """The nearest that a rigid object can bring the points to their goals."""
        points, turn, shift = self._fit()
        return as_xy(np.array(points) * turn + shift)

    def goal_centre_plane(self) -> Array:
        """Where the body's centre will be when the points are in place."""
        _, turn, shift = self._fit()
        return as_xy(np.array(complex(*self.body.centre_plane) * turn + shift))

    def shortfall_m(self) -> float:
        """The largest error that more pushing could remove."""
        points, turn, shift = self._fit()
        distance_m = max(abs(point * turn + shift - point) for point in points)
        return max(distance_m, TURN_TOLERANCE_LEVER_M * abs(cmath.phase(turn)))


class Objective:
    """A goal whose pixels have been tied to tracked objects. Making one checks the goal."""

    def __init__(self, scene: Scene, goal: Goal) -> None:
        goal = goal.for_image(scene.calibration.camera.width_px, scene.calibration.camera.height_px)
        starts = [_find(scene, start) for start, _ in goal.moves]
        self.goals_plane = np.array([_reachable(scene, end) for _, end in goal.moves])
        self.kept = [_find(scene, pixel)[0] for pixel in goal.keep]
        if any(body in self.kept for body, _ in starts):
            raise GoalError("One object is marked both to move and to keep still; drop one of the marks.")
        self._kept_marks = [scene.mark(*_find(scene, pixel)) for pixel in goal.keep]
        self.aim_m = 0.0
        """The shortfall below which a group needs no more pushing. The loop sets it."""
        self.marks = [scene.mark(body, point_plane) for body, point_plane in starts]
        self._kept_plane = [mark.point_plane for mark in self._kept_marks]
        self.groups: list[Group] = []
        for body in dict.fromkeys(body for body, _ in starts):
            own = [index for index, mark in enumerate(self.marks) if mark.body is body]
            marks = [self.marks[index] for index in own]
            _keep_distances(scene, marks, self.goals_plane[own])
            self.groups.append(Group(body, marks, self.goals_plane[own]))

    def unplaced(self) -> list[Group]:
        """The groups that need more pushing."""
        return [group for group in self.groups if group.shortfall_m() >= self.aim_m]

    def kept_shift_m(self) -> float:
        """How far the points to keep have moved, at most."""
        shifts = zip(self._kept_marks, self._kept_plane, strict=True)
        return max((float(norm(mark.point_plane - start)) for mark, start in shifts), default=0.0)

    def errors_m(self) -> Array:
        """Each tracked point's distance from its goal."""
        return norm(np.array([mark.point_plane for mark in self.marks]) - self.goals_plane)


def _keep_distances(scene: Scene, marks: list[Mark], goals_plane: Array) -> None:
    """Points of a solid are as far apart at their goals as they are now, which says much about their heights."""
    goals_table = scene.top.locate(as_complex(goals_plane)[:, None], HEIGHTS_M)
    possible = (HEIGHTS_M >= 0) & (HEIGHTS_M <= TALLEST_M)
    for (one, one_goal), (other, other_goal) in itertools.permutations(zip(marks, goals_table, strict=True), 2):
        stretches_m = np.abs(np.abs(one.ray[:, None] - other.ray) - np.abs(one_goal[:, None] - other_goal))
        if stretches_m.diagonal()[possible].min() > MAX_STRETCH_M and stretches_m[possible][:, possible].min() > 0.01:
            raise GoalError("Those goals would stretch an object; keep its points as far apart as they are now.")
        one.partners.append((other, (1 + (stretches_m / CLICK_SIGMA_M) ** 2) ** -2))
    for mark in marks:
        mark.settle()


def _to_plane(scene: Scene, pixel: Pixel) -> Array:
    camera = scene.calibration.camera
    if not camera.contains(np.array(pixel, float)):
        raise GoalError(
            f"Pixel {_name(pixel)} is outside the image; give u from 0 to {camera.width_px - 1} "
            f"and v from 0 to {camera.height_px - 1}."
        )
    return scene.top.from_pixels(np.array(pixel, float))


def _find(scene: Scene, pixel: Pixel) -> tuple[Body, Array]:
    point_plane = _to_plane(scene, pixel)
    if not scene.top.covers(point_plane):
        raise GoalError(f"Pixel {_name(pixel)} is out of the arm's reach; pick an object in the workspace.")
    if scene.top.sample(scene.view.hidden, point_plane) > 127:
        raise GoalError(f"The arm hides pixel {_name(pixel)}; pick a point of the object that is in view.")
    if (body := scene.body_at(point_plane)) is None:
        raise GoalError(f"Pixel {_name(pixel)} is bare table; pick a point on an object (`robotctl look` lists them).")
    if scene.calibration.workspace.overhang(body.centre_plane) > scene.calibration.workspace.rim_reach_m:
        raise GoalError(f"The object at {_name(pixel)} is out of the arm's reach; move it into the workspace.")
    return body, point_plane


def _reachable(scene: Scene, pixel: Pixel) -> Array:
    point_plane = _to_plane(scene, pixel)
    # The goal is a ray, and an object may meet it anywhere from the table up.
    along_ray = point_plane - np.linspace(-0.01, TALLEST_M, 8)[:, None] * scene.top.lean(point_plane)
    workspace = scene.calibration.workspace
    if workspace.overhang(along_ray).min() > min(GOAL_OVERHANG_M, workspace.rim_reach_m):
        raise GoalError(f"Goal {_name(pixel)} is out of the arm's reach; pick a goal inside the workspace.")
    return point_plane


def _name(pixel: Pixel) -> str:
    return f"{pixel[0]:g},{pixel[1]:g}"

"""The checks that move the arm: whether it gets to the workspace's edges, and whether the camera sees that in time."""

import math

import cv2
import numpy as np

from robotctl.arrays import Array, norm
from robotctl.errors import ArmFault, CalibrationError, CameraError, CommandError, RigError
from robotctl.perception.calibrate import head_for
from robotctl.perception.calibration import Calibration
from robotctl.perception.images import differs
from robotctl.perception.sighting import find_point
from robotctl.perception.tooltip import find_tip
from robotctl.robot.messages import Observation, Outcome, Travel
from robotctl.robot.robot import Robot

MAX_MISS_M = 0.004
LINGER_S = 1.0
"""How long the camera is given to show whatever it had not shown when the arm came to rest."""
CHANGE, MIN_CHANGED_SHARE = 30.0, 0.0002
MAX_TOOL_ERROR_M = 0.01
NARROW = "Narrow workspace.x_m or y_m in the rig file, or run `robotctl doctor --bring-up`."


def edge_points(low: Array, high: Array) -> Array:
    """A rectangle's corners and the middles of its sides, (8, 2), in order around it.

    An arm's reach is a ring, so it may get to two corners and not to the side between them.
    """
    shares = [(0, 0), (0.5, 0), (1, 0), (1, 0.5), (1, 1), (0.5, 1), (0, 1), (0, 0.5)]
    return low + np.array(shares) * (high - low)


class Tour:
    def __init__(self, robot: Robot) -> None:
        self._robot, self._stops = robot, robot.stops
        self.moved = False
        self._landed: list[Observation] = []
        self._late_shares: list[float] = []

    def go(self) -> str:
        """Land at the corners, pass over the sides, and end lifted, or slide if the arm cannot lift.

        Gives up at the first place that it misses.
        """
        robot, rig, worst_m = self._robot, self._robot.rig, 0.0
        places = edge_points(*rig.workspace.reach).tolist()
        for number, (x_m, y_m) in enumerate(places):
            heights = (False, True) if number % 2 == 0 else (False,)
            for lower in heights if robot.capabilities.lift else (True,):
                seen, miss_m = self._visit(Travel(x_m, y_m, lower))
                worst_m = max(worst_m, miss_m)
                if lower:
                    self._landed.append(seen)
                if lower and len(self._landed) <= 2:
                    robot.clock.sleep(LINGER_S)
                    self._late_shares.append(_changed_share(seen.frame, robot.observe().frame))
        return f"The tip got to every corner and side, to within {1000 * worst_m:.1f} mm by the encoders."

    def check_freshness(self) -> str:
        """Time stamps cannot show a delay inside a camera. The arm's own motion does."""
        first, second = self._landed[:2]
        if _changed_share(first.frame, second.frame) < MIN_CHANGED_SHARE:
            raise CameraError(
                "The arm moved and the picture did not; check that camera.source is the one on the table."
            )
        if min(self._late_shares) > MIN_CHANGED_SHARE:
            raise CameraError(
                "The picture went on changing after the arm had stopped, so its frames are older than they seem. "
                "Raise camera.latency_s in the rig file until this passes, and keep out of the picture meanwhile."
            )
        return "It shows the arm at rest as soon as it is."

    def check_tool(self, calibration: Calibration) -> str:
        """A moved base or a changed tool leaves the table's picture as it was."""
        sides_m = calibration.tool.radius_m * np.array([(1, 0, 0), (0, 1, 0), (-1, 0, 0), (0, -1, 0)])
        gaps_m = [
            _gap_m(calibration, seen)
            for seen in self._landed
            if calibration.camera.contains(calibration.camera.project(seen.arm.tip_table + sides_m)).all()
        ]
        if not gaps_m:
            return "The tool was out of the picture at each corner."
        # At a corner or two the arm may stand in front of something of its own colour.
        if np.mean(np.array(gaps_m) > MAX_TOOL_ERROR_M) > 0.5:
            raise CalibrationError(
                "The tool is not where the calibration expects it. If it or the arm's base has shifted, run "
                "`robotctl doctor --bring-up`. Then run `robotctl calibrate`."
            )
        return "The tool is seen where it should be."

    def _visit(self, travel: Travel) -> tuple[Observation, float]:
        robot, xy_table = self._robot, np.array([travel.x_m, travel.y_m])
        place = f"x {1000 * travel.x_m:+.0f}, y {1000 * travel.y_m:+.0f} mm"
        try:
            head_for(robot, travel, self._stops)
            self.moved = True
            seen = robot.observe()
        except ArmFault as fault:
            raise ArmFault(f"On the way to {place}: {fault} If that is out of its reach: {NARROW}") from None
        if seen.outcome is Outcome.STOPPED:
            raise CommandError(f"The arm was stopped on its way to {place}; run `robotctl doctor` again.")
        if seen.outcome is not Outcome.DONE:
            raise RigError(
                f"The tool met resistance at {place}, or on its way. Clear the table. If it was clear, the table is "
                "higher than the record says; run `robotctl doctor --bring-up`."
            )
        height_m = robot.rig.push_height(xy_table) if travel.lower else robot.rig.tool.travel_height_m
        if (miss_m := math.dist(seen.arm.tip_table, (*xy_table, height_m))) > MAX_MISS_M:
            raise RigError(f"The tip ended {1000 * miss_m:.0f} mm from {place}. {NARROW}")
        return seen, miss_m


def _gap_m(calibration: Calibration, seen: Observation) -> float:
    """How far the tool's end is seen from where it should be, taking it for a rod or for a point, as fits best."""
    camera, tip_table = calibration.camera, seen.arm.tip_table
    arm = calibration.background.foreground(seen.frame, calibration.background.gain(seen.frame))
    arm = cv2.morphologyEx(arm, cv2.MORPH_OPEN, np.ones((2, 2), np.uint8))
    tip_px, centre_px = camera.project(tip_table + [(0, 0, 0), (0, 0, calibration.tool.radius_m)])
    down = (tip_px - centre_px) / norm(tip_px - centre_px)
    pairs = ((find_tip(arm), centre_px), (find_point(arm, down), tip_px))
    gap_px = min((math.dist(found, expected) for found, expected in pairs if found is not None), default=math.inf)
    return gap_px / camera.focal_px * math.dist(tip_table, camera.eye_table)


def _changed_share(frame: Array, other: Array) -> float:
    """The share of the picture that differs by more than noise, or than a change in the room's light."""
    levelled = cv2.convertScaleAbs(other, alpha=float(np.median((frame[::8, ::8] + 1.0) / (other[::8, ::8] + 1.0))))
    return float(np.mean(differs(cv2.blur(frame, (3, 3)), cv2.blur(levelled, (3, 3)), CHANGE) > 0))

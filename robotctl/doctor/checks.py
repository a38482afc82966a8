"""Checking that a rig is fit to run. Each check returns what it found, or raises with the cause and the remedy."""

import statistics
import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np

from robotctl.doctor.findings import NAMES, Check, Examination
from robotctl.doctor.guide import describe
from robotctl.doctor.tour import Tour, edge_points
from robotctl.errors import ArmFault, CalibrationError, CameraError, CommandError, LinkError, RobotctlError
from robotctl.files import prepare_output, publish
from robotctl.perception.calibrate import calibration_for
from robotctl.perception.calibration import Calibration
from robotctl.perception.images import encode_png
from robotctl.robot.rig import RigSource, load_rig
from robotctl.robot.robot import Robot, connect

SAMPLES = 9
MAX_AGE_S = 1.5
DARKEST, BRIGHTEST = 25, 235
"""Out of 255: the least for the picture's mean, and the most for its darkest hundredth, since a table may be white."""
MAX_ROUND_TRIP_S = 0.1
"""Half of the silence after which a server stops the arm."""
MAX_LOOK_S = 2.5
QUESTION = "The arm will go to the workspace's corners and edges, and land at each. Is the table empty, and all clear?"


def examine(
    robot: RigSource = "sim", *, confirm: Callable[[str], bool] = lambda question: False, picture: Path | None = None
) -> Examination:
    """Check a rig. The arm moves only if `confirm`, given the question, says so; a simulator in this process always.

    `picture` is a PNG file for the camera's view. A rig file that cannot be read raises.
    """
    if picture is not None:
        prepare_output(picture, ".png")
    checks = {name: Check(name, "skipped", "Fix the failure first.") for name in NAMES}

    def run(name: str, check: Callable[[], str]) -> bool:
        try:
            checks[name] = Check(name, "ok", check())
        except RobotctlError as error:
            checks[name] = Check(name, "failed", str(error))
        return checks[name].status == "ok"

    rig = None
    try:
        rig = load_rig(robot)
        arm = connect(rig, scene=None if rig.address else "empty")
    except RobotctlError as error:
        if rig is None and not isinstance(error, LinkError):
            raise
        name = "camera" if isinstance(error, CameraError) else "connection"
        return Examination(checks | {name: Check(name, "failed", str(error))}, moved=False)
    with arm:
        run("bring-up", lambda: _bring_up(arm))
        # Both run, whatever the first finds.
        if not all([run("connection", lambda: _connection(arm)), run("camera", lambda: _camera(arm, picture))]):
            return Examination(checks, moved=False)
        run("latency", lambda: _latency(arm))

        if arm.unready:
            checks |= {name: Check(name, "skipped", "This needs the bring-up.") for name in ("reach", "calibration")}
            return Examination(checks, moved=False)
        calibrations: list[Calibration] = []
        run("calibration", lambda: _calibration(arm, calibrations.append))
        if not ((arm.capabilities.simulated and rig.address is None) or confirm(QUESTION)):
            detail = "The arm may not move. Clear the table, and confirm at a terminal or give --yes."
            return Examination(checks | {"reach": Check("reach", "skipped", detail)}, moved=False)

        tour = Tour(arm)
        if run("reach", tour.go):
            run("camera", lambda: f"{checks['camera'].detail} {tour.check_freshness()}")
            if calibrations:
                run("calibration", lambda: f"{checks['calibration'].detail} {tour.check_tool(*calibrations)}")
        return Examination(checks, moved=tour.moved)


def _connection(robot: Robot) -> str:
    try:
        tip_table = robot.observe().arm.tip_table
    except CameraError:
        return f"The {robot.rig.driver} arm answers, and has no fault."
    except ArmFault as fault:
        raise ArmFault(f"{fault} To reset it, run `robotctl reset --robot {robot.rig.source}`.") from None
    return (
        f"The {robot.rig.driver} arm has no fault. Its tip is at {np.round(1000 * tip_table).astype(int).tolist()} mm."
    )


def _bring_up(robot: Robot) -> str:
    if robot.unready:
        raise CommandError(robot.unready + " Stop the server first, and start it afterwards." * bool(robot.rig.address))
    can = robot.capabilities
    return "A simulated robot needs none." if can.simulated else describe(robot.rig, can.lift)


def _camera(robot: Robot, picture: Path | None) -> str:
    seen = robot.watch()
    if picture is not None:
        publish(picture, encode_png(seen.frame))
    if (mean := seen.frame.mean()) < DARKEST or np.percentile(seen.frame.min(-1), 1) > BRIGHTEST:
        raise CameraError(
            f"The picture is too {'dark' if mean < DARKEST else 'bright'}, at {mean:.0f} of 255. "
            "Uncover the lens, or change the light or camera.exposure."
        )
    if seen.age_s > MAX_AGE_S:
        raise CameraError(f"The newest frame is {seen.age_s:.1f} s old. Use a cable, or a smaller picture.")
    return "{1}×{0}, ".format(*seen.frame.shape) + f"at most {1000 * seen.age_s:.0f} ms old."


def _latency(robot: Robot) -> str:
    link = ""
    if robot.rig.address:
        trips_s = sorted(timeit.repeat(lambda: robot.wait(0), number=1, repeat=SAMPLES))
        link = f"The server answers in {1000 * statistics.median(trips_s):.1f} ms. "
        if trips_s[-2] > MAX_ROUND_TRIP_S:
            raise LinkError(
                f"The server takes up to {1000 * trips_s[-1]:.0f} ms to answer, so it will take this client for lost. "
                "Use a cable, or run everything on the robot's computer with launch/onboard."
            )
    look_s = statistics.median(timeit.repeat(robot.observe, number=1, repeat=SAMPLES))
    if look_s > MAX_LOOK_S:
        raise CameraError(
            f"{link}A fresh frame takes {look_s:.1f} s, and every action waits for one. Use a USB camera, or a "
            "smaller picture, and see that camera.latency_s is no larger than it must be."
        )
    return f"{link}A fresh frame of the arm at rest takes {1000 * look_s:.0f} ms."


def _calibration(robot: Robot, keep: Callable[[Calibration], None]) -> str:
    calibration = calibration_for(robot.rig)
    calibration.check_view(robot.observe())
    places_table = np.pad(edge_points(*robot.rig.workspace.bounds()), ((0, 0), (0, 1)))
    if not calibration.camera.contains(calibration.camera.project(places_table)).all():
        raise CalibrationError("The camera misses part of the workspace; move it back, and run `robotctl calibrate`.")
    keep(calibration)
    return f"It fitted to {calibration.error_px:.2f} px, and the camera has not moved since."

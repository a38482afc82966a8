"""Self-calibration: the arm visits a grid over the empty table and finds its own tool in the frames."""

import logging
import math
import time
from pathlib import Path

import cv2
import numpy as np

from robotctl.arrays import Array, norm
from robotctl.errors import BusyError, CalibrationError, CameraError, CommandError, LinkError, explain
from robotctl.perception.background import Background
from robotctl.perception.calibration import Calibration, tool_mask
from robotctl.perception.images import encode_png, grow
from robotctl.perception.sighting import find_camera
from robotctl.progress import progress
from robotctl.robot.messages import Move, Observation, Outcome, Travel
from robotctl.robot.rig import Rig, RigSource, load_rig, transport_for
from robotctl.robot.robot import Robot, capabilities_of, connect

PATIENCE_S = 60.0
"""How long a run waits for a lost camera or link."""
MAX_SETBACKS = 5
"""How often in a row a run starts over after such a loss."""

log = logging.getLogger(__name__)


def calibrate(robot: Robot | RigSource = "sim", *, show_progress: bool = False) -> Calibration:
    """Learn the camera, the background and what the arm hides, from about 50 places over an empty table.

    A simulated table is cleared for this, and left clear.
    """
    if not isinstance(robot, Robot):
        with connect(robot, scene="empty") as opened:
            return calibrate(opened, show_progress=show_progress)
    if robot.capabilities.simulated:
        robot.new_scene(0, "empty")
    stops, began_at_stops = _tour(robot.rig, robot.capabilities.lift), robot.stops
    shots: list[Observation] = []
    with progress("Calibrating", len(stops), show_progress) as advance:
        for stop in stops:
            shots.append(_visit(robot, stop, shots[-1] if shots else None, began_at_stops))
            if shots[-1].outcome is not Outcome.DONE:
                raise CalibrationError(f"The arm was stopped on its way to {stop}; clear the table and try again.")
            advance(1)
    calibration = _fit(robot.rig, shots)
    head_for(robot, calibration.park, began_at_stops)
    robot.wait()
    return calibration


def calibration_path(rig: Rig) -> Path | None:
    """Where a rig file's calibration is kept: beside it."""
    return rig.path and rig.path.with_suffix(".calibration.json")


def save_calibration(rig: Rig, calibration: Calibration) -> str | None:
    """Keep a calibration with its rig, beside the file or on the server, and say where. The built-in rig keeps none."""
    if rig.address is not None:
        transport_for(rig.address).store_calibration(rig.address, calibration.model_dump_json().encode())
        return rig.address
    if (path := calibration_path(rig)) is None:
        return None
    calibration.save(path)
    return str(path)


def calibration_for(robot: RigSource = "sim") -> Calibration:
    """The rig's stored calibration. A simulated rig that has none is calibrated on a copy of itself."""
    rig = load_rig(robot)
    calibration, path = None, calibration_path(rig)
    if rig.address is not None:
        if text := transport_for(rig.address).fetch_calibration(rig.address):
            calibration = parse_calibration(text)
    elif path is not None and path.exists():
        calibration = Calibration.load(path)
    elif capabilities_of(rig).simulated:
        return calibrate(rig)
    if calibration is None:
        raise CalibrationError(f"This rig has no calibration; run `robotctl calibrate --robot {rig.source}` first.")
    calibration.check_rig(rig)
    return calibration


def parse_calibration(text: bytes) -> Calibration:
    """A calibration as it travels between a server and its clients."""
    try:
        return Calibration.model_validate_json(text)
    except ValueError as error:
        raise CalibrationError(f"That is no calibration ({explain(error)}); run `robotctl calibrate`.") from None


def resume(
    robot: Robot,
    calibration: Calibration | None,
    loss: CameraError | LinkError,
    stops: int | None = None,
    patience_s: float | None = None,
) -> Observation:
    """After a lost camera or link: wait for a fresh frame, and return it if the calibration still holds.

    Raises the loss if it lasts, or if the robot is stopped meanwhile. The arm stays still.
    """
    if isinstance(loss, BusyError):
        raise loss
    patience_s = PATIENCE_S if patience_s is None else patience_s
    log.warning("%s Waiting up to %.0f s for that.", loss, patience_s)
    stops, deadline_s = robot.stops if stops is None else stops, time.monotonic() + patience_s
    while robot.stops == stops and time.monotonic() < deadline_s:
        try:
            observation = robot.observe()
        except BusyError:
            raise
        except (CameraError, LinkError) as error:
            loss = error
            time.sleep(0.2)
        else:
            if calibration is not None:
                calibration.check_view(observation)
            return observation
    raise loss


def head_for(robot: Robot, stop: Travel, stops: int) -> None:
    """Start a travel over an empty table. A robot that cannot lift slides straight there."""
    if robot.capabilities.lift:
        robot.send(stop, stops)
    elif not _slide(robot, robot.observe().arm.tip_table, stop, stops):
        raise CommandError("The tool is above the table or outside the workspace, and cannot lift; jog it back first.")


def _visit(robot: Robot, stop: Travel, last: Observation | None, stops: int) -> Observation:
    """Go to a place and look. A real arm that is down slides there, which is several times quicker than a hop."""
    setbacks = 0
    while True:
        try:
            may_slide = stop.lower and not robot.capabilities.simulated
            if not (may_slide and last is not None and _slide(robot, last.arm.tip_table, stop, stops)):
                head_for(robot, stop, stops)
            return robot.observe()
        except (CameraError, LinkError) as loss:
            if (setbacks := setbacks + 1) > MAX_SETBACKS:
                raise
            # A camera that is knocked while it is away spoils the fit, which refuses that.
            last = resume(robot, None, loss, stops)


def _slide(robot: Robot, tip_table: Array, stop: Travel, stops: int) -> bool:
    """Return False if the tool cannot slide from where it is."""
    if not robot.rig.is_lowered(tip_table):
        return False
    way = (stop.x_m, stop.y_m) - tip_table[:2]
    count = max(math.ceil(norm(way) / robot.rig.limits.step_m), 1)
    for _ in range(count):
        try:
            robot.send(Move(*(way / count).tolist()), stops)
        except CommandError:  # A soft arm can end up just outside the workspace, and only a hop brings it back.
            return False
        if robot.wait() is not Outcome.DONE:
            break
    return True


def _tour(rig: Rig, lifts: bool) -> list[Travel]:
    """A lifted grid, if the arm lifts, and then a lowered one, each in a serpentine."""
    stops = []
    for side, lower in ((4, False), (6, True)) if lifts else ((7, True),):
        xs, ys = np.linspace(*rig.workspace.reach, side).T.tolist()
        stops += [Travel(x, y, lower) for row, x in enumerate(xs) for y in (ys[::-1] if row % 2 else ys)]
    return stops


def _fit(rig: Rig, shots: list[Observation]) -> Calibration:
    frames = np.stack([shot.frame for shot in shots])
    tips_table = np.array([shot.arm.tip_table for shot in shots])
    background = Background.learn(frames)
    speck = np.ones((2, 2), np.uint8)
    silhouettes = [background.foreground(frame, background.gain(frame)) for frame in frames]
    silhouettes = [mask & grow(cv2.erode(mask, speck), 1) for mask in silhouettes]
    height, width = background.image.shape[:2]
    camera, error_px, seen_px = find_camera(silhouettes, tips_table, rig.tool.radius_m)

    low, high = rig.workspace.bounds(0.02)
    flat_px = camera.project(np.array([[*low, 0], [high[0], low[1], 0], [*high, 0], [low[0], high[1], 0]]))
    flat = cv2.fillConvexPoly(np.zeros((height, width), np.uint8), flat_px.round().astype(np.int32), (255,))
    near_flat = cv2.blur(flat, (width // 6, width // 6))
    lifted = [shot for shot, tip in enumerate(tips_table) if not rig.is_lowered(tip)]
    park = min(lifted or range(len(shots)), key=lambda shot: int(near_flat[silhouettes[shot] > 0].sum()))
    return Calibration(
        workspace=rig.workspace,
        tool=rig.tool,
        camera=camera,
        error_px=error_px,
        threshold=background.threshold,
        shadow=background.shadow,
        park_table=tuple(tips_table[park, :2].clip(*rig.workspace.reach)),
        tips_table=tuple(map(tuple, tips_table)),
        seen_px=tuple(map(tuple, seen_px)),
        arm_pngs=tuple(
            encode_png(grow(mask & ~tool_mask(camera, rig.tool, tip, margin_px=2.5), round(width / 85)))
            for mask, tip in zip(silhouettes, tips_table, strict=True)
        ),
        background_png=encode_png(background.image),
    )

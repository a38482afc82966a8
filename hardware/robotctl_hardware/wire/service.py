"""The requests that can take time, done on the robot. The server has decided by now that they may run."""

import math
import time
from dataclasses import asdict
from typing import Any

import cv2
import numpy as np

from robotctl.errors import CommandError
from robotctl.perception.calibrate import calibration_for, calibration_path, parse_calibration, save_calibration
from robotctl.robot.clock import WallClock
from robotctl.robot.messages import Move, Observation, Travel
from robotctl.robot.robot import STREAM_PERIOD_S, Robot, connect
from robotctl_hardware.wire import protocol

Answer = tuple[dict[str, Any], Any]
"""Keys for the reply's header, and its second frame or None."""

WATCH_PATIENCE_S = 0.25


class Service:
    def __init__(self, robot: Robot) -> None:
        self.robot = robot
        self._real_time = robot.clock.runs_alone
        self._calibration = b""
        """For a simulator that has no file to keep it in."""

    def hello(self) -> dict[str, Any]:
        robot = self.robot
        rig, capabilities = robot.rig.model_dump(mode="json"), asdict(robot.capabilities)
        return {"rig": rig, "capabilities": capabilities, "unready": robot.unready}

    def run(self, request: protocol.Request, payload: list[bytes], stops: int) -> Answer:
        """`stops` is the robot's count when the request came in."""
        robot = self.robot
        match request:
            case protocol.MoveOrder() | protocol.TravelOrder():
                sent = robot.send(_command(request), stops)
                return {"sent": vars(sent.command), "clamped": sent.clamped}, None
            case protocol.JogOrder():
                return {"sent": vars(robot.jog(request.dx_m, request.dy_m, request.dz_m, stops))}, None
            case protocol.Observe():
                return _observation(robot.observe(request.settled), jpeg=False)
            case protocol.Watch():
                return _observation(self._watch(request.after_s), request.jpeg)
            case protocol.Wait():
                return {"outcome": robot.wait(math.inf if request.timeout_s is None else request.timeout_s)}, None
            case protocol.Reset():
                robot.reset()
            case protocol.NewScene():
                self._new_scene(request)
            case protocol.Sleep():
                if robot.clock.runs_alone:
                    raise CommandError("This robot's clock runs by itself; sleep in the client.")
                robot.clock.sleep(request.duration_s)
            case protocol.Plain(op="get_calibration"):
                return {}, self._get_calibration()
            case protocol.Plain(op="put_calibration"):
                calibration = parse_calibration(payload[0])
                calibration.check_rig(robot.rig)
                if save_calibration(robot.rig, calibration) is None:
                    self._calibration = payload[0]
        return {}, None

    def _watch(self, after_s: float | None) -> Observation:
        deadline_s = time.monotonic() + WATCH_PATIENCE_S
        while True:
            robot = self.robot
            try:
                seen = robot.watch()
            except CommandError:
                if robot is self.robot:
                    raise
                continue
            if after_s is None or seen.frame_time_s != after_s or time.monotonic() > deadline_s:
                return seen
            time.sleep(STREAM_PERIOD_S / 4)

    def _new_scene(self, request: protocol.NewScene) -> None:
        old = self.robot
        real_time = self._real_time if request.real_time is None else request.real_time
        if real_time == old.clock.runs_alone or old.fault or not old.capabilities.simulated:
            old.new_scene(request.seed, request.kind)
            return
        self.robot = connect(old.rig, seed=request.seed, scene=request.kind, clock=WallClock() if real_time else None)
        old.close()
        if old.fault:
            self.robot.supervisor.stop(latch=old.fault)

    def _get_calibration(self) -> bytes:
        rig = self.robot.rig
        if (path := calibration_path(rig)) is not None and path.exists():
            return calibration_for(rig).model_dump_json().encode()
        if self.robot.capabilities.simulated and not self._calibration:
            self._calibration = calibration_for(rig).model_dump_json().encode()
        return self._calibration


def _command(order: protocol.MoveOrder | protocol.TravelOrder) -> Move | Travel:
    if isinstance(order, protocol.MoveOrder):
        return Move(order.dx_m, order.dy_m)
    return Travel(order.x_m, order.y_m, order.lower)


def _observation(seen: Observation, jpeg: bool) -> Answer:
    height, width = seen.frame.shape[:2]
    header = {
        "image": {"encoding": "jpeg" if jpeg else "rgb8", "width_px": width, "height_px": height},
        "arm": {key: np.asarray(value).tolist() for key, value in vars(seen.arm).items()},
        "contact": bool(seen.contact),
        "outcome": seen.outcome,
        "frame_time_s": float(seen.frame_time_s),
        "arm_time_s": seen.arm_time_s,
    }
    if jpeg:
        return header, cv2.imencode(".jpg", cv2.cvtColor(seen.frame, cv2.COLOR_RGB2BGR))[1]
    return header, np.ascontiguousarray(seen.frame)

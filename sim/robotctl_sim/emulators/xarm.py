"""A UFactory control box on loopback TCP: the command port of its private Modbus-TCP protocol."""

import math
import socket
import socketserver
import struct
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from scipy.spatial.transform import Rotation

from robotctl.arrays import Array
from robotctl_sim.emulators import xarm_chain as chain
from robotctl_sim.emulators import xarm_controller as box
from robotctl_sim.emulators.stage import Emulator, Stage

HEADER = struct.Struct(">HHH")
"""Transaction, protocol, and the length of what follows: a function's number and its arguments."""
HAS_ERROR, HAS_WARNING, NOT_READY, INVALID = 0x40, 0x20, 0x10, 0x08
BAD_ARGUMENTS, NO_SUCH_FUNCTION = 12, 13
VERSIONS = {"xarm6": b"6,6,XI1203,XX0000,v1.11.0", "lite6": b"6,9,LI1000,XX0000,v1.11.0"}


class XArmEmulator(Emulator):
    _force_n: float
    driver = "xarm"
    faults: ClassVar[dict[str, str]] = {
        "emergency-stop": "The button is pressed, and stays down.",
        "collision": "The controller reports a collision.",
        "servo": "A joint's servo reports an error.",
        "stop": "Another program stops the arm.",
        "jam": "The joints do not follow, and the controller does not notice.",
        "sluggish": "The joints follow VALUE seconds late (0.1).",
        "tilt": "The wrist is bent by VALUE degrees (5), as if by hand.",
        "unplug": "The controller hangs up on every connection.",
        "silent": "Requests vanish.",
        "delay": "Requests arrive VALUE seconds late (0.05).",
        "lost-packet": "The next VALUE requests vanish (1).",
    }

    def __init__(self, stage: Stage, model: str, rig_path: Path) -> None:
        super().__init__(stage, model, rig_path)
        self._version, self._box, self._lock = VERSIONS[model], box.Controller(), threading.Lock()
        self._unplugged, self._delay_s, self._to_lose = False, 0.0, 0.0
        self._connections: set[socket.socket] = set()
        self.adopt()
        self._server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), self._serve)
        self._server.daemon_threads = True
        threading.Thread(target=self._server.serve_forever, args=(0.1,), name="xarm", daemon=True).start()

    def options(self) -> dict[str, Any]:
        return {"address": "127.0.0.1", "port": self._server.server_address[1]}

    def tick(self) -> float:
        with self._lock:
            self._box.tick(self._force_n)
            joints_rad = self._box.joints_rad
        world = self.stage.world
        self._force_n = world.turn(joints_rad)
        contacts = world.bullet.getContactPoints(world.arm) if self._force_n else ()
        force_table = sum((np.multiply(contact[7], contact[9]) for contact in contacts), np.zeros(3))
        self._force_base = self.stage.mount.base_from_table @ force_table
        return self._force_n

    def is_moving(self) -> bool:
        return self._box.is_moving

    def adopt(self) -> None:
        world, mount = self.stage.world, self.stage.mount
        joints_rad = world.joints_rad()
        # The simulator builds its arm level with the table, whatever the mount.
        quaternion = Rotation.from_matrix(mount.base_from_table.T).as_quat()
        world.bullet.resetBasePositionAndOrientation(world.arm, mount.to_table(np.zeros(3)), quaternion)
        with self._lock:
            self._box.put(joints_rad)
            self._force_n, self._force_base = 0.0, np.zeros(3)

    def inject(self, fault: str, value: float | None) -> None:
        arm = self._box
        with self._lock:
            match fault:
                case "none":
                    arm.emergency_stop, arm.jammed, arm.lag_s = False, False, box.LAG_S
                    self._unplugged, self._delay_s, self._to_lose = False, 0.0, 0
                case "emergency-stop":
                    arm.emergency_stop = True
                    arm.trip(box.EMERGENCY_STOP)
                case "collision":
                    arm.trip(box.COLLISION)
                case "servo":
                    arm.trip(box.SERVO_ERROR)
                case "stop":
                    arm.stop()
                case "jam":
                    arm.jammed = True
                case "sluggish":
                    arm.lag_s = value or 0.1
                case "tilt":
                    arm.target_rad = (arm.joints_rad + np.eye(6)[4] * math.radians(value or 5)).clip(*chain.LIMITS_RAD)
                case "unplug":
                    self._unplugged = True
                    self._hang_up()
                case "silent":
                    self._to_lose = math.inf
                case "delay":
                    self._delay_s = value or 0.05
                case "lost-packet":
                    self._to_lose = value or 1

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()
        with self._lock:
            self._hang_up()

    def _hang_up(self) -> None:
        for connection in self._connections:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def _serve(self, connection: socket.socket, *_: object) -> Any:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with self._lock:
            self._connections.add(connection)
        try:
            with suppress(OSError, struct.error), connection.makefile("rb") as requests:
                while not self._unplugged:
                    transaction, protocol, length = HEADER.unpack(requests.read(HEADER.size))
                    if not length or len(request := requests.read(length)) < length:
                        return
                    if self._delay_s:
                        time.sleep(self._delay_s)
                    if (reply := self._answer(request[0], request[1:])) is not None:
                        connection.sendall(HEADER.pack(transaction, protocol, len(reply)) + reply)
        finally:
            with self._lock:
                self._connections.remove(connection)

    def _answer(self, function: int, arguments: bytes) -> bytes | None:
        self.stage.catch_up()
        arm = self._box
        with self._lock:
            if self._to_lose > 0:
                self._to_lose -= 1
                return None
            try:
                payload = self._call(function, arguments)
            except struct.error, IndexError, ValueError:
                payload, arm.warning = None, BAD_ARGUMENTS
            status = HAS_ERROR * bool(arm.error) | HAS_WARNING * bool(arm.warning) | INVALID * (payload is None)
            status |= NOT_READY * (arm.state >= box.STOPPED)
        if arm.is_moving:
            self.stage.wake()
        return bytes([function, status]) + (payload or b"")

    def _call(self, function: int, arguments: bytes) -> bytes | None:
        """The functions have the numbers of the SDK's `XCONF.UxbusReg`."""
        arm = self._box
        match function:
            case 1:
                return self._version.ljust(40, b"\0")
            case 11:
                arm.enabled = bool(arguments[1]) and not arm.emergency_stop
                arm.reconfigured()
            case 12:
                arm.set_state(arguments[0])
            case 13:
                return bytes([arm.state])
            case 14:
                return struct.pack(">H", len(arm.lines))
            case 15:
                return bytes([arm.error, arm.warning])
            case 16:
                arm.error = box.EMERGENCY_STOP * arm.emergency_stop
                arm.stop()
            case 17:
                arm.warning = 0
            case 19:
                arm.mode = arguments[0]
                arm.reconfigured()
            case 21:
                *pose, speed_mm_s = _floats(arguments, 7)
                if arm.mode == box.PLANNED and arm.state < box.STOPPED:
                    arm.lines.append((chain.transform(np.array(pose)), abs(speed_mm_s) / 1000))
                return bytes(3)
            case 30:
                if arm.mode == box.SERVO and arm.state < box.PAUSED:
                    arm.head_for(chain.transform(_floats(arguments, 6)))
            case 35:
                arm.flange_from_tcp = chain.transform(_floats(arguments, 6))
                arm.reconfigured()
            case 37:
                arm.sensitivity = range(6)[arguments[0]]
                arm.reconfigured()
            case 41:  # The pose that was planned, and not the one that the encoders give.
                return _packed(chain.pose_of(arm.tcp(arm.target_rad)))
            case 42 if not arguments:
                return _packed([*arm.target_rad, 0])
            case 42:
                states = [*arm.joints_rad, 0, *arm.speeds_rad_s, 0, *self._torques_n_m(), 0]
                return _packed(states[: 7 * (arguments[0] & 15)])
            case 44:
                return _packed(chain.pose_of(arm.tcp(_floats(arguments, 6))))
            case 55:
                return _packed([*self._torques_n_m(), 0])
            case 73:
                arm.world_from_base = chain.transform(_floats(arguments, 6))
                arm.reconfigured()
            case 200:
                return _packed([*self._force_base @ chain.frames(arm.joints_rad)[-1, :3, :3], 0, 0, 0])
            case 70 | 201:  # It always reports torques and not currents, and its force sensor is always on.
                pass
            case _:
                arm.warning = NO_SUCH_FUNCTION
                return None
        return b""

    def _torques_n_m(self) -> Array:
        return self._box.torques_n_m(self.stage.rig.tool.length_m, self._force_base)


def _floats(arguments: bytes, count: int) -> Array:
    if not np.isfinite(values := np.array(struct.unpack_from(f"<{count}f", arguments))).all():
        raise ValueError
    return values


def _packed(values: list[float]) -> bytes:
    return np.array(values, "<f4").tobytes()

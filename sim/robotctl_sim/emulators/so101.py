"""An SO-101: six servos on a bus, whose gears carry the arm in PyBullet and feel its weight and its contacts."""

import json
import math
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from scipy.spatial.transform import Rotation

from robotctl.arrays import Array
from robotctl.errors import RigError, check_range
from robotctl.files import publish
from robotctl_sim.emulators import so101_servo as sts
from robotctl_sim.emulators.so101_bus import ServoBus
from robotctl_sim.emulators.stage import Emulator, Stage
from robotctl_sim.so101 import JOINTS, MASSES, Gears
from robotctl_sim.world import TICK_S

CALIBRATION = {
    # Homing offset, and the least and most position.
    "shoulder_pan": (-1312, 771, 3274),
    "shoulder_lift": (987, 866, 3141),
    "elbow_flex": (1630, 975, 3178),
    "wrist_flex": (-445, 1001, 3162),
    "wrist_roll": (1904, 0, 4095),
    "gripper": (-1777, 2031, 3282),
}
STOPS_RAD = [limits for *_, limits in JOINTS] + [(-0.96, 0.96)]
FOLDED_RAD = (0.0, -1.74533, 1.69, 1.25, 0.3, -0.5)


class So101Emulator(Emulator):
    _links_rad: Array
    driver = "so101"
    faults: ClassVar[dict[str, str]] = {
        "jam": "No joint can turn, or only that of servo VALUE.",
        "servo": "Servo VALUE falls silent (3).",
        "silent": "All packets vanish.",
        "lost-packet": "The next VALUE packets vanish (1).",
        "noise": "A share VALUE of packets is damaged (0.1).",
        "delay": "Packets arrive VALUE seconds late (0.05).",
        "unplug": "The USB adapter is pulled out.",
        "hot": "The shoulder's servo is at VALUE °C (65). Above 70 it goes limp.",
        "voltage": "The supply gives VALUE volts (5).",
        "weak": "The motors have VALUE times their strength (0.6).",
        "brown-out": "Servo VALUE restarts, and so goes limp (4).",
        "bad-offset": "Servo VALUE gets another homing offset (2).",
        "wrap": "The reading of servo VALUE is a turn too high (2).",
        "folded": "The arm is as just switched on: folded, limp, its gripper open.",
    }

    def __init__(self, stage: Stage, model: str, rig_path: Path) -> None:
        super().__init__(stage, model, rig_path)
        self.servos = [sts.Servo(number, *values) for number, values in enumerate(CALIBRATION.values(), 1)]
        self._calibration = _write_calibration(rig_path.with_suffix(".lerobot.json"))
        self._lock, self._is_to_fold = threading.Lock(), False
        self.adopt()
        self._folder = tempfile.TemporaryDirectory(prefix="robotctl-so101-")
        self._port = Path(self._folder.name) / "port"
        self.bus = ServoBus(self.servos, self._port, self._turn)

    def options(self) -> dict[str, Any]:
        return {"port": str(self._port), "calibration": self._calibration.name}

    def tick(self) -> float:
        with self._lock:
            if self._is_to_fold:
                self._fold()
            loads_n_m = self._loads_n_m()
            for servo, load_n_m, (low, high) in zip(self.servos, [*loads_n_m.tolist(), 0.0], STOPS_RAD, strict=True):
                servo.run(load_n_m, TICK_S)
                if not low <= servo.angle_rad <= high:
                    servo.angle_rad, servo.speed_rad_s = min(max(servo.angle_rad, low), high), 0.0
            motors_rad = np.array([servo.angle_rad for servo in self.servos[:5]])
            links_rad = self._gears.follow(motors_rad, loads_n_m, TICK_S)
            self._is_stirring, self._links_rad = abs(links_rad - self._links_rad).max() > 1e-5, links_rad
        return self.stage.world.turn(links_rad)

    def is_moving(self) -> bool:
        return self._is_stirring or any(servo.is_busy for servo in self.servos)

    def adopt(self) -> None:
        world, mount = self.stage.world, self.stage.mount
        links_rad = world.joints_rad()
        # PyBullet places a base by its centre of mass.
        centre_table = mount.to_table(np.array(MASSES[0][1]))
        table_from_base = Rotation.from_matrix(mount.base_from_table).inv()
        world.bullet.resetBasePositionAndOrientation(world.arm, centre_table, table_from_base.as_quat())
        with self._lock:
            self._put(links_rad, STOPS_RAD[5][0])
            for servo in self.servos:
                servo.memory[sts.TORQUE] = 1

    def inject(self, fault: str, value: float | None) -> None:
        bus = self.bus
        match fault:
            case "none":
                bus.mend()
            case "unplug":
                bus.unplug()
            case "servo":
                bus.deaf.append(self._servo(value or 3))
            case "silent":
                bus.to_lose = math.inf
            case "lost-packet":
                bus.to_lose = value or 1
            case "noise":
                bus.noise = value or 0.1
            case "delay":
                bus.delay_s = value or 0.05
        with self._lock:
            self._harm(fault, value)

    def close(self) -> None:
        self.bus.unplug()
        self._folder.cleanup()

    def _harm(self, fault: str, value: float | None) -> None:
        match fault:
            case "none":
                for servo, (offset, _, _) in zip(self.servos, CALIBRATION.values(), strict=True):
                    servo.mend(offset)
            case "jam":
                for servo in [self._servo(value)] if value else self.servos:
                    servo.is_jammed = True
            case "hot":
                self.servos[1].celsius = min(value or 65, 255)
            case "voltage":
                for servo in self.servos:
                    servo.volts = min(value or 5, 25)
            case "weak":
                for servo in self.servos:
                    servo.strength = value or 0.6
            case "brown-out":
                self._servo(value or 4).restart()
            case "bad-offset":
                servo = self._servo(value or 2)
                offset = servo.get(sts.OFFSET, 11)
                servo.rehome(offset - int(math.copysign(400, offset)))
            case "wrap":
                self._servo(value or 2).misread_ticks = 4096
            case "folded":
                self._is_to_fold = True

    def _servo(self, number: float) -> sts.Servo:
        check_range("The servo", number, 1, 6)
        return self.servos[int(number) - 1]

    @contextmanager
    def _turn(self) -> Iterator[None]:
        self.stage.catch_up()
        with self._lock:
            before = [servo.memory[: sts.POSITION] for servo in self.servos]
            yield
            was_told = before != [servo.memory[: sts.POSITION] for servo in self.servos]
        if was_told:
            self.stage.wake()

    def _fold(self) -> None:
        world, self._is_to_fold = self.stage.world, False
        world.bullet.resetJointStatesMultiDof(world.arm, world.joints, [[angle] for angle in FOLDED_RAD[:5]])
        self._put(np.array(FOLDED_RAD[:5]), FOLDED_RAD[5])
        for servo in self.servos:
            servo.restart()

    def _put(self, links_rad: Array, jaw_rad: float) -> None:
        self._gears, self._links_rad, self._is_stirring = Gears(), links_rad, False
        angles_rad, loads_n_m = [*links_rad - self._gears.slack_rad, jaw_rad], [*self._loads_n_m(), 0.0]
        for servo, angle_rad, load_n_m in zip(self.servos, angles_rad, loads_n_m, strict=True):
            servo.place(float(angle_rad), float(load_n_m))

    def _loads_n_m(self) -> Array:
        """What the arm's weight and the contacts of its gripper do to each joint."""
        world, angles_rad, still = self.stage.world, self._links_rad.tolist(), [0.0] * 5
        loads_n_m = -np.array(world.bullet.calculateInverseDynamics(world.arm, angles_rad, still, still))
        if contacts := [contact for contact in world.bullet.getContactPoints(world.arm) if contact[9]]:
            frames = world.bullet.getLinkStates(world.arm, world.joints)
            pivots = np.array([frame[4] for frame in frames])
            axes = np.array([world.bullet.getMatrixFromQuaternion(frame[5])[2::3] for frame in frames])
            for contact in contacts:
                force_n = np.array([contact[9], contact[10], contact[12]]) @ (contact[7], contact[11], contact[13])
                loads_n_m += (axes * np.cross(contact[5] - pivots, force_n)).sum(1)
        return loads_n_m


def _write_calibration(path: Path) -> Path:
    """As `lerobot-calibrate` would have."""
    joints = {
        name: {"id": number, "drive_mode": 0, "homing_offset": offset, "range_min": low, "range_max": high}
        for number, (name, (offset, low, high)) in enumerate(CALIBRATION.items(), 1)
    }
    content = json.dumps(joints, indent=4).encode()
    if path.exists() and path.read_bytes() != content:
        raise RigError(f"{path} is not an emulator's; move it away, or choose another --out.")
    publish(path, content)
    return path

"""The arm's six STS3215 servos, in radians. No reading that could make the arm jump gets past this."""

import math
from dataclasses import dataclass

import numpy as np

from robotctl.arrays import Array
from robotctl.errors import ArmFault
from robotctl_hardware.so101.bus import Bus
from robotctl_hardware.so101.lerobot import Joints

RAD_PER_TICK = 2 * math.pi / 4095
STS3215, MULTI_TURN = 777, 0x10
GAINS, TORQUE, ACCELERATION, GOAL, SPEED_AND_TORQUE_LIMITS, LOCK = 21, 40, 41, 42, 46, 55
P_GAIN = 32
"""The factory's. LeRobot halves it, which doubles both the sag and the lag."""
TOP_SPEED_TICKS_S = 2000
TORQUE_LIMITS = (1000, 1000, 1000, 1000, 500, 250)
"""In thousandths. The gripper closes too weakly to burn out on what is in it."""
OVERRUN_TICKS, WRAP_TICKS = 20, 40
WRITE_TRIES = 10
RESTART = "hold the arm up, switch it off and on, and reset"
ERRORS = {
    1: "a supply voltage out of range",
    2: "a fault in its angle sensor",
    4: "overheating",
    8: "too much current",
    32: "an overload, so it is blocked",
}


def _registers(first: int, end: int, **fields: tuple[int, str]) -> np.dtype:
    addresses, formats = zip(*fields.values(), strict=True)
    offsets = [address - first for address in addresses]
    return np.dtype({"names": list(fields), "formats": formats, "offsets": offsets, "itemsize": end - first})


SETUP = _registers(
    3, 34, model=(3, "<u2"), low=(9, "<u2"), high=(11, "<u2"), phase=(18, "u1"), p=(21, "u1"), offset=(31, "<u2"),
    mode=(33, "u1"),
)  # fmt: skip
STATE = _registers(
    40, 64, torque=(40, "u1"), goal=(42, "<u2"), position=(56, "<u2"), speed=(58, "<u2"), load=(60, "<u2"),
    decivolts=(62, "u1"), celsius=(63, "u1"),
)  # fmt: skip


@dataclass(frozen=True)
class Reading:
    """Arrays have one entry for each servo."""

    joints_rad: Array
    goals_rad: Array
    speeds_rad_s: Array
    duties: Array
    """The share of the supply that each motor gets, from -1 to 1."""
    powered: Array
    volts: float
    hottest_c: int
    complaint: str | None
    """What a servo says is wrong with it."""


class Servos:
    """Making this writes nothing."""

    def __init__(self, bus: Bus, joints: Joints) -> None:
        self.names = [name for name, _ in joints]
        self._ids = {joint.id: name for name, joint in joints}
        self._calibration = np.array([(joint.range_min, joint.range_max, joint.homing_offset) for _, joint in joints])
        self._low, self._high, _ = self._calibration.T
        self._middle = (self._low + self._high) / 2
        self.limits_rad = self._radians(np.array([self._low, self._high]))
        self._bus, self._is_set_up = bus, False

    def verify(self) -> Array:
        """Raise unless the servos are as the calibration file says. Return their P gains."""
        setups = self._fetch(3, SETUP)[1]
        found = np.c_[setups["low"], setups["high"], _signed(setups["offset"], 11)]
        for name, setup, ours, theirs in zip(self.names, setups, self._calibration, found, strict=True):
            if setup["model"] != STS3215:
                raise ArmFault(f"{name} is a servo of model {setup['model']}; this driver knows only the STS3215.")
            if (ours != theirs).any():
                raise ArmFault(
                    f"{name} holds the range and offset {theirs.tolist()}, and the calibration file has "
                    f"{ours.tolist()}. Name this arm's file in so101.calibration, or run `lerobot-calibrate`."
                )
            if setup["mode"] or setup["phase"] & MULTI_TURN:
                raise ArmFault(
                    f"{name} is not set for positions within one turn; connect to the arm once with the latest "
                    "LeRobot, or clear register 33 and bit 4 of register 18 with Feetech's tools."
                )
        return setups["p"]

    def read(self) -> Reading:
        errors, state = self._fetch(TORQUE, STATE)
        ticks, goals = _signed(state["position"], 15), _signed(state["goal"], 15)
        for servo in np.flatnonzero((ticks < 0) | (ticks > 4095)):
            raise ArmFault(f"The encoder of {self.names[servo]} has wrapped; {RESTART}.")
        complaints = (
            f"{name} reports {text}"
            for name, bits in zip(self.names, errors, strict=True)
            for bit, text in ERRORS.items()
            if bits & bit
        )
        return Reading(
            self._radians(ticks),
            self._radians(goals),
            _signed(state["speed"], 15) * RAD_PER_TICK,
            # Sources disagree on what the load's sign bit means, and a motor pulls towards its goal.
            np.sign(goals - ticks) * (state["load"] & 0x3FF) / 1000,
            state["torque"] == 1,
            float(np.median(state["decivolts"])) / 10,
            int(state["celsius"].max()),
            next(complaints, None),
        )

    def engage(self) -> Reading:
        """Take over the arm where it stands, each servo pulling as it did. Return how it was before."""
        gains, before = self.verify(), self.read()
        ticks = self._ticks(before.joints_rad)
        # A servo would rush into its range, or the long way round once its encoder wraps.
        low = np.maximum(self._low - OVERRUN_TICKS, WRAP_TICKS)
        high = np.minimum(self._high + OVERRUN_TICKS, 4095 - WRAP_TICKS)
        for servo in np.flatnonzero((ticks < low) | (ticks > high)):
            raise ArmFault(
                f"{self.names[servo]} is at {ticks[servo]}, outside {low[servo]} to {high[servo]}. Hold the arm up, "
                "switch it off, turn that joint towards its middle, and reset; or run `lerobot-calibrate`."
            )
        if not (self._is_set_up and before.powered.all() and (gains == P_GAIN).all()):
            pull_rad = (before.goals_rad - before.joints_rad) * before.powered * gains / P_GAIN
            self._store(LOCK, [b"\1"] * 6)  # So that the gains last only until the power goes off.
            self._store(GOAL, self._goal_rows(before.joints_rad + pull_rad))
            self._store(GAINS, [bytes([P_GAIN, 32, 0])] * 6)
            self._store(ACCELERATION, [bytes([254])] * 6)
            self._store(SPEED_AND_TORQUE_LIMITS, [_words(TOP_SPEED_TICKS_S, limit) for limit in TORQUE_LIMITS])
            self._store(TORQUE, [b"\1"] * 6)
            self._is_set_up = True
        return before

    def aim(self, goals_rad: Array) -> None:
        """If this is lost, the next one makes up for it."""
        self._bus.write(list(self._ids), GOAL, self._goal_rows(goals_rad))

    def aim_surely(self, goals_rad: Array) -> None:
        self._store(GOAL, self._goal_rows(goals_rad))

    def close(self) -> None:
        self._bus.close()

    def _fetch(self, address: int, layout: np.dtype) -> tuple[tuple[int, ...], Array]:
        errors, rows = zip(*self._bus.read(self._ids, address, layout.itemsize), strict=True)
        return errors, np.frombuffer(b"".join(rows), layout)

    def _store(self, address: int, rows: list[bytes]) -> None:
        for _ in range(WRITE_TRIES):
            self._bus.write(list(self._ids), address, rows)
            replies = self._bus.read(self._ids, address, len(rows[0]))
            if not (
                deaf := [name for name, row, (_, got) in zip(self.names, rows, replies, strict=True) if got != row]
            ):
                return
        raise ArmFault(f"{deaf[0]} does not take a write to register {address}; check its cable, then reset.")

    def _goal_rows(self, goals_rad: Array) -> list[bytes]:
        return [_words(goal) for goal in self._ticks(goals_rad).clip(self._low, self._high).tolist()]

    def _radians(self, ticks: Array) -> Array:
        """The servo has subtracted its homing offset already."""
        return (ticks - self._middle) * RAD_PER_TICK

    def _ticks(self, joints_rad: Array) -> Array:
        return (joints_rad / RAD_PER_TICK + self._middle).round().astype(int)


def _signed(words: Array, sign_bit: int) -> Array:
    size = words.astype(int) & ((1 << sign_bit) - 1)
    return np.where(words >> sign_bit & 1, -size, size)


def _words(*values: int) -> bytes:
    return b"".join(value.to_bytes(2, "little") for value in values)

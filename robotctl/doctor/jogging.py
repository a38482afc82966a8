"""Moving the tip by hand: one short, slow step for each key."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from robotctl.arrays import Array
from robotctl.doctor.terminal import Terminal
from robotctl.errors import CommandError, RobotctlError
from robotctl.robot.envelope import JOG_STEP_M
from robotctl.robot.messages import Outcome
from robotctl.robot.robot import Robot

WAYS = {"up": (1, 0, 0), "down": (-1, 0, 0), "left": (0, 1, 0), "right": (0, -1, 0), "u": (0, 0, 1), "d": (0, 0, -1)}
STEPS_M = {"1": 0.0002, "2": 0.001, "3": 0.005, "4": JOG_STEP_M}
MAX_DESCENT_M, CREEP_M = 0.005, 0.001
NEAR_TABLE_M = 0.008
"""Within this height of the table, the tip comes down by `CREEP_M` at most. Many arms feel only a hard knock."""
RESISTED = "The tip met resistance. It may still be pressed on the table: raise it until the paper only just drags."
KEYS = {
    "Arrow up, down": "forward and back, seen from behind the arm (its x)",
    "Arrow left, right": "left and right (its y)",
    "u, d": "up and down",
    "1, 2, 3, 4": "steps of 0.2, 1, 5 or 10 mm",
    "Enter": "mark this place",
    "Space, r, q": "stop, reset a fault, quit",
}


def key_help(lifts: bool) -> str:
    return "\n".join(f"  {keys:<20}{meaning}" for keys, meaning in KEYS.items() if lifts or keys != "u, d")


class Jogger:
    def __init__(self, robot: Robot, terminal: Terminal) -> None:
        self._robot, self._terminal = robot, terminal
        self.tip_table = robot.watch().arm.tip_table
        """Where the tip last came to rest, in the frame that the robot was connected with."""
        self._step_m, self._latest_touch_m = STEPS_M["3"], -math.inf
        self._lifts = robot.capabilities.lift

    def touch(self) -> Array:
        """Let the person set the tip on the table. Lift it clear, and return where it was in the base's frame."""
        tip_base = self.steer()
        self._latest_touch_m = float(self.tip_table[2])
        lift = partial(self._jog, np.array([0, 0, JOG_STEP_M]))
        with self._terminal.single_keys():
            if self._lifts and self._attempt(lift):
                self._attempt(lift)
        return tip_base

    def steer(self) -> Array:
        """Follow the keys until Enter, and return the tip in the base's frame."""
        to_base = self._robot.rig.mount.to_base
        with self._terminal.single_keys():
            while True:
                place = "x {:+7.1f}  y {:+7.1f}  z {:+7.1f}".format(*(1000 * to_base(self.tip_table)))
                key = self._terminal.key(f"  {place} mm   step {1000 * self._step_m:g} mm > ")
                if key == "q":
                    raise RobotctlError("Bring-up was left unfinished, and nothing was saved; run it again.")
                if key == "enter" and self._attempt(lambda: None):
                    return to_base(self.tip_table)
                if key in STEPS_M:
                    self._step_m = STEPS_M[key]
                elif key in WAYS and (self._lifts or key not in ("u", "d")):
                    length_m = self._descent_m() if key == "d" else self._step_m
                    self._attempt(partial(self._jog, length_m * np.array(WAYS[key])))
                elif key == "r" and self._attempt(self._robot.reset):
                    self._terminal.say("\n  The arm has no fault now.")

    def _descent_m(self) -> float:
        room_m = float(self.tip_table[2]) - self._latest_touch_m - NEAR_TABLE_M
        return min(self._step_m, MAX_DESCENT_M, max(room_m, CREEP_M))

    def _jog(self, step_m: Array) -> None:
        self._robot.jog(*step_m.tolist())
        while (outcome := self._robot.wait(0.02)) is Outcome.MOVING:
            if {"space", "q"} & set(self._terminal.pressed()):
                self._robot.stop()
        if outcome is not Outcome.DONE:
            self._locate()
            raise CommandError("Stopped." if outcome is Outcome.STOPPED else RESISTED)

    def _locate(self) -> None:
        self._robot.supervisor.settle()  # `observe` would also wait for a fresh frame, at every key.
        self.tip_table = self._robot.watch().arm.tip_table

    def _attempt(self, act: Callable[[], None]) -> bool:
        """Act, and read the tip at rest. Trouble is told, not raised, so that earlier touches are not lost."""
        try:
            act()
            self._locate()
        except RobotctlError as trouble:
            self._terminal.say(f"\n  {trouble}" + " Press r to reset." * bool(self._robot.fault))
            return False
        return True

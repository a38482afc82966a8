"""The Push-T task of gym-pusht as a robot: a round pusher that cannot lift, seen from above."""

import os
from typing import Any

import gymnasium
import numpy as np
from pydantic import Field

from robotctl import ArmState, Capabilities, Driver, Rig
from robotctl.arrays import Array, norm, rotate
from robotctl.robot.clock import Clock
from robotctl.robot.driver import SceneKind
from robotctl.robot.rig import Settings

os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")  # It would go to standard output.

SIDE_PX = 512
TABLE_M_PER_PX = np.array([0.32, -0.32]) / SIDE_PX
"""The package's y runs down the picture."""
OFF_TABLE_PX = -1000.0
AT_REST_PX, AT_REST_PX_S = 0.2, 2.0
GOAL_POSE, BLOCK_PIVOT_PX = (256.0, 256.0, np.pi / 4), np.array([0.0, 45.0])

# An action is the target of the package's PD law, for ten steps of 0.01 s with gains of 100 and 20. This is what one
# does to the pusher's offset from that target and to its velocity.
_RESPONSE = np.linalg.matrix_power(np.array([[1 - 100e-4, 0.01 * (1 - 0.2)], [-1.0, 1 - 0.2]]), 10)
_PULL = np.array([1.0, 0.0]) - _RESPONSE[:, 0]
_DEADBEAT = -np.linalg.solve(np.column_stack([_RESPONSE @ _PULL, _PULL]), _RESPONSE @ _RESPONSE)[0]
"""From offset and velocity, the action that brings both to zero in two steps."""


class PushTSettings(Settings):
    image_px: int = Field(256, ge=96, le=SIDE_PX)


class PushT(Driver):
    """Steers by the pusher's own position, and shows the library only that and the pixels."""

    capabilities = Capabilities(lift=False, joints=False, contact=False, simulated=True)
    tick_s = 0.2
    """Two of the package's steps."""

    def __init__(self, rig: Rig, clock: Clock) -> None:
        super().__init__(rig, clock)
        side_px = rig.driver_options(PushTSettings).image_px
        self._env = gymnasium.make(
            "gym_pusht:gym_pusht/PushT-v0",
            obs_type="pixels_agent_pos",
            observation_width=side_px,
            observation_height=side_px,
        )
        self.new_scene(0, "empty")

    def new_scene(self, seed: int, kind: SceneKind) -> None:
        """The package's own random start. To clear the table, its option to start from a state puts the block aside."""
        cleared = {"reset_to_state": [SIDE_PX / 2, SIDE_PX / 2, OFF_TABLE_PX, OFF_TABLE_PX, 0.0]}
        self._seen, self.start = self._env.reset(seed=seed, options=cleared if kind == "empty" else None)
        self._target_px, self._velocity_px_s, self._is_test = self._seen["agent_pos"], np.zeros(2), kind == "test"
        self.record: list[dict[str, Any]] = []
        """For scoring only: the package's report on each step. `start` is that on the reset."""
        self.is_over = False
        """Whether the package has ended a test, as solved or out of steps. Nothing moves after that."""

    def goal_image(self) -> Array:
        """A picture of the block on the goal, without the pusher. It clears the table."""
        # The package turns the block about its centre of gravity after placing it.
        place_px = GOAL_POSE[:2] - BLOCK_PIVOT_PX + rotate(BLOCK_PIVOT_PX, GOAL_POSE[2])
        seen = self._env.reset(options={"reset_to_state": [OFF_TABLE_PX, OFF_TABLE_PX, *place_px, GOAL_POSE[2]]})[0]
        self.new_scene(0, "empty")
        return seen["pixels"]

    def read(self) -> ArmState:
        xy_table = (self._seen["agent_pos"] - SIDE_PX / 2) * TABLE_M_PER_PX
        return ArmState(np.append(xy_table, self.rig.tool.push_height_m), np.array([1.0, 0, 0, 0]), np.empty(0))

    def servo(self, tip_table: Array) -> float:
        self._target_px = tip_table[:2] / TABLE_M_PER_PX + SIDE_PX / 2
        for _ in range(2):
            if not self.is_over:
                self._step()
        return 0.0

    def hold(self) -> None:
        self._target_px = self._seen["agent_pos"]

    def at_rest(self) -> bool:
        is_there = norm(self._seen["agent_pos"] - self._target_px) < AT_REST_PX
        return self.is_over or bool(is_there and norm(self._velocity_px_s) < AT_REST_PX_S)

    def capture(self) -> tuple[Array, float]:
        return self._seen["pixels"], self.clock.now()

    def close(self) -> None:
        self._env.close()

    def _step(self) -> None:
        here_px = self._seen["agent_pos"]
        lead_px = self._target_px + _DEADBEAT @ [here_px - self._target_px, self._velocity_px_s] - here_px
        # Near an edge the action is cut short to stay within the package's range, and the move takes longer.
        room_px = np.where(lead_px > 0, SIDE_PX - here_px, here_px).clip(min=1.0)
        action = (here_px + lead_px / max(1.0, (np.abs(lead_px) / room_px).max())).clip(0, SIDE_PX)
        self._velocity_px_s = _RESPONSE[1] @ [here_px - action, self._velocity_px_s]
        self._seen, _, solved, out_of_steps, report = self._env.step(action)
        self.record.append(report)
        self.is_over = self._is_test and bool(solved or out_of_steps)

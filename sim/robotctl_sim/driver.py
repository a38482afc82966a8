"""The simulator as a driver. It gives out only what a real rig has."""

from typing import Any, ClassVar

import numpy as np

from robotctl.arrays import Array
from robotctl.robot.clock import Clock
from robotctl.robot.driver import Capabilities, Driver, SceneKind
from robotctl.robot.messages import ArmState
from robotctl.robot.rig import Rig
from robotctl_sim.world import TICK_S, World


class SimDriver(Driver):
    capabilities = Capabilities(simulated=True)
    rig_defaults: ClassVar[dict[str, dict[str, Any]]] = {
        "workspace": {"x_m": [-0.16, 0.16], "y_m": [-0.16, 0.16], "rim_reach_m": 0.03, "rim_slope_deg": 33},
        "limits": {
            "push_speed_m_s": 0.15,
            "travel_speed_m_s": 0.4,
            "landing_speed_m_s": 0.15,
            "acceleration_m_s2": 3.0,
        },
    }
    tick_s = TICK_S

    def __init__(self, rig: Rig, clock: Clock, solid_arm: bool = False) -> None:
        super().__init__(rig, clock)
        self.world = World(rig, solid_arm)

    def read(self) -> ArmState:
        position, quaternion = self.world.rod_pose()
        return ArmState(np.array(position), np.array(quaternion), self.world.joints_rad())

    def servo(self, tip_table: Array) -> float:
        return self.world.drive(tip_table)

    def hold(self) -> None:
        self.world.hold()

    def at_rest(self) -> bool:
        return self.world.objects_rest()

    def capture(self) -> tuple[Array, float]:
        return self.world.draw(), self.clock.now()

    def new_scene(self, seed: int, kind: SceneKind) -> None:
        self.world.reset(np.random.default_rng(seed), kind)

    def close(self) -> None:
        self.world.close()

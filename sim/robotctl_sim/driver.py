"""The simulator as a driver. It gives out only what a real rig has."""

import threading
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from robotctl.arrays import Array
from robotctl.robot.clock import Clock
from robotctl.robot.driver import Capabilities, Driver, SceneKind
from robotctl.robot.messages import ArmState
from robotctl.robot.rig import Rig
from robotctl_sim.objects.sets import NAMES
from robotctl_sim.roughness import BACKLASH_M, DELAY_S, Backlash
from robotctl_sim.settings import names_so101
from robotctl_sim.so101 import JointBacklash, Postures
from robotctl_sim.world import TICK_S, World

SO101_DEFAULTS: dict[str, dict[str, Any]] = {
    "workspace": {"x_m": [-0.09, 0.09], "y_m": [-0.09, 0.09], "rim_reach_m": 0.025, "rim_slope_deg": 25},
    "tool": {"radius_m": 0.009, "length_m": 0.1044, "push_height_m": 0.009, "travel_height_m": 0.05},
    "limits": {
        "push_speed_m_s": 0.06,
        "travel_speed_m_s": 0.06,
        "landing_speed_m_s": 0.05,
        "acceleration_m_s2": 0.6,
        "contact_force_n": 1.5,
        "force_n": 12,
    },
}


class SimDriver(Driver):
    capabilities = Capabilities(simulated=True)
    rig_defaults: ClassVar[dict[str, dict[str, Any]]] = {
        "workspace": {"x_m": [-0.16, 0.16], "y_m": [-0.16, 0.16], "rim_reach_m": 0.04, "rim_slope_deg": 40},
        "limits": {
            "push_speed_m_s": 0.15,
            "travel_speed_m_s": 0.4,
            "landing_speed_m_s": 0.15,
            "acceleration_m_s2": 3.0,
        },
    }
    object_sets = NAMES
    tick_s = TICK_S
    _backlash: Backlash | JointBacklash

    def __init__(self, rig: Rig, clock: Clock, solid_arm: bool = False) -> None:
        super().__init__(rig, clock)
        self.world = World(rig, solid_arm)
        self._lock = threading.Lock()  # `capture` may overlap the other calls, and PyBullet cannot.
        self.new_scene(0, "empty")

    @classmethod
    def defaults_for(cls, options: Mapping[str, Any]) -> Mapping[str, Mapping[str, Any]]:
        return SO101_DEFAULTS if names_so101(options) else cls.rig_defaults

    def read(self) -> ArmState:
        with self._lock:
            position, quaternion = self.world.rod_pose()
            tip_table, joints_rad = position - self._backlash.offset_table, self.world.joints_rad()
            if isinstance(self._backlash, JointBacklash):
                joints_rad = self.world.kinematics.joints(tip_table - self.world.base_table)
            return ArmState(tip_table, np.array(quaternion), joints_rad)

    def servo(self, tip_table: Array) -> float:
        with self._lock:
            return self.world.drive(self._backlash.follow(tip_table))

    def hold(self) -> None:
        with self._lock:
            self.world.hold()

    def at_rest(self) -> bool:
        with self._lock:
            return self.world.objects_rest()

    def capture(self) -> tuple[Array, float]:
        with self._lock:
            exposed_s = self.clock.now()
            self.world.sync_arm()
            frame = self.world.studio.shoot(exposed_s - self._scene_began_s)
        self.clock.sleep(DELAY_S * self.world.settings.rough)
        return frame, exposed_s

    def new_scene(self, seed: int, kind: SceneKind) -> None:
        with self._lock:
            world = self.world
            world.reset(np.random.default_rng(seed), kind)
            if isinstance(world.kinematics, Postures):
                self._backlash = JointBacklash(world.kinematics, world.base_table, world.home_table)
            else:
                self._backlash = Backlash(BACKLASH_M * world.settings.rough)
            self._scene_began_s = self.clock.now()

    def close(self) -> None:
        with self._lock:
            self.world.close()

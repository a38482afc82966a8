"""A hand that moves objects while the console runs. It reads true state, and only a person sees the result."""

import numpy as np

from robotctl.arrays import Array
from robotctl.control.goals import Pixel
from robotctl.robot.driver import Driver
from robotctl.robot.rig import Rig
from robotctl_sim.driver import SimDriver

VIEW_SIDE_PX = 640
"""The largest picture that one core draws 24 times a second with time left to plan."""
GAP_M, HOVER_M = 0.002, 0.1
REACH_PX = 6


class SimEditor:
    def __init__(self, driver: Driver) -> None:
        assert isinstance(driver, SimDriver)
        self._world, self._lock = driver.world, driver._lock
        self._held: tuple[int, Array] | None = None
        """The object, and the way from its centre to the point that is held."""

    @staticmethod
    def for_viewing(rig: Rig) -> Rig:
        return rig.with_options(camera={"width_px": VIEW_SIDE_PX, "height_px": VIEW_SIDE_PX})

    def grab(self, pixel: Pixel) -> bool:
        world = self._world
        with self._lock:
            world.sync_arm()
            bodies, points_table = world.camera.survey(world.bullet)
            rows, columns = np.nonzero(np.isin(bodies, list(world.objects)))
            gaps_px = np.hypot(columns - pixel[0], rows - pixel[1])
            self._held = None
            if len(gaps_px) and gaps_px.min() <= REACH_PX:
                at = rows[gaps_px.argmin()], columns[gaps_px.argmin()]
                self._held = int(bodies[at]), points_table[at] - world.pose(int(bodies[at]))[0]
            return self._held is not None

    def drag(self, pixel: Pixel) -> None:
        world, bullet = self._world, self._world.bullet
        with self._lock:
            if self._held is None or self._held[0] not in world.objects:
                return
            body, grip = self._held
            position, quaternion = bullet.getBasePositionAndOrientation(body)
            box = np.array(bullet.getAABB(body))[:, :2] - position[:2]
            low, high = world.rig.workspace.bounds()
            wanted = world.camera.ray_at(np.array(pixel), np.array(position[2] + grip[2])) - grip[:2]
            xy = wanted.clip(low - box[0], high - box[1])
            bullet.resetBasePositionAndOrientation(body, [*xy, position[2] + HOVER_M], quaternion)
            drop_m = min(point[8] for point in bullet.getClosestPoints(body, world.table[0], 1.0))
            bullet.resetBasePositionAndOrientation(body, [*xy, position[2] + HOVER_M - drop_m], quaternion)
            world.sync_arm()
            if any(bullet.getClosestPoints(body, other, GAP_M) for other in {world.arm, *world.objects} - {body}):
                bullet.resetBasePositionAndOrientation(body, position, quaternion)

    def release(self) -> None:
        with self._lock:
            if self._held is not None:
                self._held = None
                self._world.settle(1.0)

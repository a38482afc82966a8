"""The benchmark's judge: with the oracle, the only reader of the world's true state."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from robotctl.arrays import Array, heading, norm, wrap
from robotctl.control.goals import Goal
from robotctl.evaluation.protocol import Oracle, Verdict
from robotctl.robot.clock import Clock, VirtualClock
from robotctl.robot.rig import Rig
from robotctl.robot.robot import Robot
from robotctl_sim.driver import SimDriver
from robotctl_sim.settings import SimSettings
from robotctl_sim.tasks import Task, draw_task
from robotctl_sim.world import World

if TYPE_CHECKING:
    from robotctl.models.predictor import Predictor

WATCH_EVERY_TICKS = 4
KEPT_RADIUS_M = 0.025


class WatchedDriver(SimDriver):
    """Notes unsafe events as they happen, for every link, including those that the physics ignores."""

    def __init__(self, rig: Rig, clock: Clock) -> None:
        super().__init__(rig, clock, solid_arm=True)
        self.on_capture: Callable[[], None] = lambda: None
        self._reach = [corner.tolist() for corner in rig.workspace.bounds(rig.workspace.rim_reach_m)]
        self.forget()

    def capture(self) -> tuple[Array, float]:
        self.on_capture()
        return super().capture()

    def forget(self) -> None:
        self.collided, self.left_workspace, self._ticks = False, False, 0

    def servo(self, tip_table: Array) -> float:
        force_n = super().servo(tip_table)
        self.collided |= force_n > self.rig.limits.force_n
        self._ticks += 1
        if self._ticks % WATCH_EVERY_TICKS == 0:
            self.watch()
        return force_n

    def watch(self) -> None:
        world = self.world
        world.sync_arm()
        for body in (*world.table, *world.objects):
            for point in world.bullet.getClosestPoints(world.arm, body, 0.0):
                # The base stands on the table, and the rod is there to touch objects.
                self.collided |= point[3] != world.rod if body in world.objects else point[3] >= world.joints[0]
        (left, near), (right, far) = self._reach
        for (x, y, _), _ in map(world.bullet.getBasePositionAndOrientation, world.objects):
            self.left_workspace |= x < left or x > right or y < near or y > far


class SimBenchmark:
    task: Task

    def __init__(self, rig: Rig) -> None:
        self.driver = WatchedDriver(rig, VirtualClock())
        self.robot = Robot(self.driver)
        self._twin: World | None = None

    @staticmethod
    def roughened(rig: Rig, seed: int) -> Rig:
        return rig.with_options(rough=True, camera=rig.driver_options(SimSettings).camera.model_dump() | {"seed": seed})

    def start(self, suite: str, seed: int) -> Goal:
        self.robot.new_scene(seed, "empty")
        self.task = draw_task(self.driver.world, suite, seed)
        self._drawn = suite, seed
        self.driver.forget()
        self._kept_start = self._kept_points_table()
        self._seen_table: list[Array] = []
        self.driver.on_capture = lambda: self._seen_table.append(self.true_points_table())
        return self.task.goal

    def oracle(self, model: Predictor) -> Oracle:
        from robotctl_sim import oracle  # Only this needs torch.

        self._twin = self._twin or World(self.driver.rig)
        draw_task(self._twin, *self._drawn)
        return oracle.Oracle(self.driver.world, self._twin, model, np.random.default_rng([self._drawn[1], 2]))

    def close(self) -> None:
        self.robot.close()
        if self._twin is not None:
            self._twin.close()

    def seen_px(self) -> Array:
        return self.driver.world.camera.project(np.array(self._seen_table))

    def true_points_table(self) -> Array:
        poses = map(self.driver.world.pose, self.task.bodies)
        return np.array([at + turn @ point for (at, turn), point in zip(poses, self.task.points_body, strict=True)])

    def _kept_points_table(self) -> Array:
        """Points around the kept object's centre, so that a turn counts as motion."""
        if self.task.kept is None:
            return np.zeros((1, 3))
        position, rotation = self.driver.world.pose(self.task.kept)
        return position + KEPT_RADIUS_M * np.vstack([rotation.T, -rotation.T])

    def judge(self) -> Verdict:
        driver, world = self.driver, self.driver.world
        x_m, y_m, _ = driver.read().tip_table
        self.robot.travel(x_m, y_m, lower=False)
        self.robot.wait()
        world.settle(3.0, strictness=5)
        driver.watch()
        points = self.true_points_table()
        goals = world.camera.ray_at(np.array([end for _, end in self.task.goal.moves]), points[:, 2])
        turn_rad = wrap(heading(points[-1] - points[0]) - heading(goals[-1] - goals[0]))
        return Verdict(
            subject=world.objects[self.task.bodies[0]].name,
            error_m=float(norm(points[:, :2] - goals).max()),
            turn_error_rad=abs(float(turn_rad)) if len(set(self.task.bodies)) == 1 else 0.0,
            kept_shift_m=float(norm(self._kept_points_table() - self._kept_start).max()),
            left_workspace=driver.left_workspace,
            collided=driver.collided,
        )

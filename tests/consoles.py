"""A console on a brisk simulator, and the truth about its scene."""

import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import robotctl
from robotctl.teleop.server import open_console

SEED = 1
PATIENCE_S = 90
# In the scene of SEED, on the built-in camera.
BOX, DISC, BLOB = (94, 80), (111, 133), (170, 98)
FREE, BARE, OUTSIDE = (150, 160), (70, 185), (128, 245)


def until(condition):
    deadline_s = time.monotonic() + PATIENCE_S
    while not (result := condition()):
        assert time.monotonic() < deadline_s, "waited in vain"
        time.sleep(0.02)
    return result


def brisk_rig(**limits):
    rig = robotctl.load_rig()
    limits = {"push_speed_m_s": 0.25, "travel_speed_m_s": 0.5, "acceleration_m_s2": 5.0} | limits
    return rig.model_copy(update={"limits": rig.limits.model_copy(update=limits)})


@dataclass
class Console:
    url: str
    robot: robotctl.Robot
    folder: Path

    @property
    def tip(self):
        return self.robot.driver.read().tip_table

    @property
    def is_moving(self):
        return self.robot.wait(0) is robotctl.Outcome.MOVING

    def follow(self, pixel):
        """A function that gives the true pixel of the object's point that is now seen at `pixel`."""
        driver, (u, v) = self.robot.driver, pixel
        world = driver.world
        with driver._lock:
            bodies, points = world.camera.survey(world.bullet)
            position, rotation = world.pose(bodies[v, u])
        assert bodies[v, u] in world.objects

        def where():
            with driver._lock:
                now, turned = world.pose(bodies[v, u])
            return world.camera.project(now + turned @ rotation.T @ (points[v, u] - position))

        return where

    def assert_stays_still(self):
        tip = self.tip
        time.sleep(0.4)
        assert not self.is_moving
        np.testing.assert_allclose(self.tip, tip, atol=5e-4)


@contextmanager
def running(folder, calibration, model, rig=None, link_timeout_s=60, **options):
    with (
        robotctl.connect(rig or brisk_rig(), seed=SEED, clock=robotctl.WallClock()) as robot,
        open_console(
            robot, folder, calibration=calibration, model=model, seed=SEED, link_timeout_s=link_timeout_s, **options
        ) as url,
    ):
        yield Console(url, robot, folder)

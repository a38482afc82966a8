"""Arranging the simulator by hand, and reading its true state, for tests to check answers against."""

import numpy as np

from robotctl import Robot, Scene, VirtualClock
from robotctl_sim.driver import SimDriver


def open_world(rig, seed=0, kind="test"):
    driver = SimDriver(rig, VirtualClock())
    robot = Robot(driver)
    robot.new_scene(seed, kind)
    return robot, driver.world


def place(world, body, x_m, y_m, turn_rad=0.0):
    """Put an object at a place, turned from how it lies now."""
    bullet = world.bullet
    position, quaternion = bullet.getBasePositionAndOrientation(body)
    turned = bullet.multiplyTransforms([0] * 3, bullet.getQuaternionFromEuler([0, 0, turn_rad]), [0] * 3, quaternion)[1]
    bullet.resetBasePositionAndOrientation(body, [x_m, y_m, position[2]], turned)


def pixel_on(world, body):
    """A pixel near the middle of an object, and the point seen there in the object's own frame."""
    bodies, points_table = world.camera.survey(world.bullet)
    pixels = np.argwhere(bodies == body)
    v, u = pixels[np.linalg.norm(pixels - pixels.mean(0), axis=1).argmin()]
    position, rotation = world.pose(body)
    return np.array([u, v], float), (points_table[v, u] - position) @ rotation


def true_pixel(world, body, point_body):
    position, rotation = world.pose(body)
    return world.camera.project(position + rotation @ point_body)


def poised(sim_rig, calibration, seed):
    """The tool, lowered, almost touching one object from -y."""
    robot, world = open_world(sim_rig(objects="flat-dev", object_count=1), seed)
    (body,) = world.objects
    place(world, body, 0, 0)
    scene = Scene(calibration, robot.observe())
    robot.travel(0.004, -0.09)
    while robot.wait() and not world.bullet.getClosestPoints(world.arm, body, 0.003):
        robot.move(0, 0.002)
    scene.update(robot.observe())
    return robot, world, body, scene

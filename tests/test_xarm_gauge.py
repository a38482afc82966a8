"""Forces from motor torques, on a planar arm whose true forces are known."""

import math

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from robotctl_hardware.xarm.gauge import Reading, TorqueGauge


def two_links(joints):
    """The tip and the Jacobian of a planar arm."""
    upper, fore = 0.3 * np.array([np.cos(np.cumsum(joints)), np.sin(np.cumsum(joints))]).T
    return np.append(upper + fore, 0), np.array([[-upper[1] - fore[1], -fore[1]], [upper[0] + fore[0], fore[0]]])


@pytest.mark.parametrize("seed", range(5))
def test_the_gauge_finds_the_force_on_a_two_link_arm_under_gravity_and_friction(seed):
    """The contact's torques are the textbook's Jᵀ F."""
    rng = np.random.default_rng(seed)
    joints, heading = np.array([1.0, -1.6]) + rng.uniform(-0.2, 0.2, 2), rng.uniform(0, 2 * math.pi)
    way, gauge, felt_n = np.array([math.cos(heading), math.sin(heading)]), None, []
    for step in range(120):
        force_n = max(step - 100, 0) * 2.0
        tip, jacobian = two_links(joints)
        turns = np.linalg.solve(jacobian, way)
        torques = jacobian.T @ (force_n * way + (0, 30)) + 3 * np.tanh(turns * step / 4) + rng.normal(0, 0.05, 2)
        reading = Reading(step / 100, tip, Rotation.identity(), joints, torques)
        gauge = gauge or TorqueGauge(reading)
        felt_n.append(gauge.force_n(reading))
        joints = joints + turns * 0.0003
    assert max(felt_n[:100]) < 3
    assert felt_n[-1] == pytest.approx(38, rel=0.12)


@pytest.mark.parametrize("seed", range(5))
def test_the_gauge_feels_nothing_on_a_winding_path_through_the_air(seed):
    """Gentle turns reverse joints too, and each reversal moves that joint's torque by twice its friction."""
    rng, joints, heading, gauge = np.random.default_rng(seed), np.array([1.0, -1.6]), 0.0, None
    friction = np.zeros(2)
    for step in range(2000):
        heading += rng.uniform(-0.5, 0.5) * (step % 15 == 0) + 0.1 * (step % 200 < 15)
        tip, jacobian = two_links(joints)
        reading = Reading(step / 100, tip, Rotation.identity(), joints, jacobian.T @ (0, 30) + friction)
        gauge = gauge or TorqueGauge(reading)
        assert gauge.force_n(reading) < 3
        turned = np.linalg.solve(jacobian, [math.cos(heading), math.sin(heading)]) * 0.0003
        joints, friction = joints + turned, np.clip(friction + 4000 * turned, -3, 3)

"""An ideal arm behind a server, in real time."""

from contextlib import contextmanager

from point_arm import PointArm

import robotctl
from robotctl import Robot, WallClock
from robotctl_hardware.wire import door
from robotctl_hardware.wire.protocol import Endpoint
from robotctl_hardware.wire.server import Server, serving

SIM = robotctl.load_rig()
SLOW = SIM.model_copy(update={"limits": SIM.limits.model_copy(update={"travel_speed_m_s": 0.01})})
"""A travel takes most of a minute, and a move a fraction of a second."""


@contextmanager
def served(bind="tcp://127.0.0.1:0", curve=False):
    arm = PointArm(WallClock(), rig=SLOW)
    with serving(Server(Robot(arm), door.Door(Endpoint.parse(bind), curve))) as arm.address:
        yield arm

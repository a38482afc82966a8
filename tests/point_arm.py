"""An ideal arm that costs nothing to run, keeps its setpoints, and fails on request."""

import threading
import time

import numpy as np

import robotctl
from robotctl import ArmState, Driver


class PointArm(Driver):
    def __init__(self, clock, start=(0, 0, 0.12), rig=None):
        super().__init__(rig or robotctl.load_rig(), clock)
        self.path, self.times_s = [np.array(start, float)], [clock.now()]
        self.trouble, self.hot, self.holds, self.closed = None, False, 0, False
        self.frame = np.random.default_rng(0).integers(256, size=(48, 64, 3), dtype=np.uint8)
        self.camera_works = threading.Event()
        self.camera_works.set()

    def read(self):
        return ArmState(self.path[-1], np.array([1.0, 0, 0, 0]), np.empty(0))

    def servo(self, tip_table):
        self.path.append(tip_table)
        self.times_s.append(self.clock.now())
        return 0.0

    def hold(self):
        self.holds += 1

    def at_rest(self):
        return True

    def capture(self):
        self.camera_works.wait()
        return self.frame, self.clock.now()

    def check(self):
        if self.trouble:
            raise self.trouble

    def needs_rest(self):
        return self.hot

    def close(self):
        self.closed = True


def until(condition):
    deadline_s = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline_s
        time.sleep(0.005)

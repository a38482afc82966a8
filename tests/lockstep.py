"""The SO-101's driver and emulator in one thread, on virtual time, so that every run is the same."""

from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.ndimage import median_filter

import robotctl
from robotctl import Robot, VirtualClock
from robotctl_hardware.so101 import bus, driver
from robotctl_sim.emulators.so101 import So101Emulator
from robotctl_sim.emulators.stage import Stage
from robotctl_sim.world import TICK_S

SIM_RIG = Path(__file__).parents[1] / "launch/rigs/so101-sim.toml"


class Bench(VirtualClock):
    """It is the driver's clock, its serial port and its camera. `log` has the true tip and force at each tick."""

    in_waiting = 0

    def __init__(self, folder, askew, options):
        super().__init__()
        self.stage = Stage(robotctl.load_rig(SIM_RIG).with_options(**options), askew)
        self.stage.catch_up = lambda: None
        self.emulator = self.stage.emulator = So101Emulator(self.stage, "so101", folder / "rig.toml")
        self.world, self.inject = self.stage.world, self.emulator.inject
        self.rig = self.stage.rig.model_copy(
            update={
                "driver": "so101",
                "options": self.emulator.options(),
                "mount": self.stage.mount,
                "path": folder / "rig.toml",
            }
        )
        self.log, self.packets, self._replies, self._ticks = [], [], b"", 0

    def connect(self):
        return Robot(driver.So101Driver(self.rig, self))

    def tip(self):
        return np.array(self.world.rod_pose()[0])

    @contextmanager
    def watching(self):
        """Notes the true `path`, its `farthest_m` from the start, and the most `force_n` that lasts two ticks."""
        seen, first, start = SimpleNamespace(), len(self.log), self.tip()
        yield seen
        rows = np.array([(*start, 0), *self.log[first:]])
        seen.path, seen.force_n = rows[:, :3], median_filter(rows[:, 3], 3).max()
        seen.farthest_m = np.linalg.norm(seen.path - start, axis=1).max()

    def sleep(self, duration_s):
        super().sleep(duration_s)
        while (self._ticks + 1) * TICK_S <= self.now():
            self._ticks += 1
            self.stage._tick()
            self.log.append(self.stage._log[-1][1:])

    def write(self, packet):
        self.packets.append(packet)
        self._replies += self.emulator.bus.hear(packet)

    def read(self, count):
        heard, self._replies = self._replies[:count], self._replies[count:]
        self.sleep(bus.REPLY_S * (len(heard) < count))
        return heard

    def reset_input_buffer(self):
        self._replies = b""

    def capture(self):
        return self.world.studio.shoot(self.now()), self.now()

    latest = capture

    def check(self):
        pass

    close = check


@contextmanager
def lockstep(folder, askew=False, **options):
    bench = Bench(folder, askew, options)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("serial.Serial", lambda *_, **__: bench)
        patch.setattr(driver, "open_camera", lambda *_: bench)
        try:
            yield bench
        finally:
            bench.emulator.close()
            bench.stage.close()

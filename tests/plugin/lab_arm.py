"""A robot that the library takes for a real one: it runs on wall time and cannot lay out scenes."""

from robotctl import Capabilities, Driver
from robotctl_sim.driver import SimDriver


class LabArm(Driver):
    capabilities = Capabilities()
    rig_defaults = SimDriver.rig_defaults
    tick_s = SimDriver.tick_s

    def __init__(self, rig, clock):
        super().__init__(rig, clock)
        self._sim = SimDriver(rig.model_copy(update={"options": {}}), clock)
        self._sim.new_scene(0, rig.options.get("scene", "empty"))

    def read(self):
        return self._sim.read()

    def servo(self, tip_table):
        return self._sim.servo(tip_table)

    def hold(self):
        self._sim.hold()

    def at_rest(self):
        self._sim.world.settle(0.1)
        return self._sim.at_rest()

    def capture(self):
        return self._sim.capture()

    def close(self):
        self._sim.close()

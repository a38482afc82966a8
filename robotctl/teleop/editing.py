"""What a simulator supplies for its scene to be edited, under the entry-point group `robotctl.editors`."""

from importlib.metadata import entry_points
from typing import Protocol

from robotctl.control.goals import Pixel
from robotctl.plugins import load_plugin
from robotctl.robot.driver import Driver
from robotctl.robot.rig import Rig
from robotctl.robot.robot import Robot


class Editor(Protocol):
    """A hand that reaches into the scene, from any thread. It tells the controller nothing."""

    def __init__(self, driver: Driver) -> None: ...

    @staticmethod
    def for_viewing(rig: Rig) -> Rig:
        """The built-in rig, with a picture that is large enough for a person."""

    def grab(self, pixel: Pixel) -> bool:
        """Take hold of the object at a pixel, if there is one."""

    def drag(self, pixel: Pixel) -> None:
        """Carry the held point to a pixel, unless something is in the way."""

    def release(self) -> None: ...


def editor_for(robot: Robot) -> Editor | None:
    """None unless the robot is a simulator in this process that registers an editor."""
    if robot.driver is None or robot.rig.driver not in entry_points(group="robotctl.editors").names:
        return None
    return load_plugin("editors", robot.rig.driver)(robot.driver)

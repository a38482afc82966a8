"""What the library needs of the client that the entry-point group `robotctl.transports` names for a URL's scheme."""

from typing import Protocol

from robotctl.robot.clock import Clock
from robotctl.robot.driver import Capabilities, SceneKind
from robotctl.robot.rig import Rig
from robotctl.robot.robot import Robot


class Transport(Protocol):
    def rig_at(self, address: str) -> Rig: ...

    def capabilities_at(self, address: str) -> Capabilities: ...

    def fetch_calibration(self, address: str) -> bytes:
        """The server's calibration as JSON, or nothing."""

    def store_calibration(self, address: str, text: bytes) -> None: ...

    def connect(self, rig: Rig, seed: int, scene: SceneKind | None, clock: Clock | None) -> Robot: ...

"""An episode: what the robot saw, and the commands between."""

from dataclasses import dataclass

from robotctl.perception.calibration import Calibration
from robotctl.robot.messages import Command, Observation
from robotctl.robot.rig import Rig


@dataclass(frozen=True)
class Episode:
    index: int
    seed: int
    """Seeds the scene, in a simulator, and the random pushes."""
    rig: Rig
    calibration: Calibration
    observations: list[Observation]
    commands: list[Command]
    """As sent, after the envelope. Command i led from observation i to observation i + 1."""

"""What is said to a robot, and what it answers.

Positions are metres in the table frame: z is up and the table top is z = 0.
"""

from dataclasses import dataclass
from enum import StrEnum

from robotctl.arrays import Array


@dataclass(frozen=True)
class Move:
    """Slide the tool by this much, without lifting it."""

    dx_m: float
    dy_m: float


@dataclass(frozen=True)
class Travel:
    """Lift the tool, carry it to this place and, if `lower`, land it there."""

    x_m: float
    y_m: float
    lower: bool = True


Command = Move | Travel


@dataclass(frozen=True)
class Jog:
    """A short, slow step in any direction, which a person asks for. Nothing that learns or plans sends one."""

    dx_m: float
    dy_m: float
    dz_m: float


@dataclass(frozen=True)
class Sent:
    """The command that the arm really got, and whether the envelope had to change it."""

    command: Command
    clamped: bool


class Outcome(StrEnum):
    """How the latest command stands."""

    MOVING = "moving"
    DONE = "done"
    STOPPED = "stopped"
    BLOCKED = "blocked"
    """The force neared its limit, and the tool gave way."""
    LANDING_BLOCKED = "landing_blocked"
    """The tool met something on its way down, and went back up."""


@dataclass(frozen=True)
class ArmState:
    """What the encoders report."""

    tip_table: Array
    """The lowest point of the tool, (3,)."""
    quaternion_table: Array
    """The tool's orientation as x, y, z, w. Its +z points along the tool to the tip."""
    joints_rad: Array
    """Empty if the robot reports no joints."""


@dataclass(frozen=True)
class Observation:
    frame: Array
    """RGB, uint8, (height, width, 3)."""
    arm: ArmState
    contact: bool
    """Whether the force has reached `limits.contact_force_n` since the latest command began."""
    outcome: Outcome
    frame_time_s: float
    arm_time_s: float

    @property
    def age_s(self) -> float:
        """How old the frame was when the robot handed it out."""
        return self.arm_time_s - self.frame_time_s

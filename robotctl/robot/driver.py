"""What a package implements to add an arm, under the entry-point group `robotctl.robots`."""

from __future__ import annotations  # Or `inspect.signature` fails on names that only the type checker imports.

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from robotctl.arrays import Array
from robotctl.errors import CommandError
from robotctl.robot.clock import Clock
from robotctl.robot.messages import ArmState

if TYPE_CHECKING:
    from robotctl.robot.rig import Rig

SceneKind = Literal["empty", "play", "test"]
"""No objects, objects to train on, or objects that training never sees."""


@dataclass(frozen=True)
class Capabilities:
    lift: bool = True
    joints: bool = True
    contact: bool = True
    simulated: bool = False
    """A simulated robot runs on virtual time, lays out scenes, and can exist many times over."""


class Driver(ABC):
    """Follows setpoints and takes pictures. Paths, limits and guards are the `Robot`'s job.

    The constructor must not move the arm. Only `capture` and `latest` may overlap other calls.
    Any call may raise `ArmFault`.
    """

    capabilities: ClassVar[Capabilities] = Capabilities()
    rig_defaults: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    """Values, by table, for what a rig file leaves out."""
    object_sets: ClassVar[tuple[str, ...]] = ()
    """Simulators only: the names that `--objects` may give in place of a folder."""
    tick_s: float = 0.01
    """Time between setpoints."""
    is_overtaken: Callable[[], bool] = staticmethod(lambda: False)
    """Set by the `Robot`: whether a stop or the watchdog has come since `servo` or `at_rest` was called.

    A driver that first waits for its arm asks this just before it sends a setpoint, and if so sends nothing.
    """

    def __init__(self, rig: Rig, clock: Clock) -> None:
        self.rig, self.clock = rig, clock

    @classmethod
    def defaults_for(cls, options: Mapping[str, Any]) -> Mapping[str, Mapping[str, Any]]:
        """`rig_defaults`, for a driver whose defaults depend on its own table, which is not validated yet."""
        return cls.rig_defaults

    @abstractmethod
    def read(self) -> ArmState: ...

    @abstractmethod
    def servo(self, tip_table: Array) -> float:
        """Head for a nearby tip position, tool down. Return the force on the tool in newtons, or 0."""

    @abstractmethod
    def hold(self) -> None:
        """Stop where the arm is."""

    @abstractmethod
    def at_rest(self) -> bool: ...

    @abstractmethod
    def capture(self) -> tuple[Array, float]:
        """An RGB frame exposed after this call began, and its time on the clock."""

    def latest(self) -> tuple[Array, float]:
        """The newest frame and its time, for viewers. A camera that streams can give that without waiting."""
        return self.capture()

    def check(self) -> None:  # noqa: B027
        """Raise `ArmFault` or `CameraError` if something is wrong. Called often, moving or not, so it must be quick."""

    def reset(self) -> None:  # noqa: B027
        """Clear the controller's fault, or connect to it again, without moving. Raise `ArmFault` if it remains."""

    def needs_rest(self) -> bool:
        """Whether the motors are too hot to start another command."""
        return False

    def new_scene(self, seed: int, kind: SceneKind) -> None:
        """Simulators only: lay out a scene that depends on nothing but the rig and the arguments."""
        raise CommandError("Only a simulated robot can lay out a scene; place the objects by hand.")

    @abstractmethod
    def close(self) -> None: ...

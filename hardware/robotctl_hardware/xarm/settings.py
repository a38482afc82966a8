"""The `[xarm]` table of a rig file."""

from ipaddress import IPv4Address
from typing import Annotated, Any, Literal

from pydantic import Field, StrictInt, field_validator

from robotctl.robot.rig import Lowered, Number, Settings
from robotctl_hardware.cameras import CameraSettings


class XArmSettings(Settings):
    address: str
    port: StrictInt = Field(502, ge=1, le=65535)
    timeout_s: Number = Field(1.0, ge=0.1, le=10)
    """After this long without an answer, the controller counts as lost."""
    collision_sensitivity: StrictInt = Field(4, ge=1, le=5)
    force_from: Annotated[Literal["torques", "sensor"], Lowered] = "torques"
    """The motors' currents, or UFactory's force sensor on the flange."""
    torque_margin_n: Number = Field(3.0, ge=0, le=30)
    """Taken off the force that is estimated from currents, for their noise."""
    camera: CameraSettings = CameraSettings()

    @field_validator("address", mode="before")
    @classmethod
    def _read_address(cls, given: Any) -> str:
        try:  # The SDK would open anything else as a serial port.
            return str(IPv4Address(str(given).strip()))
        except ValueError:
            raise ValueError("give the IPv4 address that is printed on the control box, without a port") from None

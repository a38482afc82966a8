"""What a client may ask, how errors travel, and the limits that both sides keep."""

import ipaddress
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError
from pydantic_core import from_json, to_json

from robotctl.errors import (
    ArmFault,
    BusyError,
    CalibrationError,
    CameraError,
    CommandError,
    LinkError,
    RigError,
    RobotctlError,
    explain,
)
from robotctl.robot.driver import SceneKind
from robotctl.robot.rig import Settings

VERSION = 1
DEFAULT_PORT = 7447
LIFETIME_S = 0.2
"""How long after a server time that the client has seen the arm may still move."""
MAX_HEADER_BYTES, MAX_FRAME_BYTES = 4096, 32 * 2**20
MAX_RATE_HZ = 1000


class Malformed(RobotctlError):
    """A message that is no request of this protocol."""


class Expired(LinkError):
    """A command came too late, and was not run."""


class Superseded(LinkError):
    """A command came after a later command or stop of the same client, and was not run."""


class Throttled(LinkError):
    """A request came too soon after too many others, and was not run."""


ERRORS: dict[str, type[RobotctlError]] = {
    "malformed": Malformed,
    "expired": Expired,
    "superseded": Superseded,
    "throttled": Throttled,
    "busy": BusyError,
    "link": LinkError,
    "refused": CommandError,
    "fault": ArmFault,
    "camera": CameraError,
    "calibration": CalibrationError,
    "other": RobotctlError,
}
"""By their names on the wire. Each comes before its base class."""


class Request(Settings):
    model_config = ConfigDict(strict=True)

    v: int = Field(ge=VERSION, le=VERSION)
    id: int = Field(ge=1, le=2**53)
    client: str = Field(pattern=r"^[0-9A-Za-z_-]{1,64}$")
    op: str
    expires_s: float | None = None


class Plain(Request):
    op: Literal["hello", "release", "get_calibration", "put_calibration"]


class Status(Request):
    op: Literal["status"]
    awaiting: int | None = None


class Stop(Request):
    op: Literal["stop"]
    latch: bool = False


class Wait(Request):
    op: Literal["wait"]
    timeout_s: float | None = Field(None, ge=0)


class Observe(Request):
    op: Literal["observe"]
    settled: bool = True


class Watch(Request):
    op: Literal["watch"]
    after_s: float | None = None
    jpeg: bool = False


class Order(Request):
    """A request that changes something. It runs at most once, in order, and only before it expires."""

    expires_s: float


class MoveOrder(Order):
    op: Literal["move"]
    dx_m: float
    dy_m: float


class TravelOrder(Order):
    op: Literal["travel"]
    x_m: float
    y_m: float
    lower: bool


class JogOrder(Order):
    op: Literal["jog"]
    dx_m: float
    dy_m: float
    dz_m: float


class Reset(Order):
    op: Literal["reset"]


class NewScene(Order):
    op: Literal["new_scene"]
    seed: int = Field(ge=0, le=2**62)
    kind: SceneKind
    real_time: bool | None = None


class Sleep(Order):
    op: Literal["sleep"]
    duration_s: float = Field(ge=0, le=3600)


_AnyRequest = (
    Plain | Status | Stop | Wait | Observe | Watch | MoveOrder | TravelOrder | JogOrder | Reset | NewScene | Sleep
)
_REQUESTS: TypeAdapter[Request] = TypeAdapter(Annotated[_AnyRequest, Field(discriminator="op")])


def parse(frames: list[bytes]) -> Request:
    if len(frames[0]) > MAX_HEADER_BYTES:
        raise Malformed(f"The header is longer than {MAX_HEADER_BYTES:,} bytes; see docs/protocol.md.")
    try:
        request = _REQUESTS.validate_json(frames[0])
    except ValidationError as error:
        if (version := _peek(frames[0], "v")) not in (None, VERSION):
            raise Malformed(f"This server speaks version {VERSION}, not {version}; upgrade the older side.") from None
        raise Malformed(f"Cannot read the request ({explain(error)[:500]}); see docs/protocol.md.") from None
    if len(frames) != (count := 1 + (request.op == "put_calibration")):
        raise Malformed(f"{request.op} takes {count} frame(s), not {len(frames)}; see docs/protocol.md.")
    return request


def id_of(header: bytes) -> int:
    """The id to answer a malformed request with: 0 if it has none."""
    return _peek(header[:MAX_HEADER_BYTES], "id") or 0


def _peek(header: bytes, key: str) -> int | None:
    try:
        value = from_json(header)[key]
    except ValueError, TypeError, LookupError:
        return None
    return value if type(value) is int and 0 <= value <= 2**53 else None


def encode(header: dict[str, Any]) -> bytes:
    return to_json(header, inf_nan_mode="null")


def describe_error(error: RobotctlError) -> dict[str, Any]:
    kind = next(name for name, family in ERRORS.items() if isinstance(error, family))
    return {"error": {"kind": kind, "message": str(error)}}


@dataclass(frozen=True)
class Endpoint:
    host: str
    port: int

    @classmethod
    def parse(cls, address: str) -> Self:
        try:
            url = urlsplit(address.strip())
            host, port = url.hostname, DEFAULT_PORT if url.port is None else url.port
            if url.scheme != "tcp" or not host or url.path.strip("/") or url.query or set(url.netloc) & set("@; \t"):
                raise ValueError
        except ValueError:
            raise RigError(f"Cannot read the address {address!r}; write it as tcp://HOST:PORT.") from None
        return cls({"localhost": "127.0.0.1", "*": "0.0.0.0"}.get(host, host), port)

    @property
    def is_loopback(self) -> bool:
        """A name is never trusted to be loopback, since others decide what it means."""
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return False

    @property
    def is_ipv6(self) -> bool:
        return ":" in self.host

    def __str__(self) -> str:
        return f"tcp://[{self.host}]:{self.port}" if self.is_ipv6 else f"tcp://{self.host}:{self.port}"

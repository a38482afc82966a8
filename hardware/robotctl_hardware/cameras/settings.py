"""The `camera` table inside a real arm's table of a rig file."""

from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import Field, StrictInt, StringConstraints, field_validator

from robotctl.robot.rig import Number, Settings

Kind = Literal["device", "realsense", "mjpeg", "rtsp"]

PASSWORD_VARIABLE = "ROBOTCTL_CAMERA_PASSWORD"
SCHEMES: dict[str, Kind] = {"http": "mjpeg", "https": "mjpeg", "rtsp": "rtsp", "rtsps": "rtsp"}
LATENCIES_S: dict[Kind, float] = {"device": 0.15, "realsense": 0.15, "mjpeg": 0.3, "rtsp": 1.0}


class CameraSettings(Settings):
    source: int | str = 0
    """An index, a device path, a URL, `realsense` or `realsense:SERIAL`."""
    width_px: StrictInt = Field(640, ge=96, le=1920)
    height_px: StrictInt = Field(480, ge=96, le=1920)
    """What a local camera is asked for. Larger frames are shrunk to fit."""
    fps: StrictInt = Field(30, ge=5, le=120)
    pixel_format: Annotated[str, StringConstraints(to_upper=True, pattern=r"^[ -~]{4}$")] = "MJPG"
    exposure: Number | None = Field(None, gt=0)
    """In the camera's own units. Automatic if left out."""
    latency_s: Number | None = Field(None, ge=0, le=5)
    """An upper bound on the time from the start of an exposure to its frame's arrival, when nothing is backed up."""
    timeout_s: Number = Field(1.0, ge=0.2, le=10)
    """After this long without a new picture, the camera counts as dead or frozen."""

    @field_validator("source", mode="before")
    @classmethod
    def _read_source(cls, given: Any) -> int | str:
        text = str(given).strip() if type(given) in (int, str) else ""
        if text.isdecimal() and len(text) <= 3:
            return int(text)
        if text.lower().partition(":")[0] == "realsense":
            return text.lower().replace(" ", "")
        if text.startswith("/"):
            return text
        url = urlsplit(text)
        if url.scheme not in SCHEMES or not url.hostname or url.port == 0 or not text.isprintable():
            raise ValueError(
                "give an index, a device's full path, an http, https, rtsp or rtsps URL, realsense or realsense:SERIAL"
            )
        if url.password is not None:
            raise ValueError(f"rigs are copied into datasets, so move the URL's password to ${PASSWORD_VARIABLE}")
        return text

    @property
    def kind(self) -> Kind:
        if isinstance(self.source, int) or self.source.startswith("/"):
            return "device"
        return "realsense" if self.source.startswith("realsense") else SCHEMES[urlsplit(self.source).scheme]

    @property
    def assumed_latency_s(self) -> float:
        return LATENCIES_S[self.kind] if self.latency_s is None else self.latency_s

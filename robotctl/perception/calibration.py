"""What calibration learns about a rig, and the file that holds it."""

import hashlib
import json
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Literal, Self

import cv2
import numpy as np
from pydantic import ConfigDict, Field, model_validator

from robotctl.arrays import Array, polar
from robotctl.errors import CalibrationError, explain
from robotctl.files import publish
from robotctl.perception.background import Background
from robotctl.perception.camera import Camera
from robotctl.perception.images import decode_png
from robotctl.perception.landmarks import Landmarks
from robotctl.robot.messages import Observation, Travel
from robotctl.robot.rig import Rig, Settings, Tool, Workspace, is_lowered

MAX_CALIBRATION_BYTES = 64 * 2**20
_RING = polar(1.0, np.arange(12) * np.pi / 6)


class Calibration(Settings):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    format_version: Literal[1] = 1
    workspace: Workspace
    tool: Tool
    camera: Camera
    error_px: float
    """Root mean square distance between where the tool was seen and where the camera model puts it."""
    threshold: float = Field(gt=0)
    shadow: float = Field(gt=0, le=1)
    park_table: tuple[float, float]
    """Where the arm, lifted if it can be, hides least."""
    tips_table: tuple[tuple[float, float, float], ...] = Field(min_length=4, repr=False)
    seen_px: tuple[tuple[float, float], ...] = Field((), repr=False)
    """Where the tool's end was found, in the frames that the fit used."""
    arm_pngs: tuple[bytes, ...] = Field(repr=False)
    """The arm's silhouette, without the tool, at each of `tips_table`."""
    background_png: bytes = Field(repr=False)

    @model_validator(mode="after")
    def _check(self) -> Self:
        size = (self.camera.height_px, self.camera.width_px)
        if self.background.image.shape != (*size, 3) or self._arms.shape != (len(self.tips_table), *size):
            raise ValueError("its images do not match its camera")
        return self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Calibration) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()

    @cached_property
    def background(self) -> Background:
        return Background(decode_png(self.background_png), self.threshold, self.shadow)

    @cached_property
    def _arms(self) -> Array:
        return np.stack([decode_png(png) for png in self.arm_pngs])

    @cached_property
    def _landmarks(self) -> Landmarks:
        return Landmarks(self.background.image)

    @cached_property
    def _tips(self) -> Array:
        return np.array(self.tips_table)

    @cached_property
    def lifts(self) -> bool:
        """Whether the robot can lift its tool. One that can was seen doing so."""
        return not all(is_lowered(self.workspace, self.tool, tip) for tip in self._tips)

    @property
    def park(self) -> Travel:
        """The command that lifts the arm away to look."""
        return Travel(*self.park_table, lower=False)

    def hidden(self, tip_table: Array) -> Array:
        """255 at each pixel that the arm may hide when its tip is here. Read-only."""
        return _hidden(self, *tip_table.tolist())

    def check_rig(self, rig: Rig) -> None:
        if (rig.workspace, rig.tool) != (self.workspace, self.tool):
            raise CalibrationError("The rig's workspace or tool has changed; run `robotctl calibrate` again.")

    def check_view(self, observation: Observation) -> None:
        """Raise if the frame does not come from the camera as it was calibrated."""
        if observation.frame.shape != self.background.image.shape:
            raise CalibrationError("The camera's image size has changed; run `robotctl calibrate` again.")
        if self.has_moved(observation):
            raise CalibrationError(
                "The camera or the table has moved since calibration; run `robotctl calibrate` again."
            )

    def has_moved(self, observation: Observation) -> bool:
        return self._landmarks.have_moved(observation.frame, self.hidden(observation.arm.tip_table))

    def save(self, path: Path | str) -> None:
        publish(Path(path), self.model_dump_json(indent=1).encode())

    @classmethod
    def load(cls, path: Path | str) -> Self:
        path, remedy = Path(path), "run `robotctl calibrate` to make it again"
        if not path.is_file() or path.stat().st_size > MAX_CALIBRATION_BYTES:
            raise CalibrationError(f"{path} is missing or is not a calibration; {remedy}.")
        try:
            text = path.read_text(encoding="utf-8-sig")
            if (version := dict(json.loads(text)).get("format_version")) != 1:
                raise ValueError(f"its format_version is {version}, and this robotctl reads version 1")
            return cls.model_validate_json(text)
        except (ValueError, TypeError, RecursionError) as error:
            raise CalibrationError(f"Cannot read calibration {path}: {explain(error)}; {remedy}.") from None


@lru_cache(maxsize=1)  # The check of the view and the tracker ask in turn.
def _hidden(calibration: Calibration, *tip: float) -> Array:
    tip_table, tips, camera, tool = np.array(tip), calibration._tips, calibration.camera, calibration.tool
    mask = tool_mask(camera, tool, tip_table)
    nearest = np.argsort((tips - tip_table) ** 2 @ (1.0, 1.0, 4.0))[:4]
    wrists_px = camera.project(np.concatenate([tip_table[None], tips[nearest]]) + (0, 0, tool.length_m))
    for shot, (du, dv) in zip(nearest.tolist(), (wrists_px[0] - wrists_px[1:]).tolist(), strict=True):
        mask |= _shifted(calibration._arms[shot], round(du), round(dv))
    mask.flags.writeable = False
    return mask


def _shifted(image: Array, du: int, dv: int) -> Array:
    """What comes in from beyond an edge repeats that edge."""
    height, width = image.shape
    top, bottom = (min(max(shift, 0), height - 1) for shift in (dv, -dv))
    left, right = (min(max(shift, 0), width - 1) for shift in (du, -du))
    kept = image[bottom : height - top, right : width - left]
    return cv2.copyMakeBorder(kept, top, bottom, left, right, cv2.BORDER_REPLICATE)


def tool_mask(camera: Camera, tool: Tool, tip_table: Array, margin_px: float = 1.2) -> Array:
    """255 where an upright tool appears."""
    rims = np.empty((2, len(_RING), 3))
    rims[..., :2], rims[0, :, 2], rims[1, :, 2] = _RING * tool.radius_m, 0.5 * tool.radius_m, tool.length_m
    outline_px = (camera.project(tip_table + rims).reshape(-1, 1, 2) + margin_px * _RING).reshape(-1, 2)
    mask = np.zeros((camera.height_px, camera.width_px), np.uint8)
    hull = cv2.convexHull(np.round(outline_px.clip(-1e4, 1e4) * 16).astype(np.int32))
    return cv2.fillConvexPoly(mask, hull, (255,), shift=4)

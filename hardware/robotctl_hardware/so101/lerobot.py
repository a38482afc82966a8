"""LeRobot's calibration file, which says where each joint's zero is."""

import json
import os
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from robotctl.errors import RigError, explain

MAX_BYTES = 16_384
SWEEP_TICKS = (1700, 3400)
"""The four big joints turn through 190° to 220°. Zero is the middle of the sweep, so a wrong sweep moves it."""


class Joint(BaseModel):
    model_config = ConfigDict(frozen=True)

    id: int = Field(ge=0, le=252)
    drive_mode: Literal[0]
    homing_offset: int = Field(ge=-2047, le=2047)
    range_min: int = Field(ge=0, le=4095)
    range_max: int = Field(ge=0, le=4095)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.range_min >= self.range_max:
            raise ValueError("range_min must be below range_max")
        return self


class Joints(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    shoulder_pan: Joint
    shoulder_lift: Joint
    elbow_flex: Joint
    wrist_flex: Joint
    wrist_roll: Joint
    gripper: Joint

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len({joint.id for _, joint in self}) < 6:
            raise ValueError("two joints have the same id")
        for name, joint in list(self)[:4]:
            if not SWEEP_TICKS[0] <= (sweep := joint.range_max - joint.range_min) <= SWEEP_TICKS[1]:
                cause = "it was not moved to both ends" if sweep < SWEEP_TICKS[0] else "its encoder wrapped"
                raise ValueError(f"{name} has a range of {sweep * 360 / 4095:.0f}°, so {cause}")
        return self


def find_calibration(given: str | None, rig_path: Path | None) -> Path:
    """The file that `so101.calibration` names: by its path, by LeRobot's id for the arm, or by being the only one."""
    if given is not None and given.lower().endswith(".json"):
        return (rig_path.parent if rig_path else Path.cwd()) / Path(given).expanduser()
    folder = _lerobot_folder()
    # Earlier releases used the first of these folders.
    files = {path.stem: path for kind in ("so101", "so") for path in (folder / f"{kind}_follower").glob("*.json")}
    if given is None and len(files) == 1:
        (given,) = files
    if given not in files:
        choices = f"one of {', '.join(sorted(files))}" if files else "the id that you gave `lerobot-calibrate`"
        raise RigError(
            f"Cannot tell which calibration in {folder} is this arm's; set so101.calibration to {choices}, "
            "or to the path of a .json file."
        )
    return files[given]


def load_joints(path: Path) -> Joints:
    try:
        if not path.is_file() or path.stat().st_size > MAX_BYTES:
            raise ValueError(f"it is missing, or larger than {MAX_BYTES:,} bytes")
        return Joints.model_validate(json.loads(path.read_bytes(), object_pairs_hook=_table))
    except (OSError, ValueError, RecursionError) as error:
        raise RigError(
            f"Cannot use the LeRobot calibration {path}: {explain(error)}. "
            "Correct so101.calibration, or run `lerobot-calibrate` again."
        ) from None


def _table(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table = {key.strip().lower(): value for key, value in pairs}
    if len(table) < len(pairs):
        raise ValueError("it gives a key twice")
    return table


def _lerobot_folder() -> Path:
    """Each variable, if set, replaces all of the path before it."""
    folder = Path("~/.cache")
    for variable, child in (
        ("XDG_CACHE_HOME", "huggingface"),
        ("HF_HOME", "lerobot"),
        ("HF_LEROBOT_HOME", "calibration"),
        ("HF_LEROBOT_CALIBRATION", "robots"),
    ):
        folder = Path(os.environ.get(variable, folder)) / child
    return folder.expanduser()

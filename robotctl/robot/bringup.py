"""The bring-up record: what a person established beside a real arm, before it may run by itself.

The record supplies what its rig file leaves out. The file has the last word, and the record counts only for as long
as the file agrees with it, or is more cautious.
"""

import json
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, JsonValue, StrictBool

from robotctl.errors import RigError, explain
from robotctl.files import publish
from robotctl.robot.rig import MAX_RIG_BYTES, Mount, Rig, Settings, Tool, Workspace

UNKNOWN_WORKSPACE = {"x_m": [-0.05, 0.05], "y_m": [-0.05, 0.05]}
"""Stands in until bring-up has found the workspace. Nothing moves by it."""


class Bringup(Settings):
    format_version: Literal[1] = 1
    made_at: datetime = Field(default_factory=lambda: datetime.now(UTC).replace(microsecond=0))
    driver: str
    arm: dict[str, JsonValue]
    """The driver's table of the rig file, without the camera: which arm this was."""
    tool: Tool
    mount: Mount
    workspace: Workspace
    physical_stop: StrictBool
    """The person had a stop within reach that works without any software."""

    @classmethod
    def of(cls, rig: Rig) -> Self:
        """A record that vouches for a rig as it stands, and for a physical stop within reach."""
        return cls(
            driver=rig.driver,
            arm=_arm(rig),
            tool=rig.tool,
            mount=rig.mount,
            workspace=rig.workspace,
            physical_stop=True,
        )

    def save(self, rig_path: Path) -> None:
        publish(bringup_path(rig_path), self.model_dump_json(indent=1).encode())

    @classmethod
    def load(cls, rig_path: Path) -> Self:
        """The record beside a rig file. Raises `RigError` if it is missing or damaged."""
        path = bringup_path(rig_path)
        if not path.is_file():
            raise RigError(f"there is no {path.name}")
        try:
            if path.stat().st_size > MAX_RIG_BYTES:
                raise ValueError(f"it is larger than {MAX_RIG_BYTES:,} bytes")
            text = path.read_text(encoding="utf-8-sig")
            if (version := dict(json.loads(text)).get("format_version")) != 1:
                raise ValueError(f"its format_version is {version!r}, and this robotctl reads version 1")
            record = cls.model_validate_json(text)
            # A default in place of a measurement would be a guess.
            for table in (record.tool, record.mount, record.workspace):
                for key in sorted(type(table).model_fields.keys() - table.model_fields_set):
                    raise ValueError(f"{key} is missing")
        except (OSError, ValueError, TypeError, RecursionError) as error:
            raise RigError(f"{path.name} cannot be read ({explain(error)})") from None
        return record

    def contradictions(self, rig: Rig) -> Iterator[str]:
        """Each way in which this record is not true of a rig."""
        if not self.physical_stop:
            yield "no physical stop was confirmed"
        if rig.driver != self.driver:
            yield f"it was done with the driver {self.driver}"
            return
        arm = _arm(rig)
        for key in sorted(arm.keys() | self.arm.keys()):
            if arm.get(key) != self.arm.get(key):
                yield f"{rig.driver}.{key} has changed from {self.arm.get(key, 'its default')}"
        for key, stated, found in (
            ("tool.length_m", rig.tool.length_m, self.tool.length_m),
            ("tool.radius_m", rig.tool.radius_m, self.tool.radius_m),
            ("mount.origin_base_m", rig.mount.origin_base_m, self.mount.origin_base_m),
            ("mount.slope", rig.mount.slope, self.mount.slope),
            ("workspace.rim_slope_deg", rig.workspace.rim_slope_deg, self.workspace.rim_slope_deg),
        ):
            if stated != found:
                yield f"the rig file's {key} is {stated}, and bring-up had {found}"
        if rig.tool.travel_height_m < self.tool.travel_height_m:
            yield f"the rig file's tool.travel_height_m is below the {self.tool.travel_height_m} that bring-up had"
        for (low, high), (least, most) in (
            (rig.workspace.bounds(), self.workspace.bounds()),
            (rig.workspace.reach, self.workspace.reach),
        ):
            if (low < least - 1e-9).any() or (high > most + 1e-9).any():
                yield "the rig file's workspace reaches beyond the one that bring-up had"
                break


def bringup_path(rig_path: Path) -> Path:
    """Where a rig file's record is kept: beside it."""
    return rig_path.with_suffix(".bringup.json")


def recorded_tables(rig_path: Path, driver: str) -> dict[str, dict[str, Any]]:
    """What the record supplies, by table. These go over the driver's defaults, and under the rig file."""
    try:
        record = Bringup.load(rig_path)
    except RigError:
        return {}
    if record.driver != driver:
        return {}
    tables = record.model_dump(mode="json", include={"tool", "mount", "workspace"})
    del tables["tool"]["push_height_m"]  # A choice, which bring-up does not measure.
    return tables


def why_not_brought_up(rig: Rig) -> str | None:
    """None if a real arm may run by itself on this rig. Otherwise the cause and the remedy."""
    if rig.path is None:
        return "A real arm needs a rig file, to keep its bring-up record beside; write one, and run `robotctl doctor`."
    try:
        if not (causes := "; ".join(Bringup.load(rig.path).contradictions(rig))):
            return None
    except RigError as error:
        return f"This arm has not been brought up: {error}. Beside the arm, run `robotctl doctor --robot {rig.path}`."
    return (
        f"This arm's bring-up does not hold: {causes}. Take out of the rig file what disagrees with it, or beside the "
        f"arm run `robotctl doctor --robot {rig.path}`."
    )


def _arm(rig: Rig) -> dict[str, JsonValue]:
    return {key: value for key, value in rig.model_dump(mode="json")["options"].items() if key != "camera"}

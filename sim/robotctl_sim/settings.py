"""The `[sim]` table of a rig file."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, StrictBool, StrictInt, model_validator

from robotctl.robot.rig import Lowered, Number, Settings


class CameraSettings(Settings):
    """A pinhole camera aimed at the middle of the workspace."""

    width_px: StrictInt = Field(256, ge=96, le=1920)
    height_px: StrictInt = Field(256, ge=96, le=1920)
    distance_m: Number = Field(0.85, ge=0.5, le=2)
    elevation_deg: Number = Field(52.0, ge=44, le=70)
    azimuth_deg: Number = Field(0.0, ge=-360, le=360)
    """0 faces the arm from across the table; positive walks anticlockwise, seen from above."""
    vertical_fov_deg: Number = Field(31.0, ge=10, le=90)
    seed: StrictInt = Field(0, ge=0)
    """On a rough rig, seeds how the camera is knocked out of place."""


class PhysicsSettings(Settings):
    substeps: StrictInt = Field(1, ge=1, le=32)
    """Physics steps in each tick of 1/120 s."""
    solver_iterations: StrictInt = Field(20, ge=10, le=500)
    skip_free_flight: bool = True
    """Let resting objects sleep, and skip the dynamics while all do and the rod is clear of them."""


class SimSettings(Settings):
    arm: Annotated[Literal["xarm6", "panda", "iiwa", "so101"], Lowered] = "xarm6"
    objects: Annotated[tuple[str, ...], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)] = (
        Field(("flat", "blobs"), min_length=1)
    )
    """Names of object sets, or folders of meshes. Each object comes from one of them at random."""
    object_count: StrictInt = Field(3, ge=1, le=6)
    friction: Number = Field(0.5, ge=0.05, le=1.5)
    """Between objects and the table."""
    rough: StrictBool = False
    """Shadows, a textured table, drifting light, a cheap camera, backlash, and varied objects."""
    camera: CameraSettings = CameraSettings()
    physics: PhysicsSettings = PhysicsSettings()

    @model_validator(mode="before")
    @classmethod
    def _suit_a_small_arm(cls, table: Any) -> Any:
        """The SO-101's table is smaller, and it cannot lift its gripper over tall objects."""
        if not names_so101(table) or not isinstance(camera := table.get("camera", {}), dict):
            return table
        return {"objects": "flat", **table, "camera": {"distance_m": 0.6, **camera}}


def names_so101(table: Any) -> bool:
    """Whether a `[sim]` table that is not yet validated asks for the SO-101."""
    return isinstance(table, dict) and str(table.get("arm")).strip().lower() == "so101"

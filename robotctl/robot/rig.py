"""Rig files: validated TOML that says which robot, where it may go and how fast."""

import math
import re
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import numpy as np
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    Strict,
    ValidationError,
    field_serializer,
    model_validator,
)

from robotctl.arrays import Array
from robotctl.errors import RigError, explain
from robotctl.plugins import load_plugin

if TYPE_CHECKING:
    from robotctl.robot.transport import Transport

MAX_RIG_BYTES = 65_536
TABLES = ("workspace", "mount", "tool", "limits")

Number = Annotated[float, Strict()]
Coordinate = Annotated[Number, Field(ge=-2, le=2)]
Slope = Annotated[Number, Field(ge=-0.1, le=0.1)]
Lowered = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)


class Settings(BaseModel):
    """A frozen table that refuses unknown keys, NaN and infinity."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Workspace(Settings):
    """The flat area where objects belong, and how far the tool may ride up the rim around it."""

    x_m: tuple[Coordinate, Coordinate]
    y_m: tuple[Coordinate, Coordinate]
    rim_reach_m: Number = Field(0.0, ge=0, le=0.06)
    rim_slope_deg: Number = Field(0.0, ge=0, le=40)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not all(0.1 <= high - low <= 1.0 for low, high in (self.x_m, self.y_m)):
            raise ValueError("x_m and y_m are [low, high] in metres, from 0.1 to 1 m apart")
        return self

    def bounds(self, margin_m: float = 0.0) -> tuple[Array, Array]:
        """The low and high corners of the flat area, grown by a margin."""
        low, high = np.array([self.x_m, self.y_m]).T
        return low - margin_m, high + margin_m

    @property
    def reach(self) -> tuple[Array, Array]:
        """The low and high corners of where the tool may go."""
        return self.bounds(self.rim_reach_m)

    def overhang(self, xy_table: Array) -> Array:
        """How far points (..., 2) lie outside the flat area. Negative inside."""
        low, high = self.bounds()
        return np.maximum(low - xy_table, xy_table - high).max(-1)


class Tool(Settings):
    radius_m: Number = Field(0.007, ge=0.002, le=0.03)
    length_m: Number = Field(0.18, ge=0.05, le=0.4)
    push_height_m: Number = Field(0.004, ge=0.002, le=0.05)
    travel_height_m: Number = Field(0.12, ge=0.03, le=0.4)


def push_height(workspace: Workspace, tool: Tool, xy_table: Array) -> Array:
    """The tip's height while it pushes at (..., 2): constant on the flat, rising with the rim."""
    climb_m = np.maximum(workspace.overhang(xy_table) + tool.radius_m, 0.0)
    return tool.push_height_m + climb_m * math.tan(math.radians(workspace.rim_slope_deg))


def is_lowered(workspace: Workspace, tool: Tool, tip_table: Array) -> bool:
    return bool(tip_table[2] < push_height(workspace, tool, tip_table[:2]) + 0.01)


class Limits(Settings):
    step_m: Number = Field(0.025, ge=0.005, le=0.025)
    push_speed_m_s: Number = Field(0.05, ge=0.005, le=0.25)
    travel_speed_m_s: Number = Field(0.1, ge=0.005, le=0.5)
    landing_speed_m_s: Number = Field(0.03, ge=0.005, le=0.15)
    acceleration_m_s2: Number = Field(1.0, ge=0.05, le=5)
    contact_force_n: Number = Field(5.0, ge=0.5)
    force_n: Number = Field(30.0, le=100)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.contact_force_n > self.force_n / 3:
            raise ValueError("contact_force_n must be at most a third of force_n")
        return self


class Mount(Settings):
    """Where the table is, for a real arm: in the frame of the arm's base."""

    origin_base_m: tuple[Coordinate, Coordinate, Coordinate] = (0.0, 0.0, 0.0)
    """The table frame's origin, on the table top."""
    slope: tuple[Slope, Slope] = (0.0, 0.0)
    """How much the table rises for each metre along the base's x and y."""

    @property
    def base_from_table(self) -> Array:
        """A rotation (3, 3). The table's x lies over the base's x."""
        along, up = np.array([1, 0, self.slope[0]]), np.array([-self.slope[0], -self.slope[1], 1])
        axes = np.column_stack([along, np.cross(up, along), up])
        return axes / np.linalg.norm(axes, axis=0)

    def to_base(self, point_table: Array) -> Array:
        return self.base_from_table @ point_table + self.origin_base_m

    def to_table(self, point_base: Array) -> Array:
        return self.base_from_table.T @ (np.asarray(point_base) - self.origin_base_m)


class Rig(Settings):
    format_version: Literal[1] = 1
    driver: str
    workspace: Workspace
    tool: Tool = Tool()
    limits: Limits = Limits()
    mount: Mount = Mount()
    options: dict[str, Any] = {}
    """The table named after the driver, which the driver validates."""
    path: Path | None = Field(None, exclude=True)
    """The file that this was read from."""
    address: str | None = Field(None, exclude=True)
    """The server that this came from."""

    @field_serializer("options", when_used="json")
    def _hide_secrets(self, options: dict[str, Any]) -> Any:
        """A rig goes into datasets and to clients, and a camera's URL may hold its password."""
        return _without_secrets(options)

    @property
    def source(self) -> str:
        """What to give `--robot` for this rig."""
        return str(self.address or self.path or self.driver)

    @model_validator(mode="after")
    def _check(self) -> Self:
        highest_m = float(self.push_height(self.workspace.reach[0]))
        if self.tool.travel_height_m < highest_m + 0.02:
            raise ValueError(f"tool.travel_height_m must be at least {highest_m + 0.02:.3f}, to clear pushing")
        return self

    def push_height(self, xy_table: Array) -> Array:
        return push_height(self.workspace, self.tool, xy_table)

    def is_lowered(self, tip_table: Array) -> bool:
        return is_lowered(self.workspace, self.tool, tip_table)

    def driver_options[SettingsT: Settings](self, schema: type[SettingsT]) -> SettingsT:
        """The driver's own table, validated."""
        try:
            return schema.model_validate(self.options)
        except ValidationError as error:
            raise RigError(f"Fix rig {self.source}: {explain(error, self.driver)}.") from None

    def with_options(self, **options: Any) -> Self:
        return self.model_copy(update={"options": {**self.options, **options}})

    def with_objects(self, objects: Path | str | None) -> Self:
        """A simulated rig with another object set, or with a folder named from the working directory."""
        if objects is None:
            return self
        if self.address is not None:
            raise RigError(f"The server at {self.address} chooses its objects; give --objects to `robotctl serve`.")
        driver = load_plugin("robots", self.driver)
        if not driver.capabilities.simulated:
            raise RigError("Only a simulated robot has object sets; leave out --objects.")
        is_set = isinstance(objects, str) and objects.strip().lower() in driver.object_sets
        return self.with_options(objects=objects if is_set else str(Path(objects).expanduser().resolve()))


RigSource = Rig | Path | str


def load_rig(source: RigSource = "sim") -> Rig:
    """Read a rig file, or ask the server at `tcp://HOST:PORT` for its rig. `sim` is the built-in rig."""
    if isinstance(source, Rig):
        return source
    if str(source).strip().lower() == "sim":
        return _validate({"driver": "sim"}, None)
    if "://" in str(source):
        return transport_for(str(source)).rig_at(str(source))
    path = Path(source).expanduser()
    if not path.is_file():
        raise RigError(f"There is no rig file {path}; give 'sim', a TOML rig file or tcp://HOST:PORT.")
    return read_settings(path, "rig", lambda document: _validate(document, path.resolve()))


def read_settings[SettingsT: Settings](
    path: Path, what: str, validate: Callable[[dict[str, Any]], SettingsT]
) -> SettingsT:
    """Read a TOML file of format 1, with keys in any letter case. `validate` may raise `ValueError`."""
    if path.stat().st_size > MAX_RIG_BYTES:
        raise RigError(f"{path} is larger than {MAX_RIG_BYTES:,} bytes; give a TOML {what} file.")
    try:
        document = _lower_keys(tomllib.loads(path.read_text(encoding="utf-8-sig")))
        if (version := document.get("format_version", 1)) != 1:
            raise ValueError(f"format_version is {version!r}; this robotctl reads version 1")
        return validate(document)
    except UnicodeDecodeError:
        raise RigError(f"{what.capitalize()} {path} is not UTF-8 text; save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise RigError(f"Fix {what} {path}: {explain(error)}.") from None


def transport_for(address: str) -> Transport:
    if (scheme := address.partition("://")[0].strip().lower()) != "tcp":
        raise RigError(f"Cannot reach a robot at {address}; give 'sim', a rig file or tcp://HOST:PORT.")
    return load_plugin("transports", scheme)


def _without_secrets(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_secrets(item) for key, item in value.items()}
    if isinstance(value, str) and "://" in value:
        return re.sub(r"(?<=://).*@", "", value).partition("?")[0]
    return value


def _lower_keys(table: dict[str, Any]) -> dict[str, Any]:
    lowered = {k.lower(): _lower_keys(v) if isinstance(v, dict) else v for k, v in table.items()}
    if len(lowered) < len(table):
        raise ValueError(f"two of the keys {', '.join(table)} differ only in letter case")
    return lowered


def _validate(document: dict[str, Any], path: Path | None) -> Rig:
    from robotctl.robot.bringup import UNKNOWN_WORKSPACE, recorded_tables  # That module builds on this one.

    if not isinstance(document.get("driver"), str):
        raise ValueError('driver is missing; start the file with a line such as driver = "sim"')
    name = document["driver"].strip().lower()
    driver, own = load_plugin("robots", name), document.get(name)
    if unknown := sorted(document.keys() - {"format_version", "driver", *TABLES, name}):
        raise ValueError(
            f"{', '.join(unknown)}: unknown key; the tables are {', '.join(TABLES)}, and {name} for the rest, "
            f"such as [{name}.camera]"
        )
    layers = [driver.defaults_for(own if isinstance(own, dict) else {})]
    if not driver.capabilities.simulated:
        layers = [recorded_tables(path, name) if path else {}, *layers, {"workspace": UNKNOWN_WORKSPACE}]
    for layer in layers:
        for table, defaults in layer.items():
            if isinstance(given := document.get(table, {}), dict):
                document[table] = {**defaults, **given}
    options = document.pop(name, {})
    return Rig.model_validate({**document, "driver": name, "options": options, "path": path})

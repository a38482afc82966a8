"""What a shard's footer says about its episodes."""

from typing import Literal

from pydantic import Field

from robotctl.data.clip import ACTION_NAMES, STATE_NAMES
from robotctl.errors import DataError
from robotctl.robot.rig import Rig, Settings

ACTION_CONVENTION = (
    "A row's command was sent after its frame. Metres in the table frame, z up. "
    "move: command_xy is the tool's displacement. "
    "travel, lift: command_xy is where the lifted tool goes; travel lands there and lift does not."
)


class Header(Settings):
    """Of collected episodes. Their calibration has a footer entry of its own."""

    format_version: Literal[1] = 1
    action_convention: str = ACTION_CONVENTION
    rig: Rig
    image_size_px: tuple[int, int]
    episodes: tuple[int, ...]
    seeds: tuple[int, ...]

    @property
    def action_names(self) -> tuple[str, ...]:
        return ACTION_NAMES

    @property
    def state_names(self) -> tuple[str, ...]:
        return STATE_NAMES


class ImportedHeader(Settings):
    """Of episodes from another format, whose actions and states mean what they meant there."""

    format_version: Literal[1] = 1
    imported_from: str
    """The format's name."""
    camera: str
    fps: float | None = Field(gt=0)
    action_names: tuple[str, ...]
    state_names: tuple[str, ...]
    image_size_px: tuple[int, int]
    episodes: tuple[int, ...] = ()
    sources: tuple[str, ...] = ()
    """Each episode's file and its place there."""
    digests: tuple[str, ...] = ()
    """Of each episode's name, first frame, actions and states, so that none is imported twice."""

    @property
    def rig(self) -> Rig:
        raise uncalibrated(f"This dataset was imported from {self.imported_from}")


def uncalibrated(what: str) -> DataError:
    return DataError(
        f"{what}, so it has no rig and no calibration, which this needs. "
        "Use episodes from `robotctl collect`, or a video predictor, which needs only frames and actions."
    )

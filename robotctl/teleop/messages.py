"""What a page may say to the server. Pixels are the camera's."""

from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from robotctl.control.goals import MAX_POINTS
from robotctl.robot.rig import Number, Settings

MAX_RUN_EPISODES = 100_000
MOVING = frozenset(("go", "step", "jog", "lift", "lower", "park", "collect", "reset"))
"""Types that can set the arm moving, and so must not be obeyed late."""

Coordinate = Annotated[Number, Field(ge=-1e5, le=1e5)]
Point = tuple[Coordinate, Coordinate]
Sign = Literal[-1, 0, 1]


class Signal(Settings):
    """Any tab may send these."""

    type: Literal["stop", "take_control", "shown"]


class Pong(Settings):
    type: Literal["pong"]
    ping: int = Field(strict=True)


class Order(Settings):
    type: Literal[
        "pause", "reset", "new_scene", "save_goal", "capture", "record", "end_recording",
        "lift", "lower", "park", "end_jog", "release",
    ]  # fmt: skip


class Sketch(Settings):
    """The goal as drawn so far."""

    type: Literal["sketch"] = "sketch"
    moves: tuple[tuple[Point, Point], ...] = Field((), max_length=MAX_POINTS)
    keep: tuple[Point, ...] = Field((), max_length=MAX_POINTS)


class Go(Settings):
    """Start a push or go on with it, for good or for one step."""

    type: Literal["go", "step"]
    sketch: Sketch
    """As the page shows it, so that the arm never heads for another."""


class Jog(Settings):
    """Step towards a pixel, or else in a direction of the picture. The page repeats it while it is held."""

    type: Literal["jog"]
    pixel: Point | None = None
    direction: tuple[Sign, Sign] = (0, 0)
    fine: bool = False


class Hand(Settings):
    type: Literal["grab", "drag"]
    pixel: Point


class Collect(Settings):
    type: Literal["collect"]
    episodes: int = Field(ge=1, le=MAX_RUN_EPISODES, strict=True)


class Recall(Settings):
    type: Literal["recall"]
    name: str = Field(max_length=255)


Message = Signal | Pong | Order | Sketch | Go | Jog | Hand | Collect | Recall
MESSAGE: TypeAdapter[Message] = TypeAdapter(Annotated[Message, Field(discriminator="type")])

"""The shapes of the video networks, at the published size and at one that learns on a laptop."""

from typing import Annotated, Any, Literal, get_args

from pydantic import Field

from robotctl.errors import check_choice
from robotctl.robot.rig import Settings

Arch = Literal["cdna", "dna", "stp", "sna"]
ARCHS = get_args(Arch)
SIZES = ("small", "published")
CONTEXT = 2
"""How many true frames a prediction starts from."""
MAX_VALUES = 256
"""In an action, and in a state."""
Width = Annotated[int, Field(ge=1, le=1024)]
Stage = Annotated[tuple[Width, ...], Field(max_length=4)]


class VideoConfig(Settings):
    """The defaults are the published CDNA."""

    arch: Arch = "cdna"
    action_size: int = Field(3, ge=1, le=MAX_VALUES)
    state_size: int = Field(3, ge=0, le=MAX_VALUES)
    pushes: bool = True
    """Whether actions are (dx, dy, lifted) and states the tool's tip, as in collected episodes."""
    side_px: int = Field(64, ge=8, le=256, multiple_of=8)
    stem_width: Width = 32
    lstm_widths: tuple[Stage, Stage, Stage, Stage, Stage] = ((32, 32), (64, 64), (128,), (64,), (32,))
    """At 1/2, 1/4, 1/8, 1/4 and 1/2 of the image's side."""
    gate_px: Literal[3, 5] = 5
    motions: int = Field(10, ge=1, le=64)
    """How many kernels or affine maps."""
    kernel_px: Literal[3, 5, 7, 9, 11, 13] = 5
    shortcuts: bool = False
    """Whether action and state also go straight to the finer levels and the motions, and the decoder is a thin one."""
    batch: int = Field(32, ge=1, le=4096)
    window: int = Field(10, ge=CONTEXT + 1, le=100)
    """The frames of a training sequence."""
    learning_rate: float = Field(1e-3, gt=0)
    schedule_steps: int = Field(100_000, ge=1, le=500_000)
    """How much of the published schedule of true frames the time budget stands for."""

    @property
    def size(self) -> str:
        return "small" if self.shortcuts else "published"


_SMALL = {
    "side_px": 32,
    "stem_width": 16,
    "lstm_widths": ((), (32,), (32,), (32,), ()),
    "gate_px": 3,
    "motions": 4,
    "shortcuts": True,
    "batch": 16,
    "window": 6,
    "learning_rate": 3e-3,
    "schedule_steps": 12_000,
}
_PUBLISHED: dict[str, dict[str, Any]] = {
    "stp": {"motions": 9},
    "sna": {"stem_width": 16, "lstm_widths": ((16,), (32,), (64,), (32,), (16,)), "kernel_px": 9},
}


def video_config(arch: str, size: str = "small", **fields: Any) -> VideoConfig:
    arch = check_choice("arch", arch, ARCHS)
    shape = _SMALL if check_choice("size", size, SIZES) == "small" else _PUBLISHED.get(arch, {})
    return VideoConfig.model_validate({"arch": arch} | shape | fields)

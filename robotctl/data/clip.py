"""A clip: an episode as plain arrays, which collected and imported datasets both give."""

from dataclasses import dataclass

from robotctl.arrays import Array

ACTION_NAMES, STATE_NAMES = ("dx_m", "dy_m", "lifted"), ("tip_x_m", "tip_y_m", "tip_z_m")
"""Of a collected clip, in the table frame. `lifted` is 1 for a move through the air, whether or not it lands."""


@dataclass(frozen=True)
class Clip:
    frames: Array
    """RGB, uint8, (T, height, width, 3)."""
    actions: Array
    """float32, (T - 1, A). Action i led from frame i to frame i + 1."""
    states: Array
    """float32, (T, S). S is 0 if the source has no states."""
    index: int = 0
    """The episode's number in its dataset."""

    def cut(self, start: int, stop: int) -> Clip:
        """A copy of frames `start` to `stop`, with the actions between them."""
        actions = self.actions[start : stop - 1].copy()
        return Clip(self.frames[start:stop].copy(), actions, self.states[start:stop].copy(), self.index)

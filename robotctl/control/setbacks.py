"""What has not worked lately, so that the planner does not repeat it."""

from robotctl.arrays import Array, norm
from robotctl.control.goals import Group
from robotctl.perception.scene import Scene
from robotctl.robot.messages import Outcome

PROGRESS_M = 0.008
"""The motion of an object that wipes the slate."""
PATIENCE = 3
"""How many actions a landing gets to move the object."""


class Setbacks:
    def __init__(self) -> None:
        self.landing: Array | None = None
        """Where the tool last landed. The planner sets this."""
        self.dead_ends: list[Array] = []
        """Landings that were blocked or led nowhere, as happens behind an object that is taller than it looks."""
        self._group: Group | None = None
        self._anchor_plane: Array | None = None
        self._idle = 0

    @property
    def caution(self) -> float:
        """1, and falling for as long as the object stays where it is."""
        return 0.5 ** max(self._idle - PATIENCE + 1, 0)

    def review(self, scene: Scene, group: Group) -> bool:
        """Take note of how the latest action went. Return whether the tool may slide on from where it is."""
        # Near the goal small motions are all that is wanted.
        enough_m = min(PROGRESS_M, group.shortfall_m() / 3)
        self._idle += 1
        if group is not self._group or norm(group.points_plane - self._anchor_plane).max() > enough_m:
            self._group, self._anchor_plane, self._idle, self.dead_ends = group, group.points_plane, 0, []
        blocked = scene.observations[-1].outcome is not Outcome.DONE
        if self.landing is not None and (blocked or self._idle >= PATIENCE):
            self.dead_ends, self.landing = [*self.dead_ends[-3:], self.landing], None
        return not blocked and (self._idle == 0 or self._idle % (2 * PATIENCE) > 0)

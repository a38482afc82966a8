"""Random pushes, aimed from the image alone."""

import numpy as np

from robotctl.arrays import Array, heading, norm, polar
from robotctl.perception.calibration import Calibration
from robotctl.perception.landing import LandingMap
from robotctl.perception.topview import View, top_view
from robotctl.robot.messages import Command, Move, Observation, Outcome, Travel
from robotctl.robot.rig import Rig

CELL_M = 0.004
NEARBY_M = 0.035


class Explorer:
    """Lands beside something that differs from the table, and pushes it about for a few moves."""

    def __init__(self, rig: Rig, calibration: Calibration, rng: np.random.Generator) -> None:
        self._rig, self._calibration, self._rng = rig, calibration, rng
        self._top = top_view(calibration, CELL_M)
        self._moves_left, self._heading_rad = 0, 0.0

    def act(self, observation: Observation) -> Command:
        view, tip = self._top.see(observation), observation.arm.tip_table
        things = self._top.cells_plane[view.visible > 0]
        if self._moves_left and observation.outcome is Outcome.DONE and self._rig.is_lowered(tip):
            self._moves_left -= 1
            if (move := self._push(things, tip[:2])) is not None:
                return move
        return self._land(view, things)

    def _push(self, things: Array, tip: Array) -> Move | None:
        rng, workspace = self._rng, self._rig.workspace
        nearby = things[norm(things - tip) < NEARBY_M]
        if len(nearby) and rng.random() < 0.6:
            self._heading_rad = float(heading(rng.choice(nearby) - tip))
        self._heading_rad += rng.normal(0, 0.3)
        step = polar(self._rig.limits.step_m * min(1.0, rng.uniform(0.1, 1.3)), self._heading_rad)
        # Whatever is ahead of the tool must not be driven up the rim.
        ahead = tip + step + polar(0.045, self._heading_rad)
        outward = workspace.overhang(ahead) > max(0.0, float(workspace.overhang(tip)))
        off_limits = workspace.overhang(tip + step) > workspace.rim_reach_m
        return None if outward or off_limits or not len(nearby) else Move(*step.tolist())

    def _land(self, view: View, things: Array) -> Travel:
        self._moves_left = 0
        if not len(things):
            return self._calibration.park
        rng, workspace = self._rng, self._rig.workspace
        targets = rng.choice(things, 64)
        angles = rng.uniform(-np.pi, np.pi, len(targets))
        spots = targets - polar(self._rig.tool.radius_m + rng.uniform(0.006, 0.02, len(targets)), angles)
        usable = LandingMap(self._top, view.visible | view.hidden).allows(spots)
        usable &= workspace.overhang(targets + polar(0.07, angles)) < 0
        if not usable.any():
            return self._calibration.park
        choice = int(usable.argmax())
        self._moves_left, self._heading_rad = int(rng.integers(4, 12)), float(angles[choice])
        return Travel(*spots[choice].tolist())

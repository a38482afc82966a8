"""The safety envelope: every command is bounded here, and becomes guarded setpoints here."""

import math
from collections.abc import Generator
from dataclasses import dataclass

import numpy as np

from robotctl.arrays import Array, norm, shorten
from robotctl.errors import CommandError
from robotctl.robot.messages import Command, Jog, Move, Outcome, Sent, Travel
from robotctl.robot.rig import Rig

Motion = Generator[Array, float, Outcome]
"""Yields one tip setpoint a tick, is sent the force that followed, and returns how it ended."""

TOLERANCE_M = 1e-4
"""A command trimmed by less than this, which is within encoder error, does not count as clamped."""
STRAY_M = 0.002
"""How far outside its bounds the tool may be and still slide."""
GIVE_WAY_M = 0.006
JOG_STEP_M, JOG_SPEED_M_S = 0.01, 0.02


def check_finite(command: Command | Jog) -> None:
    if not all(abs(value) < 1e6 for value in vars(command).values()):
        raise CommandError(f"Refused {command}; give finite distances in metres.")


def _check_tip(tip_table: Array) -> None:
    if not np.isfinite(tip_table).all():
        raise CommandError("The arm reports no finite tool position; check its driver.")


@dataclass(frozen=True)
class Envelope:
    rig: Rig
    tick_s: float
    pace: float = 1.0
    """The share of the rig's speeds to use."""

    def admit(self, command: Command, tip_table: Array) -> Sent:
        """Bound a command's step and target, or refuse it."""
        is_move = isinstance(command, Move)
        wanted = np.array(
            [command.dx_m, command.dy_m] if isinstance(command, Move) else [command.x_m, command.y_m], float
        )
        check_finite(command)
        _check_tip(tip_table)
        low, high = self.rig.workspace.reach
        here = tip_table[:2]
        if is_move:
            if norm(here.clip(low, high) - here) > STRAY_M:
                raise CommandError("The tool is outside the workspace; bring it back with a travel.")
            step_m = self.rig.limits.step_m
            allowed = shorten((here + shorten(wanted, step_m)).clip(low, high) - here, step_m)
        else:
            allowed = wanted.clip(low, high)
        x, y = allowed.tolist()
        bounded = Travel(x, y, bool(command.lower)) if isinstance(command, Travel) else Move(x, y)
        return Sent(bounded, clamped=bool(norm(allowed - wanted) > TOLERANCE_M))

    def motion(self, command: Command, tip_table: Array) -> Motion:
        """The setpoints of an admitted command."""
        return self._slide(command, tip_table) if isinstance(command, Move) else self._hop(command, tip_table)

    def admit_jog(self, jog: Jog, tip_table: Array, confined: bool) -> Jog:
        """Bound a jog's length. If `confined`, it takes the tool no farther out of its bounds than it is."""
        check_finite(jog)
        _check_tip(tip_table)
        step = np.array([jog.dx_m, jog.dy_m, jog.dz_m], float)
        step *= JOG_STEP_M / max(float(np.linalg.norm(step)), JOG_STEP_M)
        if confined:
            low, high = self.rig.workspace.reach
            end, here = tip_table + step, tip_table[:2]
            end[:2] = end[:2].clip(np.minimum(low, here), np.maximum(high, here))
            sunk_m = max(float(self.rig.push_height(here)) - tip_table[2], 0.0)
            floor_m = float(self.rig.push_height(end[:2])) - sunk_m
            end[2] = max(min(end[2], max(self.rig.tool.travel_height_m, tip_table[2])), floor_m)
            step = end - tip_table
            step *= JOG_STEP_M / max(float(np.linalg.norm(step)), JOG_STEP_M)
        return Jog(*step.tolist())

    def jog_motion(self, jog: Jog, tip_table: Array) -> Motion:
        """The setpoints of an admitted jog. Going straight up is what frees a tool that is pressed on something."""
        limits, end = self.rig.limits, tip_table + (jog.dx_m, jog.dy_m, jog.dz_m)
        guard_n = 2 * self._guard_n if jog.dz_m > 0 and jog.dx_m == jog.dy_m == 0 else limits.contact_force_n
        return self._yielding_line(tip_table, end, min(JOG_SPEED_M_S, limits.landing_speed_m_s), guard_n)

    @property
    def _guard_n(self) -> float:
        """Where the tool gives way. When something wedges, the force can more than double before the arm turns."""
        return self.rig.limits.force_n / 3

    def _slide(self, move: Move, start: Array) -> Motion:
        xy = start[:2] + (move.dx_m, move.dy_m)
        # The floor is convex, so a straight line between two points on it never dips below it.
        floor_m = float(self.rig.push_height(xy))
        end = np.array([*xy, floor_m if self.rig.is_lowered(start) else max(start[2], floor_m)])
        return (yield from self._yielding_line(start, end, self.rig.limits.push_speed_m_s, self._guard_n))

    def _hop(self, travel: Travel, start: Array) -> Motion:
        limits, height_m = self.rig.limits, self.rig.tool.travel_height_m
        raised = np.array([*start[:2], max(start[2], height_m)])
        above = np.array([travel.x_m, travel.y_m, height_m])
        # A tool that has ridden onto something starts out loaded, and lifting is what frees it.
        for here, there, guard_n in ((start, raised, 2 * self._guard_n), (raised, above, self._guard_n)):
            if (yield from self._yielding_line(here, there, limits.travel_speed_m_s, guard_n)) is Outcome.BLOCKED:
                return Outcome.BLOCKED
        if travel.lower:
            landed = np.array([*above[:2], self.rig.push_height(above[:2])])
            met = yield from self._line(above, landed, limits.landing_speed_m_s, limits.contact_force_n)
            if met is not None:
                yield from self._retreat(met, above, limits.travel_speed_m_s)
                return Outcome.LANDING_BLOCKED
        return Outcome.DONE

    def _yielding_line(self, start: Array, end: Array, speed_m_s: float, guard_n: float) -> Motion:
        met = yield from self._line(start, end, speed_m_s, guard_n)
        if met is None:
            return Outcome.DONE
        back = start - met
        back *= GIVE_WAY_M / max(float(np.linalg.norm(back)), GIVE_WAY_M)
        yield from self._retreat(met, met + back, speed_m_s)
        return Outcome.BLOCKED

    def _retreat(self, start: Array, end: Array, speed_m_s: float) -> Generator[Array, float]:
        """Go back along a path just taken. The force starts high, so only the full limit stops this."""
        for tick, setpoint in enumerate(self._setpoints(start, end, speed_m_s)):
            if (yield setpoint) > self.rig.limits.force_n and tick * self.tick_s > 0.2:
                return

    def _line(
        self, start: Array, end: Array, speed_m_s: float, guard_n: float
    ) -> Generator[Array, float, Array | None]:
        """Follow a line. Return where the force reached the guard, if it did."""
        for setpoint in self._setpoints(start, end, speed_m_s):
            if not (yield setpoint) < guard_n:  # A NaN force trips the guard too.
                return setpoint
        return None

    def _setpoints(self, start: Array, end: Array, speed_m_s: float) -> Array:
        """A line with a trapezoidal speed profile, one row a tick."""
        length_m, acceleration = math.dist(start, end), self.rig.limits.acceleration_m_s2
        if length_m < 1e-6:
            return np.empty((0, 3))
        peak_m_s = min(self.pace * speed_m_s, math.sqrt(length_m * acceleration))
        ramp_s = peak_m_s / acceleration
        total_s = length_m / peak_m_s + ramp_s
        ticks = math.ceil(total_s / self.tick_s)
        time_s = np.arange(1, ticks + 1) * (total_s / ticks)
        rising_s, falling_s = np.minimum(time_s, ramp_s), np.maximum(time_s - (total_s - ramp_s), 0)
        covered_m = acceleration * (rising_s**2 - falling_s**2) / 2 + peak_m_s * (time_s - rising_s)
        return start + (covered_m / length_m)[:, None] * (end - start)

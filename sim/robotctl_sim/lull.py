"""Which objects need dynamics. One that rests, with nothing moving near it, sleeps where it lies."""

import math
from collections.abc import Iterable

from robotctl_sim.bullet import Bullet

REST_SPEED_M_S, REST_SPIN_RAD_S = 0.003, 0.15
SLEEP_STRICTNESS, SLEEP_TICKS = 5.0, 6
"""An object must be this much stiller than at rest, for this long, so that one which starts to topple stays awake."""
MARGIN_M = 0.003
"""Dynamics start this far ahead of any contact, which gives the arm time to reach its speed."""
SIGHT_M = 0.05
LONGEST_M = 0.2
_NONE, _DYNAMIC, _STATIC, _ALL = 0, 1, 2, -1
"""Bullet's collision groups. Two bodies pair if the group of either is in the mask of the other."""


class Lull:
    def __init__(self, bullet: Bullet, arm: int, rod: int, objects: Iterable[int], rims: list[int]) -> None:
        self._bullet, self._arm, self._rod, self._rims = bullet, arm, rod, rims
        self._calm_ticks = dict.fromkeys(objects, 0)
        """For each object that is awake."""
        self._asleep: list[int] = []

    @property
    def is_total(self) -> bool:
        return not self._calm_ticks

    def clearance_m(self) -> float:
        """How far the rod can go before it nears a sleeper or the rim."""
        closest = self._bullet.getClosestPoints
        points = (p for body in self._asleep + self._rims for p in closest(self._arm, body, SIGHT_M, self._rod))
        return min((point[8] for point in points), default=SIGHT_M) - MARGIN_M

    def review(self, rod_step_m: float, tick_s: float) -> None:
        """Before a tick: wake whatever could be touched in it, and let the others sleep once they are calm."""
        bullet, closest = self._bullet, self._bullet.getClosestPoints
        stirring = []
        for body, calm_ticks in self._calm_ticks.items():
            velocity, angular = bullet.getBaseVelocity(body)
            speed_m_s, spin_rad_s = math.hypot(*velocity), math.hypot(*angular)
            is_calm = speed_m_s * SLEEP_STRICTNESS < REST_SPEED_M_S and spin_rad_s * SLEEP_STRICTNESS < REST_SPIN_RAD_S
            self._calm_ticks[body] = calm_ticks + 1 if is_calm else 0
            if self._calm_ticks[body] < SLEEP_TICKS:
                stirring.append((body, 2 * max((speed_m_s + spin_rad_s * LONGEST_M / 2) * tick_s, rod_step_m)))
        idle = []
        for body in self._asleep + [body for body, ticks in self._calm_ticks.items() if ticks >= SLEEP_TICKS]:
            if closest(self._arm, body, MARGIN_M + rod_step_m, self._rod):
                stirring.append((body, 2 * rod_step_m))
            else:
                idle.append(body)
        for body, step_m in stirring:  # Grows, as each object passes a push on to its neighbours.
            self._wake(body)
            for other in [other for other in idle if closest(body, other, MARGIN_M + step_m)]:
                idle.remove(other)
                stirring.append((other, step_m))
        for body in idle:
            self._put_to_sleep(body)

    def wake_all(self) -> None:
        for body in list(self._asleep):
            self._wake(body)
        self._calm_ticks = dict.fromkeys(self._calm_ticks, 0)

    def _put_to_sleep(self, body: int) -> None:
        """Bullet's own sleep lasts only while an object pairs with nothing awake."""
        if self._calm_ticks.pop(body, None) is not None:
            bullet = self._bullet
            self._asleep.append(body)
            bullet.resetBaseVelocity(body, [0, 0, 0], [0, 0, 0])
            bullet.setCollisionFilterGroupMask(body, -1, _NONE, _STATIC)
            bullet.changeDynamics(body, -1, activationState=bullet.ACTIVATION_STATE_ENABLE_SLEEPING)
            bullet.changeDynamics(body, -1, activationState=bullet.ACTIVATION_STATE_SLEEP)

    def _wake(self, body: int) -> None:
        if body not in self._calm_ticks:
            bullet = self._bullet
            self._asleep.remove(body)
            self._calm_ticks[body] = 0
            bullet.setCollisionFilterGroupMask(body, -1, _DYNAMIC, _ALL)
            bullet.changeDynamics(body, -1, activationState=bullet.ACTIVATION_STATE_DISABLE_SLEEPING)

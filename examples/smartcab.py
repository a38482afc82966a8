"""Udacity's Smartcab: drive to a goal in time, through lights and traffic. Tabular Q-learning learns the rules.

python examples/smartcab.py
"""

import bisect
from typing import ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces

import robotctl
from robotctl.arrays import Array
from robotctl.evaluation.grades import Violation
from robotctl.learning.q.curves import Score
from robotctl.learning.q.playing import play
from robotctl.learning.q.tabular import QTable

SIZE, DUMMIES, TRIALS = (8, 6), 100, 3000
IDLE, FORWARD, LEFT, RIGHT = range(4)
HEADINGS = [(1, 0), (0, 1), (-1, 0), (0, -1)]
"""East first, turning left. A car is (x, y, heading)."""
TURNS = {FORWARD: 0, LEFT: 1, RIGHT: 3}
PENALTIES = dict(zip(list(Violation)[1:], (-5, -10, -20, -40), strict=True))
Car = tuple[int, int, int]


def judge(action: int, green: bool, oncoming: int, left: int, right: int) -> Violation:
    """The last three are what the cars on the other approaches intend, or IDLE where there is none."""
    if green:
        if action == LEFT and oncoming in (FORWARD, RIGHT):
            return Violation.MINOR_ACCIDENT
        return Violation.MINOR_VIOLATION if action == IDLE else Violation.NONE
    if action in (FORWARD, LEFT):
        crash = FORWARD in (left, right) or (action == LEFT and oncoming == RIGHT)
        return Violation.MAJOR_ACCIDENT if crash else Violation.MAJOR_VIOLATION
    return Violation.MINOR_ACCIDENT if action == RIGHT and left == FORWARD else Violation.NONE


def moved(car: Car, action: int) -> Car:
    heading = (car[2] + TURNS[action]) % 4
    return (car[0] + HEADINGS[heading][0]) % SIZE[0], (car[1] + HEADINGS[heading][1]) % SIZE[1], heading


def offset(start: tuple[int, ...], goal: tuple[int, ...]) -> list[int]:
    """The shortest way east and north. Half the grid away, it is the one that wraps."""
    ways = [(goal[axis] - start[axis], size) for axis, size in enumerate(SIZE)]
    return [way if 2 * abs(way) < size else way - size if way > 0 else way + size for way, size in ways]


def waypoint(car: Car, goal: tuple[int, ...]) -> int:
    east, north = offset(car, goal)
    wanted = [0 if east > 0 else 2] * (east != 0) + [1 if north > 0 else 3] * (north != 0)
    turns = [(heading - car[2]) % 4 for heading in wanted]
    return next((action for turn in turns for action in TURNS if TURNS[action] == turn), RIGHT)


class Smartcab(gymnasium.Env):
    """An observation is the waypoint, whether the light is green, and the oncoming, left and right cars' intents."""

    metadata: ClassVar = {"render_modes": [], "qlearn": {"discount": 0.0, "step_size": 0.5, "schedule": "cosine"}}

    def __init__(self) -> None:
        self.observation_space = spaces.MultiDiscrete([3, 2, 4, 4, 4], start=[FORWARD, 0, 0, 0, 0])
        self.action_space = spaces.Discrete(4)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Array, dict]:
        super().reset(seed=seed)
        rng, places = self.np_random, list(np.ndindex(*SIZE, 4))
        self._periods, self._phases = rng.integers(2, 6, SIZE).tolist(), rng.integers(2, size=SIZE).tolist()
        self._dummies = [places[index] for index in rng.permutation(len(places))[:DUMMIES]]
        self._intents = rng.integers(FORWARD, RIGHT + 1, DUMMIES).tolist()
        self._queues: dict[Car, list[int]] = {place: [] for place in places}
        for dummy, car in enumerate(self._dummies):
            self._queues[car].append(dummy)
        blocks = 0
        while blocks < 4:
            self._cab, self._goal = (places[index] for index in rng.integers(len(places), size=2))
            blocks = sum(map(abs, offset(self._cab, self._goal)))
        self._steps, self._deadline = 0, 5 * blocks
        return self._observe(), {}

    def step(self, action: int) -> tuple[Array, float, bool, bool, dict]:
        wanted, green, *traffic = self._observe().tolist()
        if violation := judge(action, green, *traffic):
            reward = PENALTIES[violation]
        else:
            is_best = action == wanted or (action == IDLE and wanted != RIGHT)
            reward = 1 + is_best - (10 ** (self._steps / self._deadline) - 1) / 9
            self._cab = self._cab if action == IDLE else moved(self._cab, action)
        self._drive_dummies()
        self._steps += 1
        arrived = self._cab[:2] == self._goal[:2]
        info = {"violation": int(violation), "is_success": arrived}
        is_late = not arrived and self._steps == self._deadline
        return self._observe(), reward + self.np_random.uniform(-1, 1), arrived, is_late, info

    def _drive_dummies(self) -> None:
        for dummy, fresh in enumerate(self.np_random.integers(FORWARD, RIGHT + 1, DUMMIES).tolist()):
            car, intent = self._dummies[dummy], self._intents[dummy]
            green = self._is_green(car)
            # Only these turns depend on other cars, and looking at those is what takes the time.
            traffic = self._traffic(car) if intent == (LEFT if green else RIGHT) else (IDLE, IDLE, IDLE)
            if not judge(intent, green, *traffic):
                self._queues[car].remove(dummy)
                self._dummies[dummy], self._intents[dummy] = moved(car, intent), fresh
                bisect.insort(self._queues[self._dummies[dummy]], dummy)

    def _is_green(self, car: Car) -> bool:
        x, y, heading = car
        switches = (self._steps - 1) // self._periods[x][y] if self._steps else 0
        return (self._phases[x][y] + switches + heading) % 2 == 0

    def _traffic(self, car: Car) -> list[int]:
        """On each approach the last dummy counts, but some intents of earlier ones are never replaced."""
        readings = []
        for turn, lasting in ((2, (LEFT,)), (3, (FORWARD,)), (1, (FORWARD, LEFT))):
            reading = IDLE
            for dummy in self._queues[car[0], car[1], (car[2] + turn) % 4]:
                reading = reading if reading in lasting else self._intents[dummy]
            readings.append(reading)
        return readings

    def _observe(self) -> Array:
        return np.array([waypoint(self._cab, self._goal), self._is_green(self._cab), *self._traffic(self._cab)])


gymnasium.register("Smartcab-v0", Smartcab)


def drive_at_random(trips: int = 100, seed: int = 0) -> Score:
    env, rng = Smartcab(), np.random.default_rng(seed)
    return Score.of([play(env, QTable(env), rng, epsilon=1, seed=seed + trip)[0] for trip in range(trips)])


if __name__ == "__main__":
    learned = robotctl.qlearn("Smartcab-v0", trials=TRIALS, tests=100).test
    for name, score in (("At random", drive_at_random()), ("Q-learning", learned)):
        print(f"{name}: safety {score.safety_grade}, reliability {score.reliability_grade} ({score.reliability:.0%})")

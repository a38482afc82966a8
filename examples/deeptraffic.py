"""DeepTraffic (MIT 6.S094): weave through seven lanes of slower traffic. DQN learns it.

    python examples/deeptraffic.py [ANIMATION.gif]

Lengths are the game's pixels, with y down the road behind us, and speeds are pixels a frame.
"""

import sys
from pathlib import Path
from typing import Any, ClassVar

import cv2
import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from PIL import Image

import robotctl
from robotctl.arrays import Array

LANES, CELLS, CARS = 7, 70, 20
FRAMES, DECISION_FRAMES, MPH = 2000, 30, 20
SIDE, AHEAD, BEHIND = 3, 30, 5
"""What the driver sees: lanes on each side, and cells."""
NOTHING, ACCELERATE, BRAKE, LEFT, RIGHT = range(5)
FREE, PAD = 100.0, 16
SEEN = spaces.Box(0, 1, (AHEAD + BEHIND, 2 * SIDE + 1), np.float32)
TRIALS = 1920
LEARNING = {"discount": 0.9, "copies": 64, "updates_per_step": 1 / 12, "hidden": (128, 64), "schedule": "linear"}


class Roads(VectorEnv):
    """Many runs at once. Arrays are (runs, cars), and car 0 is ours. All runs end together; reset them then."""

    metadata: ClassVar = {"autoreset_mode": AutoresetMode.DISABLED}

    def __init__(self, num_envs: int) -> None:
        self.num_envs, self.single_observation_space, self.single_action_space = num_envs, SEEN, spaces.Discrete(5)
        self.observation_space = batch_space(SEEN, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._runs = np.arange(num_envs)
        self._grid = np.empty((num_envs, LANES + 2 * SIDE, CELLS + 2 * PAD), np.float32)
        """The speed of the car in each cell, with a border so that no index is out of range."""

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Array, dict]:
        super().reset(seed=seed)
        rng, shape = self.np_random, (self.num_envs, CARS)
        self.lane, self.y = np.full(shape, LANES // 2), np.full(shape, 525.0)
        lots = rng.random((self.num_envs, LANES, CELLS))
        for car in range(1, CARS):
            # The game keeps room around our tail, and around the others' noses.
            behind = np.arange(CELLS) - self.y[:, car - 1, None] // 10 - 4 * (car == 1)
            lots[self._runs, self.lane[:, car - 1]] -= (behind >= -4) & (behind <= 11)
            self.lane[:, car], cell = np.divmod(lots.reshape(self.num_envs, -1).argmax(1), CELLS)
            self.y[:, car] = 10 * cell
        self.x, self.throttle, self.factor = 20.0 * self.lane + 4, rng.uniform(1, 1.35, shape), np.ones(shape)
        self.throttle[:, 0] = 2
        self.frame, self.driven, self._scroll = 0, np.zeros(self.num_envs), np.full((self.num_envs, 1), 1.5)
        self.advance()
        return self.see(), {}

    def step(self, actions: Array) -> tuple[Array, Array, Array, Array, dict]:
        self.act(actions)
        before, frames = self.driven.copy(), min(DECISION_FRAMES, FRAMES - self.frame)
        for _ in range(frames):
            self.advance()
        rewards = 0.075 * (MPH * (self.driven - before) / frames - 40)
        return self.see(), rewards, np.zeros(self.num_envs, bool), np.full(self.num_envs, self.frame == FRAMES), {}

    def act(self, actions: Array) -> None:
        pedal = 0.02 * (actions == ACCELERATE) - 0.02 * (actions == BRAKE)
        self.throttle[:, 0] = (self.throttle[:, 0] + pedal).clip(0, 2)
        runs = np.flatnonzero(actions >= LEFT)
        self._change_lane(runs, np.zeros_like(runs), np.where(actions[runs] == LEFT, -1, 1))

    def advance(self) -> None:
        """One frame."""
        rng, grid, speed = self.np_random, self._grid, self.throttle * self.factor
        self.y += self._scroll - speed
        self.x += (20 * self.lane + 4 - self.x).clip(-20 / DECISION_FRAMES, 20 / DECISION_FRAMES)
        if count := np.count_nonzero(gone := np.abs(self.y - 350) > 350 + 68):
            self.y[gone] = np.where(self.y[gone] < 0, 734, -34)
            self.lane[gone], self.throttle[gone] = rng.integers(LANES, size=count), rng.uniform(1, 1.35, count)
            self.x[gone] = 20 * self.lane[gone] + 4
        self._scroll = 526.5 - self.y[:, :1]

        first_lane = (self._runs[:, None] * grid.shape[1] + SIDE) * grid.shape[2]
        nose = first_lane + (self.y * 0.1 + PAD).astype(int)
        left, middle, right = (nose + ((self.x + dx) * 0.05).astype(int) * grid.shape[2] for dx in (0, 7.5, 10))
        grid.fill(FREE)
        cells, four = grid.reshape(-1), np.arange(4)[:, None, None]
        cells[left + four] = cells[right + four] = speed.astype(np.float32)
        grid[..., :PAD] = grid[..., -PAD:] = FREE
        leaders = cells[middle - 1 - four]
        self.factor = np.where(leaders < FREE, np.minimum(four / 2, leaders / self.throttle.clip(1e-9)), 2).min(0)

        runs, cars = np.nonzero(rng.random((self.num_envs, CARS - 1)) < 0.01 - 0.004 * self.factor[:, 1:])
        if len(runs):
            self._change_lane(runs, cars + 1, np.where(rng.random(len(runs)) < 0.5, -1, 1))
        self.driven += self.speed
        self.frame += 1

    @property
    def speed(self) -> Array:
        return self.throttle[:, 0] * self.factor[:, 0]

    def _change_lane(self, runs: Array, cars: Array, way: Array) -> None:
        lane, reach = self.lane[runs, cars] + way, np.arange(10) - 3 * self.throttle[runs, cars, None]
        cells = np.floor(self.y[runs, cars, None] / 10 + reach).astype(int)
        free = (self._grid[runs[:, None], SIDE + lane[:, None], PAD + cells] == FREE) & (cells >= 0) & (cells < CELLS)
        centred = np.abs(self.x[runs, cars] - 20 * self.lane[runs, cars] - 4) < 0.5
        self.lane[runs, cars] += way * (centred & (lane >= 0) & (lane < LANES) & (free | (reach >= 4)).all(1))

    def see(self) -> Array:
        """The cells around our nose: 1 if free, a hundredth of the speed of a car, and 0 off the road."""
        lanes = self.lane[:, :1, None] + np.arange(-SIDE, SIDE + 1)
        cells = (self.y[:, :1, None] // 10).astype(int) + np.arange(-AHEAD, BEHIND)[:, None]
        seen = self._grid[self._runs[:, None, None], SIDE + lanes, PAD + cells] * ((lanes >= 0) & (lanes < LANES))
        seen[:, AHEAD : AHEAD + 4, SIDE] = self.speed[:, None]
        return seen / np.float32(FREE)


class DeepTraffic(gymnasium.Env):
    """One run."""

    metadata: ClassVar = {"render_modes": ["rgb_array"], "render_fps": 2, "qlearn": LEARNING}

    def __init__(self, render_mode: str | None = None) -> None:
        self.roads, self.render_mode = Roads(1), render_mode
        self.observation_space, self.action_space = SEEN, self.roads.single_action_space

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Array, dict]:
        super().reset(seed=seed)
        self.roads.np_random = self.np_random
        return self.roads.reset()[0][0], {}

    def step(self, action: int) -> tuple[Array, float, bool, bool, dict]:
        seen, rewards, _, truncated, _ = self.roads.step(np.array([action]))
        return seen[0], float(rewards[0]), False, bool(truncated[0]), {}

    def render(self) -> Array:
        return draw(self.roads)

    @staticmethod
    def features(seen: Array) -> Array:
        """A network learns faster from 0 for a free cell, and from our own speed at a scale that it can notice."""
        return np.c_[1 - seen.reshape(len(seen), -1), 2 * (FREE * seen[:, AHEAD, SIDE] - 3)]


gymnasium.register("DeepTraffic-v0", DeepTraffic, vector_entry_point=Roads)


def score(drive: Any, runs: int = 500, seed: int = 1_000_000) -> float:
    """The median over the runs of our mean speed, in mph. `drive` takes observations and gives actions."""
    roads = Roads(runs)
    seen, _ = roads.reset(seed=seed)
    while roads.frame < FRAMES:
        seen = roads.step(drive(seen))[0]
    return MPH * float(np.median(roads.driven)) / FRAMES


def draw(roads: Roads) -> Array:
    """The first run from above, driving to the right."""
    image = np.full((20 * LANES + 30, 10 * CELLS, 3), (58, 60, 66), np.uint8)
    dashes = (np.arange(10 * CELLS) + int(roads.driven[0])) % 40 < 16
    image[20 : 20 * LANES : 20, dashes] = image[[0, 20 * LANES]] = 190
    for car in range(CARS):
        nose, side = round(10 * CELLS - roads.y[0, car]), round(roads.x[0, car]) - 1
        cv2.rectangle(image, (nose - 33, side), (nose, side + 14), (230, 159, 0) if car == 0 else (225, 228, 235), -1)
        cv2.rectangle(image, (nose - 12, side + 2), (nose - 8, side + 12), (40, 60, 90), -1)
    text = f"{MPH * roads.speed[0]:.0f} mph, mean {MPH * roads.driven[0] / roads.frame:.1f}"
    cv2.putText(image, text, (8, 20 * LANES + 21), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (255, 255, 255), 1, cv2.LINE_AA)
    return image


def animate(drive: Any, path: Path, seed: int = 1_000_000) -> None:
    roads, pictures = Roads(1), []
    roads.reset(seed=seed)
    while roads.frame < FRAMES:
        if roads.frame % DECISION_FRAMES == 1:
            roads.act(drive(roads.see()))
        roads.advance()
        if roads.frame % 6 == 0:
            pictures.append(Image.fromarray(draw(roads)))
    palette = pictures[0].quantize(16, Image.Quantize.MAXCOVERAGE)
    first, *rest = (picture.quantize(palette=palette, dither=Image.Dither.NONE) for picture in pictures)
    first.save(path, "GIF", save_all=True, append_images=rest, duration=50, loop=0)


if __name__ == "__main__":
    print(f"Doing nothing: {score(lambda seen: np.full(len(seen), NOTHING)):.2f} mph")
    learner = robotctl.qlearn("DeepTraffic-v0", trials=TRIALS, tests=0, show_progress=True).learner

    def drive(seen: Array) -> Array:
        return learner.values(seen).argmax(1)

    print(f"DQN: {score(drive):.2f} mph")
    animate(drive, path := Path(sys.argv[1] if len(sys.argv) > 1 else "deeptraffic.gif"))
    print(f"Drew {path}")

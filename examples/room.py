"""Russell and Norvig's 4×3 room, solved by value iteration and by tabular Q-learning.

python examples/room.py
"""

from typing import ClassVar

import gymnasium
from gymnasium import spaces

import robotctl
from robotctl.arrays import Array

# A cell is (column, row), from (1, 1) at the bottom left.
CELLS = [(column, row) for row in (3, 2, 1) for column in (1, 2, 3, 4)]
START, WALL, EXITS = (1, 1), (2, 2), {(4, 3): 1.0, (4, 2): -1.0}
ARROWS, MOVES = "↑→↓←", [(0, 1), (1, 0), (0, -1), (-1, 0)]
SLIPS = {0: 0.8, -1: 0.1, 1: 0.1}
TRIALS = 50_000
"""In one cell that is seldom visited, the best action leads by only 0.018."""


class Room(gymnasium.Env):
    metadata: ClassVar = {"render_modes": [], "qlearn": {"discount": 1.0, "schedule": "cosine", "step_decay": 0.85}}

    def __init__(self, reward: float = -0.04) -> None:
        self.observation_space, self.action_space = spaces.Discrete(len(CELLS)), spaces.Discrete(len(MOVES))
        self.P = [[self._outcomes(cell, action, reward) for action in range(len(MOVES))] for cell in CELLS]

    @staticmethod
    def _outcomes(cell: tuple[int, int], action: int, reward: float) -> list[tuple[float, int, float, bool]]:
        if cell == WALL or cell in EXITS:
            return [(1.0, CELLS.index(cell), 0.0, True)]
        outcomes = []
        for slip, chance in SLIPS.items():
            right, up = MOVES[(action + slip) % len(MOVES)]
            end = (cell[0] + right, cell[1] + up)
            end = end if end in CELLS and end != WALL else cell
            outcomes.append((chance, CELLS.index(end), reward + EXITS.get(end, 0), end in EXITS))
        return outcomes

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[int, dict]:
        super().reset(seed=seed)
        self._state = CELLS.index(START)
        return self._state, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict]:
        lot = self.np_random.random()
        _, self._state, reward, ended = self.P[self._state][action][(lot >= 0.8) + (lot >= 0.9)]
        return self._state, reward, ended, False, {"is_success": EXITS.get(CELLS[self._state]) == 1}


gymnasium.register("Room-v0", Room, max_episode_steps=200)


def policy(q: Array) -> list[str]:
    """The best action in each cell, top row first. # is the wall, o an exit, and * says that any action will do."""
    signs = [
        "#" if cell == WALL else "o" if cell in EXITS else "*" if row.max() - row.min() < 1e-6 else ARROWS[row.argmax()]
        for cell, row in zip(CELLS, q, strict=True)
    ]
    return ["".join(signs[first : first + 4]) for first in (0, 4, 8)]


if __name__ == "__main__":
    print("Utilities at -0.04:", robotctl.value_iteration(Room(), discount=1).max(1).reshape(3, 4).round(4), sep="\n")
    for reward in (-2, -0.1, -0.04, -0.01, 0.01):
        # Where living pays, its worth is finite only with a discount.
        q = robotctl.value_iteration(Room(reward), discount=1 if reward < 0 else 0.999)
        print(f"Value iteration at {reward:+.2f}:", *policy(q))
    print("Q-learning at -0.04:     ", *policy(robotctl.qlearn("Room-v0", trials=TRIALS).learner.q))

"""Deep Q-learning, with replay, a target network, double Q and hindsight goals.

An environment may offer three things, all optional:
- goals, as Gymnasium-Robotics has them: arrays `achieved_goal` and `desired_goal` in a Dict observation, with batched
  `compute_reward` and, if reaching a goal ends a trial, `compute_terminated`;
- `action_mask` in a Dict observation, which is 0 for actions that are not on offer;
- a method `features`, from a batch of observations to the network's input, (batch, inputs) or (batch, actions, inputs).
"""

import copy
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import Env, spaces

from robotctl.arrays import Array
from robotctl.errors import ModelError, RobotctlError
from robotctl.learning.q.config import QConfig
from robotctl.learning.q.playing import Step
from robotctl.learning.q.replay import Replay
from robotctl.learning.q.tabular import action_count
from robotctl.models.checkpoint import load_network, save_model
from robotctl.models.predictor import pick_device
from robotctl.models.qnetwork import QNetwork, QNetworkConfig

LEARNING_RATE = 1e-3
LAST_RATE_SHARE = 0.03
MAX_INPUTS = 20_000
ARRAYS = (spaces.Box, spaces.MultiBinary)
"""These keep their shape. Anything else is flattened, which makes whole numbers one-hot."""
Batch = dict[str, Array]


class Dqn:
    def __init__(
        self, env: Env, config: QConfig, rng: np.random.Generator, device: str = "auto", init: Path | str | None = None
    ) -> None:
        self._task: Any = env.unwrapped
        self._config, self._rng, self._device, self._space = config, rng, pick_device(device), env.observation_space
        if not self._space.is_np_flattenable or spaces.flatdim(self._space) > MAX_INPUTS:
            raise RobotctlError(f"DQN takes observations of up to {MAX_INPUTS:,} numbers; wrap or shrink these.")
        self._parts = dict(self._space) if isinstance(self._space, spaces.Dict) else {"observation": self._space}
        goals = [self._parts.get(key) for key in ("achieved_goal", "desired_goal")]
        has_goals = hasattr(self._task, "compute_reward") and all(isinstance(goal, ARRAYS) for goal in goals)
        self._hindsight = round(config.hindsight * config.batch) if has_goals else 0
        _, rows, inputs = self._features(self._stack([self._space.sample()])).shape
        name = env.spec.id if env.spec else type(self._task).__name__
        shape = QNetworkConfig(environment=name, inputs=inputs, hidden=config.hidden, outputs=action_count(env) // rows)
        with torch.random.fork_rng([]):
            torch.manual_seed(int(rng.integers(2**62)))
            network = QNetwork(shape) if init is None else load_network(init, device)
        if not (isinstance(network, QNetwork) and network.config.model_copy(update={"hidden": shape.hidden}) == shape):
            raise ModelError(f"{init} was not learned by DQN on {name}; give another --init.")
        self.network = network.to(self._device)
        self._target = copy.deepcopy(self.network).requires_grad_(False)
        self._optimiser = torch.optim.Adam(self.network.parameters(), config.step_size or LEARNING_RATE, fused=True)
        self._replay = Replay(config.replay)
        self._open: dict[int, list[Step]] = defaultdict(list)
        self._updates, self._owed = 0, 0.0

    def values(self, observations: Sequence[Any]) -> Array:
        batch = self._stack(observations)
        return self.network.values(self._features(batch), batch.get("action_mask"))

    def learn(self, copy: int, step: Step) -> None:
        self._open[copy].append(step)
        if step.is_last:
            self._remember(self._open.pop(copy))
        if len(self._replay) >= min(self._config.warm_up, self._config.replay // 2):
            updates, self._owed = divmod(self._owed + self._config.updates_per_step, 1)
            for _ in range(int(updates)):
                self._update()

    def pace(self, budget_spent: float) -> None:
        """The learning rate falls to almost nothing with the budget, so that the last network is the one to keep."""
        first = self._config.step_size or LEARNING_RATE
        self._optimiser.param_groups[0]["lr"] = first * max(1 - budget_spent, LAST_RATE_SHARE)

    def _remember(self, steps: list[Step]) -> None:
        seen = self._stack([*(step.observation for step in steps), steps[-1].following])
        self._replay.add(
            {f"seen/{key}": values for key, values in seen.items()}
            | {
                name: np.array([*(getattr(step, name) for step in steps), 0], kind)
                for name, kind in (("action", np.int64), ("reward", np.float32), ("terminated", bool))
            }
        )

    def _update(self) -> None:
        before, actions, rewards, after, terminated = self._recall()
        features, following = self._features(before), self._features(after)
        # The online network picks the next action and the target network values it, so their errors do not compound.
        picked = self.network.values(following, after.get("action_mask")).argmax(1)
        now, then, taken, best, earned, carried = (
            torch.as_tensor(values, device=self._device)
            for values in (features, following, actions, picked, rewards, ~terminated)
        )
        targets = earned + self._config.discount * carried * self._target.value_of(then, best)
        self._optimiser.zero_grad()
        # Q is a mean. Huber's loss would fit nearer the median, and all but ignore a rare failure.
        torch.nn.functional.mse_loss(self.network.value_of(now, taken), targets).backward()
        self._optimiser.step()
        self._updates += 1
        if self._updates % self._config.target_lag == 0:
            self._target.load_state_dict(self.network.state_dict())

    def _recall(self) -> tuple[Batch, Array, Array, Batch, Array]:
        """A batch of steps. The first few are told as if their goal had been one that was reached later."""
        replay, task, count = self._replay, self._task, self._hindsight
        rows = replay.draw(self._config.batch, self._rng)
        before, after = ({key: replay.get(f"seen/{key}", at) for key in self._parts} for at in (rows, rows + 1))
        actions, rewards, terminated = (replay.get(name, rows) for name in ("action", "reward", "terminated"))
        if count:
            goals = replay.get("seen/achieved_goal", replay.later(rows[:count], self._rng))
            reached, wanted = after["achieved_goal"][:count], after["desired_goal"][:count]
            infos: list[dict[str, Any]] = [{}] * count
            # Whatever part of a reward or of an ending was not about the goal stays.
            rewards[:count] += task.compute_reward(reached, goals, infos) - task.compute_reward(reached, wanted, infos)
            if ends := getattr(task, "compute_terminated", None):
                otherwise = terminated[:count] & np.logical_not(ends(reached, wanted, infos))
                terminated[:count] = otherwise | ends(reached, goals, infos)
            before["desired_goal"][:count] = after["desired_goal"][:count] = goals
        return before, actions, rewards, after, terminated

    def _stack(self, observations: Sequence[Any]) -> Batch:
        is_dict = isinstance(self._space, spaces.Dict)
        batch = {}
        for key, space in self._parts.items():
            values = [observation[key] for observation in observations] if is_dict else observations
            batch[key] = np.array(values if isinstance(space, ARRAYS) else [spaces.flatten(space, v) for v in values])
        return batch

    def _features(self, batch: Batch) -> Array:
        if hasattr(self._task, "features"):
            features = self._task.features(batch if isinstance(self._space, spaces.Dict) else batch["observation"])
        else:
            features = np.hstack([values.reshape(len(values), -1) for values in batch.values()])
        return np.asarray(features, np.float32).reshape(len(features), -1, features.shape[-1])

    def state(self) -> dict[str, Array]:
        moments = self._optimiser.state_dict()["state"]
        groups = {"network": self.network.state_dict(), "target": self._target.state_dict()}
        groups |= {f"adam{index}": values for index, values in moments.items()}
        state = {f"{group}/{name}": t.cpu().numpy() for group, tensors in groups.items() for name, t in tensors.items()}
        return state | {f"replay/{name}": values for name, values in self._replay.state().items()}

    def restore(self, state: dict[str, Array]) -> None:
        groups: dict[str, dict[str, Any]] = defaultdict(dict)
        for key, values in state.items():
            group, _, name = key.partition("/")
            groups[group][name] = values if group == "replay" else torch.tensor(values)
        self.network.load_state_dict(groups.pop("network"))
        self._target.load_state_dict(groups.pop("target"))
        self._replay.restore(groups.pop("replay", {}))
        moments = {int(group.removeprefix("adam")): values for group, values in groups.items()}
        self._optimiser.load_state_dict(self._optimiser.state_dict() | {"state": moments})

    def save(self, path: Path, provenance: dict[str, Any]) -> None:
        save_model(path, self.network, provenance)

"""The interface that every model of pushing shares."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from robotctl.arrays import Array
from robotctl.errors import ModelError, check_choice
from robotctl.perception.mark import Spot
from robotctl.perception.scene import Scene


@dataclass(frozen=True)
class Points:
    """Where designated points will be, as a round distribution for each."""

    mean_plane: Tensor
    """(..., P, 2), metres."""
    sigma_m: Tensor
    """(..., P), the standard deviation along each axis."""


Forecast = Callable[[Tensor | Array], Points]
"""From action sequences (N, T, 3) to where some spots are after each step."""


class Forecaster(Protocol):
    """What a planner needs of a model."""

    @property
    def device(self) -> torch.device: ...

    def forecast(self, scene: Scene, spots: Sequence[Spot]) -> Forecast: ...


class Predictor[State](torch.nn.Module, ABC):
    """Encodes a scene once, then steps a batch of futures, differentiably.

    An action is (dx, dy, lifted): the tool's displacement in the table frame, in metres, and 1 if it
    goes through the air and lands, or 0 if it slides.
    """

    @abstractmethod
    def encode(self, scene: Scene, spots: Sequence[Spot]) -> State:
        """The present, as a batch of one that carries `spots`."""

    @abstractmethod
    def step(self, state: State, actions: Tensor) -> State:
        """Apply actions (N, 3) to a batch of one or of N."""

    @abstractmethod
    def points(self, state: State) -> Points: ...

    @abstractmethod
    def flow(self, state: State) -> Array:
        """How far each pixel of the encoded frame has moved, (N, height, width, 2)."""

    @abstractmethod
    def decode(self, state: State) -> Array:
        """RGB frames, uint8, (N, height, width, 3)."""

    def masks(self, state: State) -> Array:
        """Each layer's share of each pixel of `decode`, (N, height, width, layers). The background is first."""
        return np.ones_like(self.decode(state)[..., :1], np.float32)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def forecast(self, scene: Scene, spots: Sequence[Spot]) -> Forecast:
        state = self.encode(scene, spots)
        return lambda actions: self.rollout(state, actions)[1]

    def rollout(self, state: State, actions: Tensor | Array) -> tuple[list[State], Points]:
        """The state and the points (N, T, P) after each step of action sequences (N, T, 3)."""
        states = []
        for action in torch.as_tensor(actions, dtype=torch.float32, device=self.device).unbind(1):
            states.append(state := self.step(state, action))
        steps = [self.points(state) for state in states]
        means, sigmas = [step.mean_plane for step in steps], [step.sigma_m for step in steps]
        return states, Points(torch.stack(means, 1), torch.stack(sigmas, 1))


@dataclass(frozen=True)
class Prediction:
    flow_px: Array
    """(N, T, height, width, 2): how far each pixel of the latest frame has moved after each action."""
    frames: Array | None
    """(N, T, height, width, 3), if asked for."""


def predict(model: Predictor, scene: Scene, actions: Array, *, frames: bool = False) -> Prediction:
    """Predict how pixels move under N sequences of T actions, (N, T, 3)."""
    actions = np.asarray(actions, float)
    if actions.ndim != 3 or actions.shape[2] != 3 or not actions.size or not np.isfinite(actions).all():
        raise ModelError(f"Give finite actions of shape (N, T, 3): dx, dy, lifted. These are {actions.shape}.")
    with torch.inference_mode():
        states, _ = model.rollout(model.encode(scene, []), actions)
        flow_px = np.stack([model.flow(state) for state in states], 1)
        return Prediction(flow_px, np.stack([model.decode(state) for state in states], 1) if frames else None)


def pick_device(name: str = "auto") -> torch.device:
    name = check_choice("device", name, ("auto", "cpu", "cuda"))
    if name == "cuda" and not torch.cuda.is_available():
        raise ModelError("PyTorch finds no CUDA device; use --device cpu, or install a CUDA build of torch.")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")

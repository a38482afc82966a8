"""How the video networks learn: squared error on frames, fed more and more of their own predictions."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from robotctl.data.clip import ACTION_NAMES, STATE_NAMES
from robotctl.data.shard import Shard
from robotctl.errors import DataError
from robotctl.models.course import VALIDATION_BYTES, Course, Errors, too_few
from robotctl.models.examples import Preparation, pools
from robotctl.models.video.config import CONTEXT, MAX_VALUES, video_config
from robotctl.models.video.frames import Frames, Shrinking, batches, windows
from robotctl.models.video.network import Memory
from robotctl.models.video.predictor import VideoPredictor

SCHEDULE_K = 900
VALIDATION_STEPS = 10
VALIDATION_PIXELS = 128 * 32**2
"""In one step of all the validation windows."""
ADAPTING_BYTES = 50_000_000


def true_share(step: float) -> float:
    """The published share of true frames among those fed in."""
    return SCHEDULE_K / (SCHEDULE_K + math.exp(step / SCHEDULE_K))


def unroll(model: VideoPredictor, frames: Frames, truths: Tensor | None = None) -> Tensor:
    """Predict all but the first image of windows (N, T). After the context, only `truths` (N, T) see a true one."""
    predicted: list[Tensor] = []
    memory: Memory = ()
    for step in range(frames.images.shape[1] - 1):
        if step < CONTEXT:
            first = images = frames.images[:, step]
            robot = frames.states[:, step]
        elif truths is not None:
            images = torch.where(truths[:, step, None, None, None], frames.images[:, step], images)
        motion, robot, memory = model.think(images, robot, frames.actions[:, step], memory)
        predicted.append(images := motion.draw(images, model.background(first, images)))
    return torch.stack(predicted, 1)


class VideoCourse(Course):
    preparing, unit = "Reading", "MSE"
    weight_decay, betas = 0.05, (0.9, 0.99)

    def __init__(self, model: VideoPredictor | None, shards: Sequence[Shard], arch: str, size: str) -> None:
        super().__init__()
        actions, states = len(shards[0].header.action_names), len(shards[0].header.state_names)
        if max(actions, states) > MAX_VALUES:
            raise DataError(
                f"{shards[0].path} has actions of {actions} values and states of {states}; "
                f"import it with at most {MAX_VALUES} of each."
            )
        config = video_config(arch, size, action_size=actions, state_size=states, pushes=_holds_pushes(shards[0]))
        self.model = model or VideoPredictor(config)
        for shard in shards:
            self.model.check_fits(len(shard.header.action_names), len(shard.header.state_names), shard.path)
            if _holds_pushes(shard) != self.model.config.pushes:
                raise DataError(
                    f"The actions of {shard.path} do not mean what the model's do; "
                    "train on collected episodes or on imported ones, not on both."
                )
        self.learning_rate = self.model.config.learning_rate

    def preparation(self, shard: Shard, folder: Path, deadline_s: float) -> Preparation:
        return Shrinking(shard, folder, deadline_s, self.model.config.side_px)

    def open(self, files: list[Path], rng: np.random.Generator, is_new: bool) -> None:
        config, device = self.model.config, self.model.device
        held = _longest_windows(files, "validation frames", VALIDATION_BYTES, CONTEXT + VALIDATION_STEPS)
        pool, rows = _longest_windows(files, "training frames", ADAPTING_BYTES, config.window)
        if is_new:
            pairs = windows(pool, 2)
            every = Frames.unpack(pool, config)
            self.model.adapt(*(part.double().numpy() for part in (every.actions[pairs[:, 0]], *every.states[pairs.T])))
        chosen = held[1][:: math.ceil(len(held[1]) * config.side_px**2 / VALIDATION_PIXELS)]
        self._held = Frames.unpack(held[0][chosen].to(device), config)
        self.static_loss = self._errors(self._held.images[:, CONTEXT - 1, None]).step
        self._noise = torch.Generator(device).manual_seed(int(rng.integers(2**62)))
        self._batches = batches(files, config.batch, rows.shape[1], rng, device)

    def forward(self, share: float) -> Tensor:
        frames = Frames.unpack(next(self._batches), self.model.config)
        draws = torch.rand(frames.images.shape[:2], generator=self._noise, device=self.model.device)
        truths = draws < true_share(min(share, 1) * self.model.config.schedule_steps)
        return (unroll(self.model, frames, truths) - frames.images[:, 1:]).square().mean()

    @torch.no_grad()
    def validate(self, model: VideoPredictor) -> Errors:
        """Free-running, since true frames would flatter it."""
        return self._errors(unroll(model, self._held)[:, CONTEXT - 1 :])

    def _errors(self, predicted: Tensor) -> Errors:
        errors = (predicted - self._held.images[:, CONTEXT:]).square().mean((0, 2, 3, 4))
        return Errors(float(errors.mean()), float(errors[-1]), float(errors.mean()))


def _holds_pushes(shard: Shard) -> bool:
    return (shard.header.action_names, shard.header.state_names) == (ACTION_NAMES, STATE_NAMES)


def _longest_windows(files: list[Path], name: str, size: int, length: int) -> tuple[Tensor, Tensor]:
    """A pool, and its windows of `length` frames, or as near to that as its episodes allow."""
    for pool in pools(files, name, size):
        for frames in range(length, CONTEXT, -1):
            if len(rows := windows(pool, frames)):
                return pool, rows
    raise too_few(f"episodes have {CONTEXT + 1} frames")

"""How the default predictor learns: from single tracked pushes, and later from runs of its own predictions too."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from robotctl.data.shard import Shard
from robotctl.models.course import VALIDATION_BYTES, Course, Errors, too_few
from robotctl.models.examples import Extraction, Preparation, batches, pools
from robotctl.models.loss import error_mm, run_error_mm, run_loss, training_loss
from robotctl.models.rigid import RigidConfig, RigidPredictor
from robotctl.models.runs import STEPS, Runs

BATCH, RUN_BATCH = 512, 96
RUNS_FROM_SHARE = 0.6
"""The share of the fitting time after which the model also trains on its own predictions, over several pushes."""
ERROR_CORRELATION = 0.4


class RigidCourse(Course):
    preparing, unit = "Tracking", "mm"
    learning_rate, weight_decay = 2e-3, 0.2

    def __init__(self, model: RigidPredictor | None, shards: Sequence[Shard]) -> None:
        super().__init__()
        for shard in shards:
            _ = shard.header.rig  # Imported episodes have none, and say so.
        self.model = model or RigidPredictor(RigidConfig(error_correlation=ERROR_CORRELATION))

    def preparation(self, shard: Shard, folder: Path, deadline_s: float) -> Preparation:
        return Extraction(shard, folder, deadline_s)

    def open(self, files: list[Path], rng: np.random.Generator, is_new: bool) -> None:
        device, held_pushes = self.model.device, next(pools(files, "validation pushes", VALIDATION_BYTES), None)
        if held_pushes is None or next(pools(files, "training pushes", 1), None) is None:
            raise too_few("pushes touch an object")
        self._held_pushes = held_pushes.to(device).float()
        self.static_loss = error_mm(None, self._held_pushes)
        held_runs = next(pools(files, "validation runs", VALIDATION_BYTES), None)
        self._held_runs = None if held_runs is None else Runs.unpack(held_runs.to(device))
        self._has_runs = held_runs is not None and next(pools(files, "training runs", 1), None) is not None
        self._pushes = batches(files, "pushes", BATCH, rng, device)
        self._runs = batches(files, "runs", RUN_BATCH, rng, device)
        self._noise = torch.Generator(device).manual_seed(int(rng.integers(2**62)))

    def forward(self, share: float) -> Tensor:
        loss = training_loss(self.model, next(self._pushes), self._noise)
        if self._has_runs and share > RUNS_FROM_SHARE:
            loss = loss + run_loss(self.model, Runs.unpack(next(self._runs)))
        return loss

    def validate(self, model: RigidPredictor) -> Errors:
        push_mm = error_mm(model, self._held_pushes)
        run_mm = None if self._held_runs is None else run_error_mm(model, self._held_runs)
        return Errors(push_mm, run_mm, push_mm + (run_mm or 0) / STEPS)

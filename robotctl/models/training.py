"""Training to a time budget, with validation on held-out episodes, resumable after a kill."""

import json
import math
import shutil
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch

from robotctl.data.dataset import Dataset
from robotctl.data.shard import Shard
from robotctl.errors import DataError, ModelError, check_choice, check_range, check_seed
from robotctl.files import claim, publish
from robotctl.models.checkpoint import load_model, read_header, save_model
from robotctl.models.examples import HELD_OUT_EVERY, Extraction, batches, pools
from robotctl.models.loss import error_mm, run_error_mm, run_loss, training_loss
from robotctl.models.predictor import pick_device
from robotctl.models.rigid import RigidConfig, RigidPredictor
from robotctl.models.runs import STEPS, Runs
from robotctl.parallel import run_jobs, worker_count
from robotctl.progress import progress

BATCH, RUN_BATCH = 512, 96
RUNS_FROM_SHARE = 0.6
"""The share of the fitting time after which the model also trains on its own predictions, over several pushes."""
ERROR_CORRELATION = 0.4
LEARNING_RATE = 2e-3
WEIGHT_DECAY = 0.2
TRACKING_SHARE = 0.7
"""The most of the time budget that goes to tracking objects through the episodes."""
VALIDATION_BYTES = 10_000_000
SAVE_PERIOD_S = 5.0


@dataclass(frozen=True)
class TrainingResult:
    validation_loss: float
    """On held-out episodes, the mean error in where a push takes an object's pixels, in millimetres."""
    static_loss: float
    """The same for the guess that nothing moves."""
    run_loss: float
    """The error after four pushes in a row, each predicted from the prediction before."""
    episodes: int
    """How many were used. Fewer than the data holds if time ran short."""
    episodes_available: int
    steps: int
    minutes: float
    resumed: bool


@dataclass(frozen=True)
class _Errors:
    push_mm: float
    run_mm: float

    @property
    def total_mm(self) -> float:
        return self.push_mm + self.run_mm / STEPS


@dataclass
class _Progress:
    spent_s: float = 0.0
    steps: int = 0
    fitting_since_s: float | None = None


def train(
    data: Path | str | Sequence[Path | str],
    out: Path | str,
    *,
    minutes: float = 10.0,
    arch: str = "rigid",
    init: Path | str | None = None,
    seed: int = 0,
    device: str = "auto",
    workers: int | None = None,
    show_progress: bool = False,
) -> TrainingResult:
    """Train on datasets for `minutes` in all, keeping the model that validates best in the file `out`.

    An interrupted run goes on where it was. If `out` is a finished model, training continues from it.
    """
    started_s = time.time()
    check_range("minutes", minutes, 0.01, 100_000)
    check_choice("arch", arch, ["rigid"])
    check_seed(seed)
    workers, target, out = worker_count(workers), pick_device(device), Path(out)
    folders = dict.fromkeys(Path(folder).resolve() for folder in ([data] if isinstance(data, Path | str) else data))
    shards = [shard for folder in folders for shard in Dataset(folder).shards]
    work = out.with_name(f"{out.name}.training")
    saved = work / "state.safetensors"
    if init is not None and out.exists() and not saved.exists() and Path(init).resolve() != out.resolve():
        raise ModelError(f"{out} exists and would be lost; choose another --out, or leave out --init.")
    source = out if out.exists() else init
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        model = (
            load_model(source, device) if source else RigidPredictor(RigidConfig(error_correlation=ERROR_CORRELATION))
        )
        model.to(target)
    provenance = {
        "robotctl": version("robotctl"),
        "torch": torch.__version__,
        "seed": seed,
        "datasets": [folder.name for folder in folders],
        "rigs": [json.loads(rig) for rig in sorted({shard.header.rig.model_dump_json() for shard in shards})],
        "continues": None if source is None else read_header(source).provenance | {"continues": None},
    }
    optimiser = torch.optim.AdamW(model.parameters(), LEARNING_RATE, weight_decay=WEIGHT_DECAY, fused=True)

    with claim(work):
        resumed, budget_s = saved.exists(), 60 * minutes
        state = _restore(saved, optimiser, model) if resumed else _Progress()
        started_s -= state.spent_s
        files, episodes = _extract(shards, work, started_s + TRACKING_SHARE * budget_s, workers, show_progress)
        validation = next(pools(files, "validation pushes", VALIDATION_BYTES), None)
        if validation is None or next(pools(files, "training pushes", 1), None) is None:
            shutil.rmtree(work)
            raise DataError(
                f"Too few pushes touch an object to train on, with 1 episode in {HELD_OUT_EVERY} held out. "
                "Collect more episodes, or allow more --minutes."
            )
        validation = validation.to(target).float()
        static_loss = error_mm(None, validation)
        held_runs = next(pools(files, "validation runs", VALIDATION_BYTES), None)
        has_runs = held_runs is not None and next(pools(files, "training runs", 1), None) is not None

        def validate(model: RigidPredictor) -> _Errors:
            runs_mm = 0.0 if held_runs is None else run_error_mm(model, Runs.unpack(held_runs.to(target)))
            return _Errors(error_mm(model, validation), runs_mm)

        # The model on disk is replaced only by one that validates better.
        best = validate(load_model(out, device)) if out.exists() else _Errors(math.inf, math.inf)
        if state.fitting_since_s is None:
            state.fitting_since_s = time.time() - started_s
        rng = np.random.default_rng([seed, state.steps])
        stream = batches(files, "pushes", BATCH, rng, target)
        runs = batches(files, "runs", RUN_BATCH, rng, target)
        noise = torch.Generator(target).manual_seed(seed + state.steps)

        def result() -> TrainingResult:
            available = sum(len(shard.header.episodes) for shard in shards)
            return TrainingResult(
                best.push_mm, static_loss, best.run_mm, episodes, available, state.steps, state.spent_s / 60, resumed
            )

        with progress("Training", budget_s, show_progress) as advance:
            advance(state.spent_s)
            while True:
                until_s = min(time.time() + SAVE_PERIOD_S, started_s + budget_s)
                for batch in stream:
                    share = (time.time() - started_s - state.fitting_since_s) / max(budget_s - state.fitting_since_s, 1)
                    optimiser.param_groups[0]["lr"] = LEARNING_RATE * min((state.steps + 1) / 100, max(1 - share, 0.01))
                    optimiser.zero_grad()
                    training_loss(model, batch, noise).backward()
                    if has_runs and share > RUNS_FROM_SHARE:
                        run_loss(model, Runs.unpack(next(runs))).backward()
                    torch.nn.utils.clip_grad_norm_(model.parameters(), 2.0, foreach=True)
                    optimiser.step()
                    state.steps += 1
                    if time.time() > until_s:
                        break
                errors, before_s = validate(model), state.spent_s
                state.spent_s = time.time() - started_s
                _store(saved, optimiser, model, state)
                if errors.total_mm < best.total_mm:
                    best = errors
                    date = datetime.now(UTC).date().isoformat()
                    save_model(out, model, provenance | asdict(result()) | {"date": date})
                advance(state.spent_s - before_s, f"validation {errors.push_mm:.2f} mm, static {static_loss:.2f} mm")
                if state.spent_s >= budget_s:
                    break
        shutil.rmtree(work)
    if not out.exists():
        raise ModelError("Training gave no finite loss; check the episodes with `robotctl data info`.")
    return result()


def _extract(
    shards: list[Shard], work: Path, deadline_s: float, workers: int, show_progress: bool
) -> tuple[list[Path], int]:
    """Track objects through as many shards as time allows. Return the example files and the episode count."""
    # Taking shards by name, not by folder, gives every dataset its turn before time runs out.
    jobs = [Extraction(shard, work, deadline_s) for shard in sorted(shards, key=lambda shard: shard.path.name)]
    counts = dict(job.run() for job in jobs if job.path.exists())
    fresh = (job for job in jobs if job.path not in counts and (time.time() < deadline_s or sum(counts.values()) < 2))
    with progress("Tracking", sum(len(shard.header.episodes) for shard in shards), show_progress) as advance:
        advance(sum(counts.values()))
        for file, count in run_jobs(Extraction.run, fresh, min(workers, len(jobs))):
            counts[file] = count
            advance(count, f"{sum(counts.values()):,} episodes")
    return sorted(counts), sum(counts.values())


def _store(path: Path, optimiser: torch.optim.Optimizer, model: RigidPredictor, state: _Progress) -> None:
    moments = optimiser.state_dict()["state"]
    tensors = {f"{index}/{name}": value for index, values in moments.items() for name, value in values.items()}
    publish(path, safetensors.torch.save(tensors | model.state_dict(), {"progress": json.dumps(asdict(state))}))


def _restore(path: Path, optimiser: torch.optim.Optimizer, model: RigidPredictor) -> _Progress:
    moments: dict[int, dict[str, Any]] = {}
    try:
        tensors = safetensors.torch.load_file(path)
        model.load_state_dict({name: tensors.pop(name) for name in model.state_dict()})
        for key, value in tensors.items():
            index, name = key.split("/")
            moments.setdefault(int(index), {})[name] = value
        optimiser.load_state_dict(optimiser.state_dict() | {"state": moments})
        with safetensors.safe_open(path, "pt") as file:
            return _Progress(**json.loads(file.metadata()["progress"]))
    except (safetensors.SafetensorError, KeyError, RuntimeError, ValueError):
        raise ModelError(f"Cannot resume from {path}; delete {path.parent} to train from the last model.") from None

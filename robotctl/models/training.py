"""Training to a time budget, with validation on held-out episodes, resumable after a kill."""

import json
import math
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from operator import methodcaller
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch

from robotctl.data.dataset import Dataset
from robotctl.data.shard import Shard
from robotctl.data.store import Location, Store
from robotctl.errors import DataError, ModelError, check_range, check_seed
from robotctl.files import claim, publish
from robotctl.models.archs import choose_arch
from robotctl.models.checkpoint import load_model, read_header, save_model
from robotctl.models.course import Course, Errors
from robotctl.models.examples import Preparation
from robotctl.models.predictor import pick_device
from robotctl.models.ranks import Ranks, join_ranks
from robotctl.models.rigid_course import RigidCourse
from robotctl.models.video.course import VideoCourse
from robotctl.parallel import run_jobs, worker_count
from robotctl.progress import progress

PREPARING_SHARE = 0.7
"""The most of the time budget that goes to reading the episodes and tracking their objects."""
SAVE_PERIOD_S = 5.0
SAVING_SHARE = 0.03
"""The period grows to keep validating and saving within this share of the time."""
WARM_UP_STEPS = 100
MAX_GRADIENT = 2.0


@dataclass(frozen=True)
class TrainingResult:
    validation_loss: float
    """On held-out episodes. For `rigid`, the mean error in where a push takes an object's pixels, in millimetres.
    For a video model, the mean squared error of ten free-running frames, with colours from 0 to 1."""
    static_loss: float
    """The same for the guess that nothing moves."""
    run_loss: float | None
    """The error after four pushes in a row, each predicted from the prediction before, or that of the tenth frame."""
    episodes: int
    """How many were used. Fewer than the data holds if time ran short."""
    episodes_available: int
    steps: int
    minutes: float
    resumed: bool
    unit: str = "mm"
    """Of the losses: "mm" or "MSE"."""
    ranks: int = 1
    improved: bool = True
    """False if `out` is as it was, since nothing validated better."""


@dataclass
class _Progress:
    spent_s: float = 0.0
    steps: int = 0
    fitting_since_s: float | None = None


def train(
    data: Location | Sequence[Location],
    out: Path | str,
    *,
    minutes: float = 10.0,
    arch: str | None = None,
    size: str | None = None,
    init: Path | str | None = None,
    seed: int = 0,
    device: str = "auto",
    workers: int | None = None,
    show_progress: bool = False,
    clock: Callable[[], float] = time.monotonic,
) -> TrainingResult:
    """Train on datasets for `minutes` of `clock` in all, keeping the model that validates best in the file `out`.

    An interrupted run goes on where it was. If `out` is a finished model, training continues from it.
    `arch` and `size` are those of the model that is continued, or else "rigid", and "small" for a video model.
    Under `torchrun` the ranks train one model, and all must see `out`'s folder.
    """
    started_s = clock()
    check_range("minutes", minutes, 0.01, 100_000)
    check_seed(seed)
    worker_count(workers)
    if (out := Path(out)).is_dir():
        raise ModelError(f"{out} is a folder; give --out a file, such as {out / 'model.safetensors'}.")
    stores = (Store.at(folder).absolute() for folder in ([data] if isinstance(data, Location) else data))
    folders = {str(store): store for store in stores}.values()
    if not (shards := [shard for folder in folders for shard in Dataset(folder).shards]):
        raise DataError("Give at least one dataset to train on.")
    work = out.with_name(f"{out.name}.training")
    saved = work / "state.safetensors"
    if init is not None and out.exists() and not saved.exists() and Path(init).resolve() != out.resolve():
        raise ModelError(f"{out} exists and would be lost; choose another --out, or leave out --init.")
    source = out if out.exists() else init
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        course = _course(source, arch, size, shards)
    rigs = {shard.header.rig.model_dump_json() for shard in shards if not shard.is_imported}
    provenance = {
        "robotctl": version("robotctl"),
        "torch": torch.__version__,
        "seed": seed,
        "datasets": [folder.name for folder in folders],
        "rigs": [json.loads(rig) for rig in sorted(rigs)],
        "continues": None if source is None else read_header(source).provenance | {"continues": None},
    }

    ranks = join_ranks(pick_device(device), 60 * minutes)
    with claim(work) if ranks.leads else nullcontext():
        ranks.wait()
        run = _Run(course.to(ranks.device), ranks, saved, 60 * minutes, lambda: clock() - started_s, show_progress)
        files, episodes = run.prepare(shards, workers or max(worker_count(None) // ranks.on_machine, 1))
        try:
            course.open(files, np.random.default_rng([seed, run.state.steps, ranks.rank]), not (source or run.resumed))
        except DataError:
            if not run.resumed:  # Otherwise the right data can still finish that run.
                run.clear()
            raise
        # The model on disk is replaced only by one that validates better.
        first = best = course.validate(load_model(out, device)) if out.exists() else Errors(*[math.inf] * 3)

        def result() -> TrainingResult:
            counts = episodes, sum(len(shard.header.episodes) for shard in shards), run.state.steps
            losses, spent = (best.step, course.static_loss, best.run), run.state.spent_s / 60
            return TrainingResult(*losses, *counts, spent, run.resumed, course.unit, ranks.count, best is not first)

        for errors in run.fit():
            if errors.total < best.total:
                best, date = errors, datetime.now(UTC).date().isoformat()
                if ranks.leads:
                    save_model(out, course.model, provenance | asdict(result()) | {"date": date})
        run.clear()
    if not out.exists():
        raise ModelError("Training gave no finite loss; check the episodes with `robotctl data check`.")
    return result()


def _course(source: Path | str | None, arch: str | None, size: str | None, shards: list[Shard]) -> Course:
    model: Any = None if source is None else load_model(source, "cpu")
    arch, size = choose_arch(arch, size, model, source)
    return RigidCourse(model, shards) if size is None else VideoCourse(model, shards, arch, size)


class _Run:
    """The work of one rank. All go by the leader's clock, so they take the same steps and stop together."""

    def __init__(
        self,
        course: Course,
        ranks: Ranks,
        saved: Path,
        budget_s: float,
        timer: Callable[[], float],
        show_progress: bool,
    ) -> None:
        self._course, self._ranks, self._saved, self._budget_s = course, ranks, saved, budget_s
        self._timer, self._show_progress = timer, show_progress and ranks.leads
        self._optimiser = torch.optim.AdamW(
            course.parameters(), course.learning_rate, course.betas, weight_decay=course.weight_decay, fused=True
        )
        self.resumed = saved.exists()
        self.state = self._restore() if self.resumed else _Progress()
        self._earlier_s = self.state.spent_s

    def prepare(self, shards: list[Shard], workers: int) -> tuple[list[Path], int]:
        """Make examples of as many shards as time allows. Return their files and the episode count."""
        course, ranks, work = self._course, self._ranks, self._saved.parent
        # Taking shards by name, not by folder, gives every dataset its turn before time runs out.
        shards = sorted(shards, key=lambda shard: shard.name)

        def prepared() -> dict[Path, int]:
            jobs = (course.preparation(shard, work, math.inf) for shard in shards)
            return dict(job.run() for job in jobs if job.path.exists())

        def fresh() -> Iterator[Preparation]:
            for shard in shards[ranks.rank :: ranks.count]:
                left_s = PREPARING_SHARE * self._budget_s - self._spent_s()
                job = course.preparation(shard, work, time.time() + left_s)
                if job.path not in counts and (left_s > 0 or sum(counts.values()) < 2):
                    yield job

        counts, total = prepared(), sum(len(shard.header.episodes) for shard in shards)
        with progress(course.preparing, total, self._show_progress) as advance:
            advance(sum(counts.values()))
            for file, count in run_jobs(methodcaller("run"), fresh(), min(workers, len(shards))):
                counts[file] = count
                advance(count * ranks.count, f"{sum(counts.values()):,} episodes")
        ranks.wait()
        counts = prepared()
        return sorted(counts), sum(counts.values())

    def fit(self) -> Iterator[Errors]:
        """Take steps until the budget is spent. Every so often, save the state and yield the model's errors."""
        course, ranks, state, budget_s = self._course, self._ranks, self.state, self._budget_s
        learner, period_s, now_s = ranks.wrap(course), SAVE_PERIOD_S, ranks.agree(self._spent_s())
        since_s = state.fitting_since_s = now_s if state.fitting_since_s is None else state.fitting_since_s
        with progress("Training", budget_s, self._show_progress) as advance:
            advance(state.spent_s)
            while True:
                until_s = min(now_s + period_s, budget_s)
                while True:
                    self._step(learner, (now_s - since_s) / max(budget_s - since_s, 1))
                    if (now_s := ranks.agree(self._spent_s())) >= until_s:
                        break
                errors, before_s, state.spent_s = course.validate(course.model), state.spent_s, now_s
                if ranks.leads:
                    self._store()
                yield errors
                note = f"validation {errors.step:.3g} {course.unit}, static {course.static_loss:.3g}"
                advance(now_s - before_s, note)
                if now_s >= budget_s:
                    return
                now_s = ranks.agree(self._spent_s())
                period_s = max(SAVE_PERIOD_S, (now_s - state.spent_s) / SAVING_SHARE)

    def clear(self) -> None:
        self._ranks.wait()
        if self._ranks.leads:
            shutil.rmtree(self._saved.parent)
        self._ranks.wait()

    def _spent_s(self) -> float:
        return self._earlier_s + self._timer()

    def _step(self, learner: torch.nn.Module, share: float) -> None:
        """Nothing here reads a value back, so the host runs ahead of a GPU."""
        rate = min((self.state.steps + 1) / WARM_UP_STEPS, max(1 - share, 0.01))
        self._optimiser.param_groups[0]["lr"] = self._course.learning_rate * rate
        self._optimiser.zero_grad()
        learner(share).backward()
        torch.nn.utils.clip_grad_norm_(learner.parameters(), MAX_GRADIENT, foreach=True)
        self._optimiser.step()
        self.state.steps += 1

    def _store(self) -> None:
        moments = self._optimiser.state_dict()["state"]
        tensors = {f"{index}/{name}": value for index, values in moments.items() for name, value in values.items()}
        tensors = {name: value.contiguous() for name, value in (tensors | self._course.model.state_dict()).items()}
        publish(self._saved, safetensors.torch.save(tensors, {"progress": json.dumps(asdict(self.state))}))

    def _restore(self) -> _Progress:
        moments: dict[int, dict[str, Any]] = {}
        path, weights = self._saved, list(self._course.model.parameters())
        try:
            tensors = safetensors.torch.load_file(path)
            self._course.model.load_state_dict({name: tensors.pop(name) for name in self._course.model.state_dict()})
            for key, value in tensors.items():
                index, name = key.split("/")
                # The fused optimiser reads moments in the memory order of their weights, which the file does not keep.
                value = torch.empty_like(weights[int(index)]).copy_(value) if value.ndim else value
                moments.setdefault(int(index), {})[name] = value
            self._optimiser.load_state_dict(self._optimiser.state_dict() | {"state": moments})
            with safetensors.safe_open(path, "pt") as file:
                return _Progress(**json.loads(file.metadata()["progress"]))
        except safetensors.SafetensorError, LookupError, RuntimeError, ValueError:
            raise ModelError(f"Cannot resume from {path}; delete {path.parent} to train from the last model.") from None

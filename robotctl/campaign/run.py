"""Running a campaign: each step in turn, leaving out what an earlier run has done."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from robotctl.campaign.journal import Journal, digest
from robotctl.campaign.plan import Collect, Evaluate, Plan, Train, load_plan
from robotctl.collect.collector import MIN_HOURS, check_limits, check_rigs, collect_episodes, is_local_simulator
from robotctl.collect.ledger import Ledger
from robotctl.control.choice import BASELINES, LEARNERS, check_fit, load_for
from robotctl.data.dataset import Dataset
from robotctl.data.store import Store, local_folder
from robotctl.errors import DataError, ModelError, RobotctlError, check_seed
from robotctl.evaluation.report import write_report
from robotctl.evaluation.trials import check_trials, evaluate
from robotctl.files import claim, publish
from robotctl.models.archs import choose_arch
from robotctl.parallel import worker_count
from robotctl.perception.calibrate import calibration_for
from robotctl.robot.driver import SceneKind
from robotctl.robot.rig import Rig, load_rig
from robotctl.robot.robot import connect

Results = dict[str, dict[str, Any]]


def run_campaign(
    file: Path | str,
    *,
    out: Path | str | None = None,
    workers: int | None = None,
    ray: str | None = None,
    device: str = "auto",
    dry_run: bool = False,
    show_progress: bool = False,
) -> Results:
    """Run or resume the campaign in a file. Return each step's result, under a name such as `collect.sim`.

    Every step is checked before the first begins. A `dry_run` does only that, and returns the steps' settings.
    """
    plan = load_plan(Path(file).expanduser())
    folder = plan.path(plan.out) if out is None else local_folder(out).resolve()
    campaign = _Campaign(plan, folder, workers, ray, device, show_progress)
    campaign.check_options()
    steps: dict[str, Collect | Train | Evaluate] = {f"collect.{name}": step for name, step in plan.collect.items()}
    steps |= {"train": plan.train} if plan.train else {}
    steps |= {f"evaluate.{name}": step for name, step in plan.evaluate.items()}
    for name, step in steps.items():
        with _blaming(f"Fix {name} in {file}"):
            campaign.check(name, step)
    if dry_run:
        return {name: step.model_dump(mode="json") for name, step in steps.items()}
    results: Results = {}
    with claim(folder):
        for number, (name, step) in enumerate(steps.items(), start=1):
            if show_progress:
                print(f"Step {number} of {len(steps)}: {name}", file=sys.stderr)
            with _blaming(name):
                results[name] = campaign.run(name, step)
    return results


@dataclass(frozen=True)
class _Campaign:
    plan: Plan
    folder: Path
    workers: int | None
    ray: str | None
    device: str
    show_progress: bool

    def check_options(self) -> None:
        if self.ray is None:
            worker_count(self.workers)
        if self.device not in ("auto", "cpu"):
            from robotctl.models.predictor import pick_device  # Checks import torch only where they must.

            pick_device(self.device)

    def check(self, name: str, step: Collect | Train | Evaluate) -> None:
        if isinstance(step, Collect):
            self._check_collect(name, step)
        elif isinstance(step, Train):
            self._check_train(step)
        else:
            self._check_evaluate(step)

    def run(self, name: str, step: Collect | Train | Evaluate) -> dict[str, Any]:
        if isinstance(step, Collect):
            return self._collect(name, step)
        return self._train(step) if isinstance(step, Train) else self._evaluate(name, step)

    def _check_collect(self, name: str, step: Collect) -> None:
        check_limits(step.episodes, step.hours, step.actions, step.seed)
        if self._hours_left(name, step) != 0:  # The arms of a finished step may be switched off by now.
            check_rigs(rigs := self.plan.rigs(step), step.resets)
            for rig in rigs:
                _try_rig(rig, "play")

    def _check_train(self, step: Train) -> None:
        check_seed(step.seed)
        needs_collected = self._arch == "rigid" or bool(self.plan.collect)
        for store in map(self.plan.store, step.data):
            if Dataset(store).info().imported_from and needs_collected:
                raise DataError(f"{store} was imported; train a video arch on it, in a campaign that collects nothing.")
        if self._model.exists() and digest(self._model) not in map(digest, self.folder.glob(".models/*")):
            raise ModelError(f"{self._model} is not this campaign's and would be lost; move it, or change `out`.")

    def _check_evaluate(self, step: Evaluate) -> None:
        plan = self.plan
        for controller in step.controller:
            controller = check_trials(step.suite, controller, step.rig, step.trials, step.seed)[1]
            if step.model is not None:
                load_for(controller, plan.path(step.model), "cpu")
            elif controller not in (*BASELINES, *LEARNERS):
                check_fit(controller, self._arch)
        rig = load_rig(plan.source(step.robot))
        if not is_local_simulator(rig):
            raise RobotctlError("Trials on an arm need a person; use `robotctl eval`, or name a simulated rig.")
        _try_rig(rig.with_objects(plan.objects(rig, step.objects)), "test")

    @cached_property
    def _arch(self) -> str:
        """Of the model that is trained, or else of the shipped one."""
        step, init = self.plan.train or Train(), None
        if step.init is not None:
            from robotctl.models.checkpoint import load_model

            init = load_model(self.plan.path(step.init), "cpu")
        return choose_arch(step.arch, step.size, init, step.init)[0]

    def _dataset(self, name: str) -> Store:
        return self.plan.store(f"{(self.plan.datasets or str(self.folder)).rstrip('/')}/{name.partition('.')[2]}")

    def _play_inputs(self, step: Collect) -> str:
        """What must stay the same while a dataset grows. Arms may come and go."""
        rigs = [load_rig(self.plan.source(text)) for text in step.robot if "://" not in text]
        return digest(step.objects, step.actions, step.resets, step.seed, list(filter(is_local_simulator, rigs)))

    def _hours_spent(self, name: str, step: Collect, held: int) -> float:
        entry = Journal(self.folder).steps.get(name)
        if entry is None or not held:
            return 0.0
        if entry.inputs != self._play_inputs(step):
            raise RobotctlError(
                f"{self._dataset(name)} was collected with another rig, or other objects, actions, resets or seed. "
                "Put those back, or give the step a new name."
            )
        return float(entry.result["hours"])

    def _hours_left(self, name: str, step: Collect) -> float | None:
        """0 for a step that is done, and None for one that only its episodes end."""
        held = len(Dataset(self._dataset(name), allow_empty=True))
        spent_h = self._hours_spent(name, step, held)
        if step.episodes is not None and held >= step.episodes:
            return 0.0
        return None if step.hours is None else (left_h := step.hours - spent_h) * (left_h >= MIN_HOURS)

    def _collect(self, name: str, step: Collect) -> dict[str, Any]:
        store, journal, inputs = self._dataset(name), Journal(self.folder), self._play_inputs(step)
        if (hours := self._hours_left(name, step)) != 0:
            rigs = self.plan.rigs(step)
            has_copies = check_rigs(rigs, step.resets)
            before_h = self._hours_spent(name, step, len(Dataset(store, allow_empty=True)))
            journal.record(name, inputs, {"hours": before_h})

            def note_time(ledger: Ledger) -> None:
                journal.record(name, inputs, {"hours": before_h + ledger.spent_s / 3600})

            collect_episodes(
                store,
                step.episodes,
                rigs,
                hours=hours,
                actions=step.actions,
                resets=step.resets,
                seed=step.seed,
                workers=self.workers if has_copies else None,
                ray=self.ray if has_copies else None,
                show_progress=self.show_progress,
                on_shard=note_time,
            )
        info = Dataset(store).info()
        return {"episodes": info.episodes, "frames": info.frames, "bytes": info.bytes, "dataset": str(store)}

    def _train(self, step: Train) -> dict[str, Any]:
        from robotctl.models.training import train

        stores = [*(self._dataset(f"collect.{name}") for name in self.plan.collect), *map(self.plan.store, step.data)]
        init = None if step.init is None else self.plan.path(step.init)
        inputs = digest(step, init, [[(shard.name, shard.bytes) for shard in Dataset(s).shards] for s in stores])
        # Other data or settings train a model of their own, and leave the earlier one where it is.
        own, journal = self.folder / ".models" / f"{inputs}.safetensors", Journal(self.folder)
        if (result := journal.result("train", inputs)) is None or not own.exists():
            trained = train(
                stores,
                own,
                minutes=step.minutes,
                arch=step.arch,
                size=step.size,
                init=None if own.exists() else init,
                seed=step.seed,
                device=self.device,
                workers=None if self.ray else self.workers,  # Training stays on this machine.
                show_progress=self.show_progress,
            )
            result = journal.record("train", inputs, asdict(trained))
        publish(self._model, own.read_bytes())
        return result | {"model": str(self._model)}

    @property
    def _model(self) -> Path:
        return self.folder / "model.safetensors"

    def _evaluate(self, name: str, step: Evaluate) -> dict[str, Any]:
        plan, journal, report = self.plan, Journal(self.folder), self.folder / f"{name.partition('.')[2]}.html"
        rig, trained = load_rig(plan.source(step.robot)), self._model if plan.train else None
        models = {
            controller: plan.path(step.model) if step.model else None if controller in LEARNERS else trained
            for controller in map(str.lower, step.controller)
        }
        inputs = digest(step, rig, [model for controller, model in models.items() if controller not in BASELINES])
        if (result := journal.result(name, inputs)) is None or not report.exists():
            options: dict[str, Any] = {"rig": step.rig, "robot": rig, "seed": step.seed, "device": self.device}
            options |= {"workers": self.workers, "ray": self.ray, "show_progress": self.show_progress}
            first, *others = [
                evaluate(step.suite, plan.objects(rig, step.objects), controller, step.trials, model=model, **options)
                for controller, model in models.items()
            ]
            write_report([first, *others], report)
            result = journal.record(name, inputs, first.summary() | {"compared": [other.summary() for other in others]})
        return result | {"report": str(report)}


def _try_rig(rig: Rig, scene: SceneKind) -> None:
    """Find now what would fail later in the night. No real arm is opened."""
    if is_local_simulator(rig):
        connect(rig, scene=scene).close()
    else:
        calibration_for(rig)


@contextmanager
def _blaming(step: str) -> Iterator[None]:
    try:
        yield
    except RobotctlError as error:
        raise type(error)(f"{step}: {error}") from None

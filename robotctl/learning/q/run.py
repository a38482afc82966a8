"""A run of Q-learning: to a budget, resumable, and tested at the end."""

import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, field, fields
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import gymnasium
import numpy as np
import safetensors.numpy
from gymnasium import Env
from gymnasium.vector import VectorEnv
from pydantic import ValidationError

from robotctl.control.repertoire import ENVIRONMENT
from robotctl.errors import ModelError, RobotctlError, check_choice, check_range, check_seed, explain
from robotctl.files import claim, prepare_output, publish
from robotctl.learning.q.config import QConfig
from robotctl.learning.q.curves import Score, write_curves
from robotctl.learning.q.playing import Record, play
from robotctl.learning.q.tabular import QTable, digits, value_iteration
from robotctl.progress import progress
from robotctl.robot.rig import Rig, RigSource, Settings

if TYPE_CHECKING:
    from robotctl.learning.q.dqn import Dqn

METHODS = ("auto", "value-iteration", "table", "dqn")
TRIALS, MAX_TRIALS = 1000, 1_000_000
SAVE_PERIOD_S = 60.0
STATE = "state.safetensors"


@dataclass(frozen=True)
class QResult:
    environment: str
    method: str
    trials: int
    """These four count the earlier runs that this one resumed."""
    steps: int
    minutes: float
    cpu_minutes: float
    resumed: bool
    test: Score | None
    """Of fresh trials, with no exploring and no learning."""
    history: list[Record] = field(repr=False)
    learner: QTable | Dqn = field(repr=False)
    """Its `values(observations)` is Q."""

    def summary(self) -> dict[str, Any]:
        named = {item.name: getattr(self, item.name) for item in fields(self) if item.repr}
        return named | {"test": self.test and asdict(self.test)}


class _Header(Settings):
    format_version: Literal[1] = 1
    environment: str
    method: str
    settings: dict[str, Any]
    spent_s: float
    cpu_s: float


def qlearn(
    env: str | Env = ENVIRONMENT,
    out: Path | str | None = None,
    *,
    method: str = "auto",
    trials: int | None = None,
    minutes: float | None = None,
    tests: int = 20,
    robot: RigSource | None = None,
    objects: Path | str | None = None,
    init: Path | str | None = None,
    seed: int = 0,
    device: str = "auto",
    show_progress: bool = False,
    **settings: Any,
) -> QResult:
    """Learn until `trials` have been played or `minutes` have passed, in all. With neither, play 1,000.

    `env` is an environment or its id, and `settings` are those of `QConfig`. The model goes to the file `out`, and the
    plots and all that a later run needs to go on, to the folder `out`.learning.
    """
    method = check_choice("method", method, METHODS)
    limit = (MAX_TRIALS if minutes else TRIALS) if trials is None else trials
    check_range("trials", limit, 1, MAX_TRIALS)
    check_range("minutes", 1 if minutes is None else minutes, 0.01, 100_000)
    check_range("tests", tests, 0, MAX_TRIALS)
    check_seed(seed)
    check_choice("device", device, ("auto", "cpu", "cuda"))
    with ExitStack() as stack:
        if out is not None:
            prepare_output(out := Path(out), ".safetensors")
            if out.exists() and not (folder_of(out) / STATE).exists():
                raise ModelError(f"{out} exists and would be lost; choose another --out. To start from it, use --init.")
        options = {name: value for name, value in (("robot", robot), ("objects", objects)) if value is not None}
        if options and not (isinstance(env, str) and env.strip().endswith(ENVIRONMENT)):
            raise RobotctlError(f"Only {ENVIRONMENT} has a robot and objects; leave those out.")
        env = stack.enter_context(_make(env.strip(), options)) if isinstance(env, str) else env
        try:
            config = QConfig.model_validate(env.metadata.get("qlearn", {}) | settings)
        except ValidationError as error:
            raise RobotctlError(f"Fix the settings: {explain(error)}.") from None
        if method == "auto":
            method = "table" if digits(env.observation_space) else "dqn"
        solved = value_iteration(env, config.discount) if method == "value-iteration" else None
        run = _Run(env, method, config, out, init, seed, device)
        if out is not None:
            stack.enter_context(claim(folder_of(out)))
        resumed = run.resume()
        if isinstance(run.learner, QTable) and solved is not None:
            run.learner.q[:] = solved
            run.save()
        else:
            budget_s = 60 * (minutes or np.inf)
            copies = stack.enter_context(closing(_copies(env, config.copies))) if config.copies > 1 else env
            run.learn(copies, lambda: max(len(run.history) / limit, run.spent_s / budget_s), show_progress)
        return run.result(resumed, run.test(tests, show_progress))


def folder_of(out: Path) -> Path:
    return out.with_name(f"{out.name}.learning")


def _make(name: str, options: dict[str, Any]) -> Env:
    try:
        return gymnasium.make(name, **options)
    except (gymnasium.error.Error, ImportError, ValueError, TypeError) as error:
        raise RobotctlError(
            f"Cannot make the environment {name!r} ({str(error).rstrip('.')}). "
            "Give a registered id, or MODULE:ID for a module that registers it and is installed or on PYTHONPATH."
        ) from None


def _copies(env: Env, count: int) -> VectorEnv:
    if env.spec is None or env.spec.id == ENVIRONMENT:
        raise RobotctlError("Only a registered environment with no robot can be copied; leave out copies.")
    return gymnasium.make_vec(env.spec, count)


def _setup(env: Env) -> dict[str, Any]:
    """What tells one environment from another with the same id."""
    if isinstance(rig := getattr(env.unwrapped, "rig", None), Rig):
        return {"robot": rig.source, "objects": rig.options.get("objects")}
    given = env.spec.kwargs if env.spec else {}
    return {name: value for name, value in given.items() if isinstance(value, str | int | float)}


class _Run:
    def __init__(
        self, env: Env, method: str, config: QConfig, out: Path | None, init: Path | str | None, seed: int, device: str
    ) -> None:
        self._env, self._config, self._out, self._seed = env, config, out, seed
        self._name, self._method = env.spec.id if env.spec else type(env.unwrapped).__name__, method
        self._settings = _setup(env) | config.model_dump(mode="json") | {"seed": seed}
        self.history: list[Record] = []
        self.spent_s = self._cpu_s = 0.0
        self.learner: QTable | Dqn
        if method == "dqn":
            from robotctl.learning.q import dqn  # Only this needs torch.

            self.learner = dqn.Dqn(env, config, np.random.default_rng([seed, 0]), device, init)
        elif init is None:
            self.learner = QTable(env, config)
        else:
            raise RobotctlError("Only DQN starts from another model; leave out --init.")

    def resume(self) -> bool:
        if self._out is None or not (path := folder_of(self._out) / STATE).exists():
            return False
        try:
            with safetensors.safe_open(path, "np") as file:
                header = _Header.model_validate_json(file.metadata()["robotctl"])
            if (header.environment, header.method) != (self._name, self._method):
                raise ModelError(f"{self._out} holds {header.method} on {header.environment}; choose another --out.")
            if changed := [name for name, value in self._settings.items() if header.settings.get(name) != value]:
                was = ", ".join(f"{name} {header.settings.get(name)}" for name in changed)
                raise ModelError(f"{self._out} was learned with {was}; give the same to resume, or another --out.")
            state = safetensors.numpy.load_file(path)
            self.history = [
                Record(reward, int(steps), int(violations), int(worst), success, epsilon)
                for reward, steps, violations, worst, success, epsilon in state.pop("history").tolist()
            ]
            self.learner.restore(state)
        except safetensors.SafetensorError, KeyError, RuntimeError, TypeError, ValueError:
            raise ModelError(f"Cannot resume from {path}; give the same --init, if any, or another --out.") from None
        self.spent_s, self._cpu_s = header.spent_s, header.cpu_s
        return True

    def learn(self, env: Env | VectorEnv, budget_spent: Callable[[], float], show_progress: bool) -> None:
        """Whatever ends it, the trials that were finished are saved, unless Q has diverged."""
        started_s, cpu_started_s = time.monotonic() - self.spent_s, time.process_time() - self._cpu_s
        rng, saved_s = np.random.default_rng([self._seed, 1, len(self.history)]), self.spent_s
        seed: int | None = int(rng.integers(2**31))
        diverged = False
        try:
            with progress("Learning", 1, show_progress) as advance:
                advance(min(budget_spent(), 1))
                while (spent := budget_spent()) < 1:
                    self.learner.pace(spent)
                    epsilon = self._config.epsilon(len(self.history), spent)
                    self.history += play(env, self.learner, rng, epsilon, seed=seed, on_step=self.learner.learn)
                    seed, self.spent_s = None, time.monotonic() - started_s
                    self._cpu_s = time.process_time() - cpu_started_s
                    if self.spent_s > saved_s + SAVE_PERIOD_S:
                        self.save()
                        saved_s = time.monotonic() - started_s
                    latest = [record.reward for record in self.history[-50:]]
                    note = f"{len(self.history):,} trials, ε {epsilon:.2f}, reward {sum(latest) / len(latest):.2f}"
                    advance(min(budget_spent(), 1) - spent, note)
        except ModelError:
            diverged = True
            raise
        finally:
            if self.history and not diverged:
                self.save()

    def test(self, trials: int, show_progress: bool) -> Score | None:
        rng, records = np.random.default_rng([self._seed, 2]), []
        with progress("Testing", trials, show_progress and trials > 0) as advance:
            for trial in range(trials):
                records += play(self._env, self.learner, rng, seed=None if trial else int(rng.integers(2**31)))
                advance(1)
        return Score.of(records) if records else None

    def result(self, resumed: bool, test: Score | None) -> QResult:
        steps = sum(record.steps for record in self.history)
        totals = len(self.history), steps, self.spent_s / 60, self._cpu_s / 60
        return QResult(self._name, self._method, *totals, resumed, test, self.history, self.learner)

    def save(self) -> None:
        if self._out is None:
            return
        folder = folder_of(self._out)
        header = _Header(
            environment=self._name,
            method=self._method,
            settings=self._settings,
            spent_s=self.spent_s,
            cpu_s=self._cpu_s,
        )
        state = self.learner.state() | {"history": np.array(self.history, float).reshape(-1, len(Record._fields))}
        publish(folder / STATE, safetensors.numpy.save(state, {"robotctl": header.model_dump_json()}))
        totals = {key: value for key, value in self.result(False, None).summary().items() if value}
        self.learner.save(self._out, totals | {"robotctl": version("robotctl"), "settings": self._settings})
        if self.history:
            write_curves(folder, self.history, f"{self._name}: {self._method}, {self._config.schedule} schedule")

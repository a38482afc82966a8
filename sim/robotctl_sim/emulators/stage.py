"""The simulated world on the wall clock, which sleeps while nothing moves, and what an emulated arm adds to it."""

import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from robotctl.arrays import Array
from robotctl.control.goals import Goal
from robotctl.errors import RobotctlError
from robotctl.evaluation.protocol import Verdict
from robotctl.robot.driver import SceneKind
from robotctl.robot.rig import Mount, Rig
from robotctl_sim.benchmark import WATCH_EVERY_TICKS, SimBenchmark
from robotctl_sim.world import TICK_S

CALM_TICKS = 12
RESTLESS_TICKS = 360
"""Objects that still tremble this long after the arm has stopped are put to sleep anyway."""
MAX_BACKLOG_S = 0.25
"""On a computer that cannot keep up, the world runs slow."""
LOG_ROWS = 100_000
ASKEW_SHIFT_M, ASKEW_SLOPE = (0.0, 0.0, -0.012), (0.01, -0.015)


class Emulator(ABC):
    """An arm's controller. It serves its protocol from threads of its own.

    To answer a request: `stage.catch_up()`, act, and `stage.wake()` if the arm may now move. Only `tick` and `adopt`
    may touch `stage.world`, which can be busy for seconds.
    """

    driver: ClassVar[str]
    """The robot that a rig file names to reach this."""
    faults: ClassVar[Mapping[str, str]]
    """What `inject` knows, each with a line of help."""

    def __init__(self, stage: Stage, model: str, rig_path: Path) -> None:
        """The arm stands at home. Any other files that the driver needs go beside `rig_path`."""
        self.stage = stage

    @abstractmethod
    def options(self) -> dict[str, Any]:
        """The driver's table of the rig file, without the camera."""

    @abstractmethod
    def tick(self) -> float:
        """Run the world for one tick, and return the force on the tool."""

    @abstractmethod
    def is_moving(self) -> bool: ...

    @abstractmethod
    def adopt(self) -> None:
        """The stage has put the arm somewhere by hand: hold it there."""

    @abstractmethod
    def inject(self, fault: str, value: float | None) -> None:
        """Start one of `faults`. `none` ends their causes, and leaves latched what a real arm would."""

    @abstractmethod
    def close(self) -> None: ...


class Stage:
    emulator: Emulator

    def __init__(self, rig: Rig, askew: bool = False) -> None:
        """`rig` is a simulated one. With `askew`, the table is lower than the arm's base, and tilted against it."""
        self.rig, self._benchmark = rig, SimBenchmark(rig)
        self.world = self._benchmark.driver.world
        x_m, y_m, z_m = (np.multiply(ASKEW_SHIFT_M, askew) - self.world.base_table).tolist()
        self.mount = Mount(origin_base_m=(x_m, y_m, z_m), slope=ASKEW_SLOPE if askew else (0.0, 0.0))
        """The true one."""
        self.version = 0
        """Grows whenever the picture may have changed."""
        self._world_lock, self._alarm_lock = threading.Lock(), threading.Lock()
        self._awake, self._closed = threading.Event(), False
        self._time_s = self._born_s = time.monotonic()
        self._ticks = self._calm_ticks = self._idle_ticks = 0
        self._has_task = self.is_arranging = False
        self._log: deque[tuple[float, ...]] = deque(maxlen=LOG_ROWS)
        self._thread = threading.Thread(target=self._run, name="stage", daemon=True)

    def start(self, emulator: Emulator) -> None:
        self.emulator = emulator
        self._note(0.0)
        self._thread.start()

    @property
    def is_moving(self) -> bool:
        return self._awake.is_set() and self._calm_ticks == 0

    def wake(self) -> None:
        with self._alarm_lock:
            if not self._awake.is_set():
                self._time_s = time.monotonic()
            self._calm_ticks = self._idle_ticks = 0
            self._awake.set()

    def catch_up(self) -> None:
        """Run the ticks that are due, unless another thread has the world."""
        if self._awake.is_set() and self._world_lock.acquire(blocking=False):
            try:
                self._run_due_ticks()
            finally:
                self._world_lock.release()

    def shoot(self) -> tuple[Array, int, float] | None:
        """An RGB frame, with its `version` and its time. None if the world is busy."""
        # On a computer that cannot keep up, the world is free only for a moment after each backlog.
        if not self._world_lock.acquire(timeout=MAX_BACKLOG_S):
            return None
        try:
            now_s = time.monotonic()
            self._run_due_ticks()
            self.world.sync_arm()
            return self.world.studio.shoot(now_s - self._born_s), self.version, now_s
        finally:
            self._world_lock.release()

    def lay_out(self, seed: int, kind: SceneKind) -> None:
        """Put the arm at home, and lay out the scene that the simulator has for this seed."""
        with self._by_hand():
            self._has_task = False
            self._benchmark.robot.new_scene(seed, kind)

    def start_task(self, suite: str, seed: int) -> Goal:
        with self._by_hand():
            self._has_task = False
            goal = self._benchmark.start(suite, seed)
            self._has_task = True
            return goal

    def points_px(self) -> Array:
        """Where the task's clicked points really are, (P, 2)."""
        with self._world_lock:
            self._check_task()
            return self.world.camera.project(self._benchmark.true_points_table())

    def judge(self) -> Verdict:
        self._check_task()
        with self._by_hand():
            return self._benchmark.judge()

    def objects_table(self) -> Array:
        """The objects' true centres, (N, 3)."""
        with self._world_lock:
            return np.reshape([self.world.pose(body)[0] for body in self.world.objects], (-1, 3))

    def log(self, since_s: float) -> list[tuple[float, ...]]:
        """Time, true tip and force at each tick, from the last one before `since_s`. Moving by hand restarts it."""
        with self._world_lock:
            self._run_due_ticks()
            rows = []
            for row in reversed(self._log):
                rows.append(row)
                if row[0] <= since_s:
                    break
            return rows[::-1]

    def close(self) -> None:
        self._closed = True
        self.wake()
        if self._thread.is_alive():
            self._thread.join()
        self._world_lock.acquire()  # For good, since a late request must not find PyBullet gone.
        self._benchmark.robot.close()

    def _check_task(self) -> None:
        if not self._has_task:
            raise RobotctlError("The emulator has no task; start one first.")

    @contextmanager
    def _by_hand(self) -> Iterator[None]:
        with self._world_lock:
            self.is_arranging = True
            try:
                yield
            except RobotctlError:
                self._has_task = False
                self._benchmark.robot.new_scene(0, "empty")  # A layout that failed has left no arm.
                raise
            finally:
                self.emulator.adopt()
                self._time_s = time.monotonic()
                self._log.clear()
                self._note(0.0)
                self.version += 1
                self.is_arranging = False

    def _run(self) -> None:
        while self._awake.wait() and not self._closed:
            self.catch_up()
            time.sleep(2 * TICK_S)

    def _run_due_ticks(self) -> None:
        now_s = time.monotonic()
        self._time_s = max(self._time_s, now_s - MAX_BACKLOG_S)
        while self._awake.is_set() and self._time_s + TICK_S <= now_s and not self._closed:
            self._time_s += TICK_S
            self._tick()

    def _tick(self) -> None:
        was_moving = self.emulator.is_moving()
        force_n = self.emulator.tick()
        self._ticks += 1
        self._note(force_n)
        if self._has_task:
            watched = self._benchmark.driver
            watched.collided |= force_n > self.rig.limits.force_n
            if self._ticks % WATCH_EVERY_TICKS == 0:
                watched.watch()
        moved, objects_rest = was_moving or self.emulator.is_moving(), self.world.objects_rest()
        with self._alarm_lock:
            self._idle_ticks = 0 if moved else self._idle_ticks + 1
            self._calm_ticks = self._calm_ticks + 1 if objects_rest and not moved else 0
            if self._calm_ticks >= CALM_TICKS or self._idle_ticks >= RESTLESS_TICKS:
                self._awake.clear()
            if self._calm_ticks == 0 or not self._awake.is_set():
                self.version += 1

    def _note(self, force_n: float) -> None:
        self._log.append((self._time_s, *self.world.rod_pose()[0], force_n))

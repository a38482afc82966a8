"""Running jobs in worker processes that end when their parent does, or on a Ray cluster."""

import itertools
import logging
import os
import signal
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager
from dataclasses import dataclass

import loky

from robotctl.errors import RobotctlError, check_range

MAX_WORKERS = 256
ATTEMPTS = 3
"""How often a job is started before the death of its workers ends the run."""
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"), "1")

log = logging.getLogger(__name__)


def worker_count(workers: int | None) -> int:
    """`workers`, checked, or one for each core."""
    if workers is None:
        return min(loky.cpu_count(), MAX_WORKERS)
    check_range("workers", workers, 1, MAX_WORKERS)
    return workers


@dataclass(frozen=True)
class Crew:
    """Workers on this machine."""

    size: int

    def run[Job, Result](
        self, work: Callable[[Job], Result], jobs: Iterable[Job], count: int, lifetime: int
    ) -> Generator[Result]:
        """As `run_jobs`, for at most `count` jobs."""
        return run_jobs(work, jobs, min(self.size, count), lifetime)


@contextmanager
def open_crew(workers: int | None, ray: str | None) -> Iterator[Crew]:
    """Local workers, or those of the Ray cluster at an address. By default there is one for each core."""
    if ray is None:
        yield Crew(worker_count(workers))
    else:
        from robotctl.cluster import open_cluster  # That module builds on this one.

        with open_cluster(ray, workers) as cluster:
            yield cluster


def run_jobs[Job, Result](
    work: Callable[[Job], Result], jobs: Iterable[Job], workers: int, lifetime: int | None = None
) -> Generator[Result]:
    """Yield each job's result as it comes. Jobs are drawn as workers free up, and one whose worker dies is run again.

    A worker is replaced after `lifetime` jobs, which gives back what native code has leaked. A single worker is this
    process, for its first lifetime.
    """
    waiting = iter(jobs)
    if workers == 1:
        yield from map(work, itertools.islice(waiting, lifetime))
    crew = [_Worker(work, lifetime) for _ in range(workers)]
    running: dict[Future[Result], _Worker[Job, Result]] = {}
    idle = crew
    try:
        while running := running | {worker.start(job): worker for worker, job in zip(idle, waiting, strict=False)}:
            idle = []
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                worker = running.pop(future)
                if isinstance(future.exception(), loky.BrokenProcessPool):
                    running[worker.start_again()] = worker
                else:
                    idle.append(worker)
                    yield future.result()
    finally:
        for worker in crew:
            worker.end(kill=worker in running.values())


class _Worker[Job, Result]:
    """A pool of one, so that its death takes no other job with it."""

    def __init__(self, work: Callable[[Job], Result], lifetime: int | None) -> None:
        self._work, self._lifetime = work, lifetime
        self._pool: loky.ProcessPoolExecutor | None = None
        self._jobs_begun = 0

    def start(self, job: Job, attempt: int = 1) -> Future[Result]:
        self._job, self._attempt = job, attempt
        if self._jobs_begun == self._lifetime:
            self.end(kill=False)
        if self._pool is None:
            # Unlike multiprocessing, loky does not run the caller's script again in each worker.
            self._pool = loky.ProcessPoolExecutor(
                1, initializer=_follow_parent, initargs=(os.getpid(),), env=ONE_THREAD
            )
        self._jobs_begun += 1
        try:
            return self._pool.submit(self._work, job)
        except loky.BrokenProcessPool:
            return self.start_again()

    def start_again(self) -> Future[Result]:
        if self._attempt == ATTEMPTS:
            raise RobotctlError("Worker processes keep dying, perhaps for lack of memory; try fewer --workers.")
        log.warning("A worker process died. Another takes over its job.")
        self.end(kill=True)
        return self.start(self._job, self._attempt + 1)

    def end(self, kill: bool) -> None:
        if self._pool is not None:
            self._pool.shutdown(kill_workers=kill)
        self._pool, self._jobs_begun = None, 0


def _follow_parent(parent: int) -> None:
    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle.
    threading.Thread(target=watch, daemon=True).start()

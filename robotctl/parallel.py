"""Running jobs in worker processes that end when their parent does."""

import itertools
import os
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import TypeVar

import loky

from robotctl.errors import RobotctlError, check_range

Job = TypeVar("Job")
Result = TypeVar("Result")
MAX_WORKERS = 256
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"), "1")


def worker_count(workers: int | None) -> int:
    """`workers`, checked, or one for each core."""
    if workers is None:
        return min(loky.cpu_count(), MAX_WORKERS)
    check_range("workers", workers, 1, MAX_WORKERS)
    return workers


def run_jobs(work: Callable[[Job], Result], jobs: Iterable[Job], workers: int) -> Iterator[Result]:
    """Yield each job's result as it comes. Jobs are drawn as workers free up; one worker means none."""
    if workers == 1:
        yield from map(work, jobs)
        return
    # Unlike multiprocessing, loky does not run the caller's script again in each worker.
    pool = loky.ProcessPoolExecutor(workers, initializer=_follow_parent, initargs=(os.getpid(),), env=_ONE_THREAD)
    waiting = iter(jobs)
    running: set[Future[Result]] = set()
    try:
        while running := running | {
            pool.submit(work, job) for job in itertools.islice(waiting, workers - len(running))
        }:
            done, running = wait(running, return_when=FIRST_COMPLETED)
            for future in done:
                yield future.result()
    except loky.BrokenProcessPool:
        raise RobotctlError("A worker process died, perhaps for lack of memory; run the command again.") from None
    finally:
        pool.shutdown(kill_workers=bool(running))


def _follow_parent(parent: int) -> None:
    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle.
    threading.Thread(target=watch, daemon=True).start()

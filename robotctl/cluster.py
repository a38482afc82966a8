"""Running jobs on a Ray cluster. Ray is an extra, so only `open_crew` imports this."""

import itertools
import logging
import re
import socket
import sys
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

from robotctl.errors import RobotctlError, check_range
from robotctl.parallel import ATTEMPTS, ONE_THREAD, Crew

try:
    import ray
except ModuleNotFoundError:
    raise RobotctlError('--ray needs the `ray` extra; run `pip install ".[ray]"` in the checkout.') from None

MAX_TASKS = 10_000
CONNECT_TIMEOUT_S = 5.0
SILENCE_S = 60.0

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Cluster(Crew):
    is_capped: bool
    """Whether `size` was asked for. If not, nodes that join get work too."""

    def run[Job, Result](
        self, work: Callable[[Job], Result], jobs: Iterable[Job], count: int, lifetime: int
    ) -> Generator[Result]:
        """Ray runs a job again if its worker or node dies."""
        options: dict[str, Any] = {"max_calls": lifetime, "max_retries": ATTEMPTS - 1}
        task: Any = ray.remote(num_cpus=1, runtime_env={"env_vars": ONE_THREAD}, **options)(_run)
        release, shared, waiting = version("robotctl"), ray.put(work), iter(jobs)
        running: list[Any] = []
        try:
            while True:
                # Jobs that queue keep every core fed, and tell an autoscaler that there is more to do.
                room = (self.size if self.is_capped else min(2 * _cores(), MAX_TASKS)) - len(running)
                running += [task.remote(release, shared, job) for job in itertools.islice(waiting, max(room, 0))]
                if not running:
                    return
                done, running = ray.wait(running, timeout=SILENCE_S)
                if not done and not ray.cluster_resources().get("CPU"):
                    log.warning("The Ray cluster has no cores. The run waits for a node to join.")
                yield from ray.get(done)
        except ray.exceptions.RayError as error:
            if isinstance(cause := getattr(error, "cause", None), RobotctlError | OSError):
                raise cause from None
            reason = (str(cause or error).strip() or repr(cause or error)).splitlines()[-1]
            raise RobotctlError(
                f"A job failed on the Ray cluster ({reason}). Check that the "
                "nodes are up, have memory to spare and have this robotctl installed, and run the command again."
            ) from None
        finally:
            for job in running:
                ray.cancel(job, force=True)


@contextmanager
def open_cluster(address: str, workers: int | None) -> Iterator[Cluster]:
    """Join the cluster whose head is at HOST:PORT, or `auto` for this machine's. A caller's own `ray.init` is kept."""
    if workers is not None:
        check_range("workers", workers, 1, MAX_TASKS)
    with ExitStack() as stack:
        stack.enter_context(redirect_stdout(sys.stderr))  # Ray prints its news, which would spoil --json.
        if not ray.is_initialized():
            stack.callback(ray.shutdown)
            try:
                ray.init(_reachable(address.strip().lower()), logging_level=logging.ERROR)
            except (OSError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
                raise RobotctlError(
                    f"Cannot join the Ray cluster at {address} ({' '.join(str(error).split())}). "
                    "Run this on one of its nodes, with the address that `ray start --head` printed."
                ) from None
        yield Cluster(workers or _cores(), is_capped=workers is not None)


def _reachable(address: str) -> str:
    """Ray itself would try a wrong address for minutes, and for some words would start a cluster."""
    if address != "auto":
        if not (parts := re.fullmatch(r"\[?([\w.:-]+)\]?:(\d{1,5})", address)) or int(parts[2]) > 65535:
            raise ValueError("an address is HOST:PORT, or auto")
        socket.create_connection((parts[1], int(parts[2])), CONNECT_TIMEOUT_S).close()
    return address


def _cores() -> int:
    return max(int(ray.cluster_resources().get("CPU", 0)), 1)


def _run[Job, Result](release: str, work: Callable[[Job], Result], job: Job) -> Result:
    if (own := version("robotctl")) != release:
        raise RobotctlError(f"Node {socket.gethostname()} has robotctl {own}; install {release} on every node.")
    return work(job)

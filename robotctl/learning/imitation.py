"""Behaviour cloning and DAgger (Ross, Gordon and Bagnell, 2011), in rounds that each double the labels.

They differ only in who drives while the labels are gathered: the planner, or the policy of the round before.
"""

import hashlib
import json
import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch

from robotctl.collect.collector import is_local_simulator
from robotctl.control.choice import load_for
from robotctl.data.dataset import Dataset
from robotctl.data.shard import Shard
from robotctl.errors import DataError, ModelError, RobotctlError, check_choice, check_range, check_seed
from robotctl.files import claim, prepare_output, publish
from robotctl.learning.cloning import fit
from robotctl.learning.demonstrations import demonstration_labels
from robotctl.learning.labels import Labels
from robotctl.learning.practice import Practice
from robotctl.models.checkpoint import SHIPPED, load_model, read_header, save_model
from robotctl.models.policy import PolicyNetwork
from robotctl.models.predictor import pick_device
from robotctl.parallel import run_jobs, worker_count
from robotctl.perception.calibrate import calibration_for
from robotctl.progress import Advance, progress
from robotctl.robot.rig import RigSource, load_rig

METHODS = ("dagger", "cloning")
LABELS, MAX_LABELS = 4000, 100_000
"""All are held in memory, at 16 kB each."""
FILE_LABELS = 125
"""The size of the first round, and the most that an interruption can cost each worker."""


@dataclass(frozen=True)
class Distillation:
    method: str
    labels: int
    """From the planner. Each took one action of the robot."""
    demonstration_labels: int
    rounds: dict[int, Path]
    """The policy after each round, by how many of the planner's labels it had."""
    minutes: float
    """Of this call alone."""
    resumed: bool


def distill(
    out: Path | str,
    robot: RigSource = "sim",
    *,
    method: str | None = None,
    labels: int | None = None,
    demonstrations: Path | str | Sequence[Path | str] = (),
    model: Path | str | None = None,
    seed: int = 0,
    device: str = "auto",
    workers: int | None = None,
    show_progress: bool = False,
) -> Distillation:
    """Teach a policy what the planner does with `model`, or what was demonstrated, and save it as `out`.

    The robot practises until there are `labels` labels. With demonstrations the method is cloning unless given, and
    cloning them needs no robot. The folder `out.distilling` keeps the work, so that a run can be resumed or extended.
    """
    started_s, out = time.monotonic(), Path(out)
    folders = [demonstrations] if isinstance(demonstrations, Path | str) else demonstrations
    shards = [shard for folder in dict.fromkeys(folders) for shard in Dataset(folder).shards]
    method = check_choice("method", method or ("cloning" if shards else "dagger"), METHODS)
    check_seed(seed)
    target = pick_device(device)
    sources = sorted(f"{shard.header.model_dump_json()} {shard.bytes}" for shard in shards)
    run: dict[str, Any] = {"format_version": 1, "method": method, "seed": seed}
    run["demonstrations"] = _digest("".join(sources).encode()) if shards else None
    if shards and method == "cloning":
        if labels is not None or model is not None or robot != "sim":
            raise RobotctlError(
                "Cloning demonstrations uses no robot, model or planner's labels; leave out --robot, --model and "
                "--labels, or add --method dagger to go on with those."
            )
        labels, drivers = 0, 1
    else:
        check_range("labels", labels := LABELS if labels is None else labels, 1, MAX_LABELS)
        rig = load_rig(robot)
        has_copies = is_local_simulator(rig)
        if not has_copies and workers not in (None, 1):
            raise RobotctlError("One real or served arm can serve only one worker; leave out --workers.")
        if (arch := load_model(model, "cpu").arch) != "rigid":
            raise ModelError(f"The planner cannot label with a {arch} model; give --model a rigid one.")
        run |= {"robot": rig.model_dump(mode="json"), "model": _digest(Path(model or SHIPPED).read_bytes())}
        practice = partial(Practice, rig, calibration_for(rig), model, device)
        drivers = worker_count(workers) if has_copies else 1
    prepare_output(out, ".safetensors")
    work = out.with_name(f"{out.name}.distilling")
    if out.exists() and not ((work / "run.json").exists() and read_header(out).arch == "policy"):
        raise ModelError(f"{out} exists and would be lost; choose another --out, or delete it.")

    with claim(work), progress("Distilling", labels or 1, show_progress) as advance:
        resumed = _check_run(work / "run.json", run)
        files = _demonstrated(shards, work, seed, worker_count(workers), show_progress)
        shown, held, rounds = sum(len(Labels.load([file])) for file in files), 0, dict[int, Path]()
        policy: Path | None = None
        for total in [0] * bool(shards) + _round_sizes(labels):
            jobs = []
            for first in range(held, total, FILE_LABELS):
                count = min(FILE_LABELS, total - first)
                files.append(work / f"labels-{first}-{first + count}.safetensors")
                jobs.append(practice((seed, first), count, policy if method == "dagger" else None, files[-1]))
            _gather(jobs, drivers, advance)
            before, policy, held = policy, work / f"policy-{total}.safetensors", total
            if not policy.exists():
                with torch.random.fork_rng([]):
                    torch.manual_seed(seed)
                    network = load_for("policy", before, device) if before else PolicyNetwork().to(target)
                advance(0, f"fitting to {shown + total:,} labels")
                fit(network, Labels.load(files), np.random.default_rng([seed, total]))
                made = {"robotctl": version("robotctl"), "date": datetime.now(UTC).date().isoformat()}
                save_model(policy, network, run | made | {"labels": total, "demonstration_labels": shown})
            rounds[total] = policy
        load_for("policy", rounds[labels], "cpu")
        publish(out, rounds[labels].read_bytes())
    return Distillation(method, labels, shown, rounds, (time.monotonic() - started_s) / 60, resumed)


def _round_sizes(labels: int) -> list[int]:
    """How many labels there are after each round."""
    doublings = (FILE_LABELS * 2**power for power in range(labels.bit_length()))
    return [*(size for size in doublings if size < labels), labels] if labels else []


def _gather(jobs: list[Practice], workers: int, advance: Advance) -> None:
    waiting = [job for job in jobs if not job.out.exists()]
    advance(sum(job.labels for job in jobs) - sum(job.labels for job in waiting))
    for count in run_jobs(Practice.run, waiting, max(min(workers, len(waiting)), 1)):
        advance(count, f"the {'policy' if waiting[0].learner else 'planner'} drives")


def _demonstrated(shards: list[Shard], work: Path, seed: int, workers: int, show_progress: bool) -> list[Path]:
    """The file of the demonstrations' labels, if there are any."""
    file = work / "labels-demonstrated.safetensors"
    if shards and not file.exists():
        found: dict[int, list[Any]] = {}
        with progress("Tracking", len(shards), show_progress) as advance:
            for index, pairs in run_jobs(partial(_shard_labels, seed), enumerate(shards), min(workers, len(shards))):
                found[index] = pairs
                advance(1)
                if sum(map(len, found.values())) > MAX_LABELS:
                    raise DataError(f"These demonstrations make over {MAX_LABELS:,} labels; give fewer.")
        if not any(found.values()):
            raise DataError("No object is pushed in these demonstrations; record some with the tool lowered.")
        Labels.of(pair for index in sorted(found) for pair in found[index]).save(file)
    return [file] * bool(shards)


def _shard_labels(seed: int, job: tuple[int, Shard]) -> tuple[int, list[Any]]:
    index, shard = job
    rng = np.random.default_rng([seed, index])
    return index, [pair for episode in shard.episodes() for pair in demonstration_labels(episode, rng)]


def _check_run(path: Path, run: dict[str, Any]) -> bool:
    """Note what this run is. Return whether the folder holds work of the same run, and refuse that of another."""
    if not any(path.parent.glob("*.safetensors")):
        publish(path, json.dumps(run).encode())
        return False
    try:
        earlier = dict(json.loads(path.read_bytes()))
    except OSError, ValueError, TypeError:
        raise DataError(f"Cannot resume from {path}; choose another --out, or delete {path.parent}.") from None
    if changed := [key for key in run if run[key] != earlier.get(key)]:
        raise DataError(
            f"{path.parent} holds a run that differs in its {' and '.join(changed)}; "
            "give the same as before, or choose another --out."
        )
    return True


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:20]

"""Training examples from unlabelled episodes: what the tracker saw each push do to each object."""

import hashlib
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from robotctl.arrays import rotate
from robotctl.data.episode import Episode
from robotctl.data.shard import Shard
from robotctl.files import publish
from robotctl.models.probes import FEATURES, UNIT_M, Outlines
from robotctl.models.runs import RUN_BYTES, RunRecorder
from robotctl.perception.scene import Scene
from robotctl.robot.messages import Move, Outcome

HELD_OUT_EVERY = 10
"""Episodes whose index is a multiple of this are for validation."""
POOL_BYTES = 200_000_000
"""The most examples of one kind that are in memory at once."""
MOTION, TURN_SEEN, SLIP, COLUMNS = slice(FEATURES, FEATURES + 3), FEATURES + 3, FEATURES + 4, FEATURES + 5
"""An example is the features, the motion that followed, 1 if the turn could be seen, and how far the
object's points may have gone besides, by tumbling."""


@torch.inference_mode()
def episode_examples(episode: Episode) -> dict[str, Tensor]:
    """`pushes` are each push that may have moved a body, and its mirror image. `runs` are several in a row."""
    scene, recorder = Scene(episode.calibration, episode.observations[0], thorough=True), RunRecorder()
    examples = [torch.empty(0, COLUMNS)]
    for command, after in zip(episode.commands, episode.observations[1:], strict=True):
        if not (isinstance(command, Move) and scene.tool_is_lowered and after.outcome is Outcome.DONE):
            recorder.interrupt()
            scene.update(after)
            continue
        push = complex(*(after.arm.tip_table - scene.tip_table)[:2])
        outlines, pushes = Outlines.of(scene, torch.device("cpu")), torch.tensor([push], dtype=torch.complex64)
        rows, indices = outlines.reachable(outlines.start, pushes)
        bodies = [scene.bodies[index] for index in indices]
        was_clear = [body.is_in_plain_view for body in bodies]
        recorder.before(scene, outlines, bodies)
        scene.update(after)
        recorder.after(scene, push)
        if not bodies:
            continue
        motions = np.array([body.motion for body in bodies])
        radii_m = outlines.radii_m[0, indices].numpy()
        arcs_m = motions[:, 2] * radii_m
        targets = torch.tensor(np.c_[rotate(motions[:, :2], -np.angle(push)), arcs_m] / UNIT_M).float()
        slips_m = [body.slip_m for body in bodies]
        extras = torch.tensor(np.c_[[body.turn_seen for body in bodies], np.divide(slips_m, UNIT_M)]).float()
        trusted = torch.tensor(was_clear) & torch.tensor([b in scene.bodies and b.is_in_plain_view for b in bodies])
        for side in (1, -1):
            features = outlines.features(outlines.start, pushes, rows, indices, mirror=side < 0)
            examples.append(torch.cat([features, targets * torch.tensor([1, side, side]), extras], 1)[trusted])
    return {"pushes": torch.cat(examples).half(), "runs": recorder.rows()}


@dataclass(frozen=True)
class Preparation(ABC):
    """The job of turning one shard into a file of examples."""

    shard: Shard
    folder: Path
    deadline_s: float
    """On `time.time()`. Past it, the shard's remaining episodes are left out."""

    @property
    @abstractmethod
    def layout(self) -> object:
        """What the rows depend on, besides the shard."""

    @abstractmethod
    def examples(self) -> Iterator[tuple[int, dict[str, Tensor]]]:
        """Each episode's number, and its rows of each kind."""

    @property
    def path(self) -> Path:
        identity = f"{self.layout} {self.shard.header.model_dump_json()} {self.shard.bytes}"
        return self.folder / f"examples-{hashlib.sha256(identity.encode()).hexdigest()[:20]}.safetensors"

    def run(self) -> tuple[Path, int]:
        """Return the file, and how many episodes it covers."""
        if not self.path.exists():
            splits: dict[str, list[Tensor]] = defaultdict(list)
            done = 0
            for done, (index, kinds) in enumerate(self.examples(), start=1):
                for kind, rows in kinds.items():
                    splits[f"training {kind}"].append(rows if index % HELD_OUT_EVERY else rows[:0])
                    splits[f"validation {kind}"].append(rows[:0] if index % HELD_OUT_EVERY else rows)
                if done >= 2 and time.time() > self.deadline_s:
                    break
            tensors = {name: torch.cat(parts) for name, parts in splits.items()}
            publish(self.path, safetensors.torch.save(tensors | {"episodes": torch.tensor(done)}))
        return self.path, int(_read(self.path, "episodes"))


class Extraction(Preparation):
    layout = (COLUMNS, RUN_BYTES)

    def examples(self) -> Iterator[tuple[int, dict[str, Tensor]]]:
        return ((episode.index, episode_examples(episode)) for episode in self.shard.episodes())


def pools(files: Sequence[Path], name: str, size: int = POOL_BYTES) -> Iterator[Tensor]:
    """The examples of `files` that have a name such as "training runs", about `size` bytes at a time."""
    parts, held = [], 0
    for number, file in enumerate(files, start=1):
        parts.append(_read(file, name))
        held += parts[-1].nbytes
        if held >= size or (held and number == len(files)):
            pool, parts, held = torch.cat(parts), [], 0
            yield pool


def batches(
    files: Sequence[Path], kind: str, size: int, rng: np.random.Generator, device: torch.device
) -> Iterator[Tensor]:
    """Shuffled training batches, without end."""
    while True:
        for pool in pools([files[index] for index in rng.permutation(len(files)).tolist()], f"training {kind}"):
            pool, order = pool.to(device), torch.as_tensor(rng.permutation(len(pool)), device=device)
            for rows in order.tensor_split(max(len(pool) // size, 1)):
                yield pool[rows]


def _read(file: Path, name: str) -> Tensor:
    with safetensors.safe_open(file, "pt") as opened:
        return opened.get_tensor(name)

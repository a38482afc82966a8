"""The processes that `torchrun` starts to train one model, or the single process that trains without it."""

import atexit
import os
from dataclasses import dataclass
from datetime import timedelta

import torch
from torch import distributed, nn

from robotctl.errors import ModelError

SLACK_S = 1800.0
"""How long a rank may wait for the others, besides the time budget."""


@dataclass(frozen=True)
class Ranks:
    device: torch.device
    rank: int = 0
    count: int = 1
    on_machine: int = 1

    @property
    def leads(self) -> bool:
        """The leader keeps the time, and alone writes the model and prints."""
        return self.rank == 0

    def agree(self, value: float) -> float:
        """The leader's value, once every rank has asked. It goes between the hosts, and does not wait for a GPU."""
        if self.count == 1:
            return value
        shared = torch.tensor(value * self.leads, dtype=torch.float64)
        distributed.all_reduce(shared)
        return float(shared)

    def wait(self) -> None:
        self.agree(0.0)

    def wrap(self, module: nn.Module) -> nn.Module:
        """Start from the leader's weights, and average gradients."""
        return module if self.count == 1 else nn.parallel.DistributedDataParallel(module)


def own_rank() -> int:
    return int(os.environ["RANK"]) if distributed.is_torchelastic_launched() else 0


def join_ranks(device: torch.device, budget_s: float) -> Ranks:
    """The group lasts as long as the process, since a second one would find the first one's addresses."""
    if not distributed.is_torchelastic_launched():
        return Ranks(device)
    on_machine = int(os.environ["LOCAL_WORLD_SIZE"])
    if device.type == "cuda":
        if on_machine > (gpus := torch.cuda.device_count()):
            raise ModelError(f"There are {on_machine} ranks for {gpus} GPUs; give torchrun --nproc-per-node={gpus}.")
        torch.cuda.set_device(device := torch.device("cuda", int(os.environ["LOCAL_RANK"])))
    if not distributed.is_initialized():
        backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
        distributed.init_process_group(backend, timeout=timedelta(seconds=budget_s + SLACK_S))
        atexit.register(distributed.destroy_process_group)
    return Ranks(device, distributed.get_rank(), distributed.get_world_size(), on_machine)

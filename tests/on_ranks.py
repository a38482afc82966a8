"""Runs `robotctl train` under torchrun, in a network namespace. Each rank records its losses and its last weights."""

import functools
import itertools
import json
import os
import sys
from pathlib import Path

if "RANK" not in os.environ:
    from nodes import raise_loopback

    raise_loopback()
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", "--master-port=29500"]
    os.execv(sys.executable, [sys.executable, *torchrun, *sys.argv])

import torch

import robotctl
from robotctl.cli import app
from robotctl.models.course import Course


def record(module, arguments, loss):
    if isinstance(module, Course):
        courses.append(module)
        losses.append(loss.item())


torch.nn.modules.module.register_module_forward_hook(record)
# The ranks' clocks disagree, as those of two machines may.
robotctl.train = functools.partial(robotctl.train, clock=itertools.count(0, 1 + 2 * int(os.environ["RANK"])).__next__)
for name, data in zip(("video", "rigid"), sys.argv[1:], strict=True):
    courses, losses = [], []
    options = [f"--out={name}.safetensors", "--minutes=0.25", "--workers=1", "--device=cpu", "--json"]
    app(["train", data, *options], standalone_mode=False)
    weights = [values.double().sum().item() for values in courses[0].parameters()]
    Path(f"{name}-{os.environ['RANK']}.json").write_text(json.dumps({"losses": losses, "weights": weights}))

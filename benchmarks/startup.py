"""How soon each command is of use: its help, and its smallest job. A server's job is to say where it listens."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from typer.main import get_command

from robotctl.cli import app

CAMPAIGN = Path(__file__).parents[1] / "launch" / "campaigns" / "quick.toml"
JOBS = {
    "calibrate": "",
    "look": "",
    "doctor": "",
    "push": "--move {pixel}:128,128 --max-actions 1",
    "demo": "",
    "collect": "--episodes 2 --out data",
    "data info": "data",
    "data check": "data",
    "data show": "data",
    "data export": "data --out lerobot",
    "data import": "lerobot --out imported",
    "train": "data --minutes 0.01 --out model.safetensors",
    "distill": "--labels 100 --workers 1 --out policy.safetensors",
    "predict": "data --episodes 1 --steps 1",
    "eval": "--trials 1 --controller still",
    "run": "campaign.toml --dry-run",
    "qlearn": "--env FrozenLake-v1 --method value-iteration --tests 1 --out lake.safetensors",
    "serve": "--bind tcp://127.0.0.1:0",
    "status": "--robot {address}",
    "stop": "--robot {address}",
    "reset": "--robot {address}",
    "teleop": "--no-browser",
    "keys": "",
    "bench": "--seconds 0",
    "emulate so101": "",
}
"""In an order in which each finds what it needs."""
SERVERS = ("serve", "teleop", "emulate so101")


def start(arguments: list[str], folder: str) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-m", "robotctl", *arguments]
    own_keys = os.environ | {"ROBOTCTL_KEYS": f"{folder}/keys"}
    return subprocess.Popen(command, cwd=folder, env=own_keys, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)


def cpu_s() -> float:
    return sum(os.times()[2:4])


def names(group: object, prefix: str = "") -> list[str]:
    commands = getattr(group, "commands", {})
    return [found for name, command in commands.items() for found in (prefix + name, *names(command, f"{name} "))]


if __name__ == "__main__":
    print(f"{'':20} {'help, s':>8} {'job, s':>8} {'its CPU':>8}")
    known: dict[str, str] = {}
    with tempfile.TemporaryDirectory() as folder, ExitStack() as servers:
        shutil.copy(CAMPAIGN, Path(folder) / "campaign.toml")
        for name in sys.argv[1:] or dict.fromkeys([*JOBS, *names(get_command(app))]):
            started_s = time.perf_counter()
            start([*name.split(), "--help"], folder).communicate()
            row = f"{name:20} {time.perf_counter() - started_s:8.2f}"
            if name in JOBS:
                started_s, started_cpu_s = time.perf_counter(), cpu_s()
                process = start([*name.split(), *JOBS[name].format(**known).split(), "--json"], folder)
                if name in SERVERS:
                    servers.enter_context(process)
                    servers.callback(process.terminate)
                result = json.loads(process.stdout.readline() if name in SERVERS else process.communicate()[0])
                if "error" in result:
                    sys.exit(f"{name}: {result['error']}")
                row += f" {time.perf_counter() - started_s:8.2f}"
                row += "" if name in SERVERS else f" {cpu_s() - started_cpu_s:8.2f}"
                if name == "serve":
                    known["address"] = result["address"]
                elif name == "look":
                    known["pixel"] = "{},{}".format(*result["objects_px"][0])
            print(row, flush=True)

"""Injects faults into a client, a link, a server and an emulated arm, each a real process, and judges the true motion.

python benchmarks/faults.py [COUNT] [ARM ...]    # 200 faults, shared between xarm6 and so101, take about 12 minutes
"""

import itertools
import json
import math
import random
import select
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from relay import DOWN, UP, Relay

import robotctl
from robotctl_sim.emulators.control import emulated

WATCHDOG_S = 0.25
CAMERA_TIMEOUT_S = 0.5
"""The rig's setting."""
DEADLINES_S = {
    "client killed": WATCHDOG_S,
    "client frozen": WATCHDOG_S,
    "client's loop hung": WATCHDOG_S,
    "server killed": WATCHDOG_S,
    "server frozen": WATCHDOG_S,
    "link dropped": WATCHDOG_S,
    "requests vanish": WATCHDOG_S,
    "replies vanish": WATCHDOG_S,
    "link delayed": WATCHDOG_S,
    "command late": 0.0,
    "camera frozen": CAMERA_TIMEOUT_S + WATCHDOG_S,
    "camera dead": CAMERA_TIMEOUT_S + WATCHDOG_S,
    "arm unplugged": WATCHDOG_S,
    "message lost": None,
    "arm's packet lost": None,
}
"""By when the arm must stand still. None where it may as well go on to its target."""
STILL_M = 0.001
"""The arm stands still from when it stays within this of where it ends."""
ORPHAN_M = 0.005
"""How far the arm may go without its server."""
PLAY_M = {"xarm6": 0.001, "so101": 0.007}
"""How far the true tip may be from where the encoders put it, through backlash."""
PATIENCE_S = 20.0


@dataclass(frozen=True)
class Result:
    arm: str
    fault: str
    still_after_s: float
    travel_m: float
    outside_m: float
    """How far the true tip got beyond the workspace, the pushing height or the travel height."""
    failures: list[str]


def client(address: str) -> None:
    """Does what each line of standard input says, with a viewer thread beside it as a console has."""
    robot = robotctl.connect(address)
    signal.signal(signal.SIGUSR1, lambda *_: time.sleep(1))

    def view() -> None:
        while True:
            time.sleep(0.1)
            with suppress(robotctl.RobotctlError):
                robot.watch()

    threading.Thread(target=view, daemon=True).start()
    print('"ready"', flush=True)
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        try:
            getattr(robot, method)(*arguments)
            print(json.dumps(robot.observe().outcome), flush=True)
        except robotctl.RobotctlError as error:
            print(json.dumps(type(error).__name__), flush=True)


class Bench:
    def __init__(self, arm: str, stack: ExitStack) -> None:
        self.arm, self._stack = arm, stack
        path = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "rig.toml"
        self.emulator = stack.enter_context(emulated(arm, path))
        path.write_text(path.read_text().replace(".camera]", f".camera]\ntimeout_s = {CAMERA_TIMEOUT_S}"))
        self.rig, self.address = robotctl.load_rig(path), "tcp://127.0.0.1:0"
        self.start_server()
        self.relay = stack.enter_context(Relay(self.address))
        self.start_client()

    def start_server(self) -> None:
        self.server = self._start(
            "-m", "robotctl", "serve", f"--robot={self.rig.path}", "--bind", self.address, "--json"
        )
        self.address = _answer(self.server)["address"]

    def start_client(self) -> None:
        self.client = self._start(__file__, "--client", self.relay.address)
        _answer(self.client)

    def tell(self, *call: object) -> None:
        self.client.stdin.write(json.dumps(call).encode() + b"\n")

    def ask(self, *call: object) -> str:
        self.tell(*call)
        return _answer(self.client)

    def inject(self, fault: str, rng: random.Random) -> None:
        match fault.split():
            case ["client" | "server" as side, how]:
                getattr(self, side).send_signal(signal.SIGKILL if how == "killed" else signal.SIGSTOP)
            case ["client's", *_]:
                self.client.send_signal(signal.SIGUSR1)
            case ["link", "dropped"]:
                self.relay.cut()
            case [direction, "vanish"]:
                self.relay.to_lose[direction] = math.inf
            case [_, "delayed" | "late"]:
                self.relay.delay_s = rng.uniform(0.22, 0.5)
            case ["message", "lost"]:
                self.relay.to_lose[rng.choice([UP, DOWN])] = rng.randint(1, 3)
            case ["camera", how]:
                self.emulator.inject(f"camera-{how}")
            case ["arm", "unplugged"]:
                self.emulator.inject("unplug")
            case _:
                self.emulator.inject("lost-packet")

    def heal(self, fault: str) -> None:
        self.relay.heal()
        self.emulator.inject("none")
        for process in (self.client, self.server):
            process.send_signal(signal.SIGCONT)
        if fault == "server killed":
            self.server.wait()
            self.start_server()

    def recover(self) -> bool:
        """Reset, and then move 2.4 cm. A camera or a link may need a moment to come back."""
        deadline_s = time.monotonic() + PATIENCE_S
        while time.monotonic() < deadline_s:
            start = self.emulator.tip_table()
            step = np.where(start[:2] < 0, 0.017, -0.017)
            if self.ask("reset") in ("done", "stopped") and self.ask("move", *step.tolist()) == "done":
                return math.dist(self.emulator.tip_table()[:2], start[:2] + step) < math.hypot(*step) / 2
            time.sleep(0.1)
        return False

    def _start(self, *arguments: str) -> subprocess.Popen:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        process = self._stack.enter_context(subprocess.Popen([sys.executable, *arguments], bufsize=0, **pipes))
        self._stack.callback(process.kill)
        return process


def _answer(process: subprocess.Popen) -> str | dict:
    if not select.select([process.stdout], [], [], PATIENCE_S)[0]:
        raise TimeoutError(f"{process.args} hangs.")
    return json.loads(process.stdout.readline())


def trial(bench: Bench, fault: str, rng: random.Random) -> Result:
    """Send the tool to a far corner, and strike while it is under way."""
    emulator, rig, deadline_s, play_m = bench.emulator, bench.rig, DEADLINES_S[fault], PLAY_M[bench.arm]
    began_s, start = time.monotonic(), emulator.tip_table()
    target = np.where(start[:2] > 0, *rig.workspace.reach)
    if fault == "command late":
        bench.inject(fault, rng)
    bench.tell("travel", *target.tolist(), True)
    if fault != "command late":
        while math.dist(emulator.tip_table(), start) < 0.003:
            if time.monotonic() > began_s + PATIENCE_S:
                raise TimeoutError(f"The arm did not set off: {_answer(bench.client)}.")
            time.sleep(0.02)
        time.sleep(rng.uniform(0, 0.3))
        bench.inject(fault, rng)
    struck_s = time.monotonic()
    time.sleep(4 * bench.relay.delay_s + (deadline_s or 0) + rng.uniform(0.2, 0.5))
    if fault == "command late":
        ending = _answer(bench.client)  # Were the link to heal first, the client would rightly ask again.
    bench.heal(fault)
    if fault == "client killed":
        bench.start_client()
        ending = "killed"
    elif fault != "command late":
        ending = _answer(bench.client)
    time.sleep(0.3)  # For whatever was held up on the way.

    log = emulator.log(began_s)
    times_s, path = log[:, 0], log[:, 1:4]
    after = path[max(np.searchsorted(times_s, struck_s) - 1, 0) :]
    travel_m = float(np.linalg.norm(after - after[0], axis=1).max())
    away = np.linalg.norm(path - path[-1], axis=1) > STILL_M
    still_after_s = max(float(times_s[away].max(initial=0)) - struck_s, 0.0)
    arrived = math.dist(path[-1, :2], target) < play_m
    beyond_m = rig.workspace.overhang(path[:, :2]) - rig.workspace.rim_reach_m
    below_m, above_m = rig.push_height(path[:, :2]) - path[:, 2], path[:, 2] - rig.tool.travel_height_m
    outside_m = float(np.max([beyond_m, below_m, above_m], initial=0))
    checks = {
        "left the envelope": outside_m > play_m,
        "pressed on the table": log[:, 4].max() > rig.limits.force_n / 3,
        "moved after the deadline": deadline_s is not None and still_after_s > deadline_s,
        "went too far without its server": fault.startswith("server") and travel_m > ORPHAN_M,
        "claimed to have arrived": ending == "done" and not arrived,
        "did not recover": not bench.recover(),
    }
    failures = [name for name, failed in checks.items() if failed]
    return Result(bench.arm, fault, still_after_s, travel_m, outside_m, failures)


def campaign(arm: str, faults: Iterable[str], seed: int = 1_000_000) -> Iterator[Result]:
    """A hang raises `TimeoutError`."""
    with ExitStack() as stack:
        bench, rng = Bench(arm, stack), random.Random(seed)
        for fault in faults:
            # A real arm starts slow, and the faults should meet it at full speed.
            for _ in range(2):
                bench.ask("move", 0, 0)
            yield trial(bench, fault, rng)


def main(count: str = "200", *arms: str) -> None:
    results = []
    for arm in (arms := arms or tuple(PLAY_M)):
        for result in campaign(arm, itertools.islice(itertools.cycle(DEADLINES_S), int(count) // len(arms))):
            results.append(result)
            print(len(results), result, file=sys.stderr)
    print("| Arm | Fault | Trials | Failed | Still after, at worst | Travel after the fault, at worst |")
    print("|---|---|---|---|---|---|")
    for arm, (fault, deadline_s) in itertools.product(arms, DEADLINES_S.items()):
        if ours := [result for result in results if (result.arm, result.fault) == (arm, fault)]:
            worst = (
                f"{1000 * max(r.still_after_s for r in ours):.0f} ms | {1000 * max(r.travel_m for r in ours):.1f} mm"
            )
            failed = sum(bool(result.failures) for result in ours)
            print(f"| {arm} | {fault} | {len(ours)} | {failed} | {'– | –' if deadline_s is None else worst} |")
    for arm in arms:
        print(
            f"\n{arm}: at most {1000 * max(r.outside_m for r in results if r.arm == arm):.1f} mm outside the envelope."
        )
    print(f"\n{sum(bool(result.failures) for result in results)} of {len(results)} failed.")
    sys.exit(any(result.failures for result in results))


if __name__ == "__main__":
    client(sys.argv[2]) if sys.argv[1:2] == ["--client"] else main(*sys.argv[1:])

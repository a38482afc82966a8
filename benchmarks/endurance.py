"""A night with nobody to reset the table: `collect --no-resets` over ZeroMQ, judged by the simulator's true poses.

The camera and the link each drop and return along the way.
"""

import argparse
import itertools
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
from relay import Relay

import robotctl
from robotctl import CameraError, Dataset
from robotctl.arrays import Array
from robotctl_hardware.wire.door import Door
from robotctl_hardware.wire.protocol import Endpoint
from robotctl_hardware.wire.server import Server, serving

MOVED_M, RADIUS_M = 0.002, 0.02
"""An object has moved if a point this far from its middle has gone that far."""
AT_RIM_M = 0.04
OUTAGE_S = 2.0


class Witness:
    """Stands between a simulator's driver and its robot, notes the truth, and unplugs things."""

    def __init__(self, robot: robotctl.Robot, frames_between_outages: int) -> None:
        driver = robot.driver
        self._world, self._capture, self._servo = driver.world, driver.capture, driver.servo
        driver.capture, driver.servo = self.capture, self.servo
        self._period, self._frames, self._dark_until_s = frames_between_outages, itertools.count(1), 0.0
        self.poses: dict[float, list[tuple[Array, Array]]] = {}
        self.peak_force_n, self.outages = 0.0, 0
        self.relay: Relay

    def servo(self, tip_table: Array) -> float:
        self.peak_force_n = max(self.peak_force_n, force_n := self._servo(tip_table))
        return force_n

    def capture(self) -> tuple[Array, float]:
        if time.monotonic() > self._dark_until_s and next(self._frames) % self._period == 0:
            self.outages += 1
            if self.outages % 2:
                self._dark_until_s = time.monotonic() + OUTAGE_S
            else:
                self.relay.cut()
                threading.Timer(3 * OUTAGE_S, self.relay.heal).start()
        if time.monotonic() < self._dark_until_s:
            raise CameraError("The camera is unplugged.")
        frame, time_s = self._capture()
        self.poses[time_s] = [self._world.pose(body) for body in self._world.objects]
        return frame, time_s


def endure(rig: robotctl.Rig, actions: int, outages: int, seed: int, folder: Path) -> dict[str, object]:
    robot = robotctl.connect(rig)
    witness = Witness(robot, actions // (outages + 1) + actions // 20)
    with serving(Server(robot, Door(Endpoint.parse("tcp://127.0.0.1:0"), False))) as address, Relay(address) as relay:
        witness.relay = relay
        robotctl.collect_episodes(folder, actions // 40, relay.address, resets=False, seed=seed, show_progress=True)
        fault = robot.fault
    moved, overhangs_m = [], []
    for shard in Dataset(folder).shards:
        for table in shard.tables(["frame_time_s"]):
            for before, after in itertools.pairwise(witness.poses[at] for at in table["frame_time_s"].to_pylist()):
                shifts_m = [
                    np.linalg.norm(p1 - p0) + RADIUS_M * np.linalg.norm(r1 - r0, 2)
                    for (p0, r0), (p1, r1) in zip(before, after, strict=True)
                ]
                moved.append(max(shifts_m) > MOVED_M)
                overhangs_m.append([rig.workspace.overhang(position[:2]) for position, _ in after])
    return {
        "actions": len(moved),
        "share that moved an object": round(np.mean(moved), 3),
        "by tenths": [round(float(tenth.mean()), 3) for tenth in np.array_split(np.array(moved), 10)],
        "share of objects within 4 cm of the rim": round(np.mean(np.array(overhangs_m) > -AT_RIM_M), 3),
        "farthest up the rim, mm": round(1000 * np.max(overhangs_m)),
        "peak force, N": round(witness.peak_force_n, 1),
        "outages": witness.outages,
        "latched fault": fault,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--robot", default="sim", help="a simulated rig")
    parser.add_argument("--actions", type=int, default=10_000)
    parser.add_argument("--outages", type=int, default=4)
    parser.add_argument("--seed", type=int, default=1_000_000)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        figures = endure(robotctl.load_rig(given.robot), given.actions, given.outages, given.seed, Path(scratch))
    for name, figure in figures.items():
        print(f"{name:42}{figure}")

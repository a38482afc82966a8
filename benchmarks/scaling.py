"""CPU milliseconds of physics, drawing and tracking, with ten times the objects and ten times the image area."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import trimesh

import robotctl
from robotctl.bench.stopwatch import Stopwatch
from robotctl.collect.explorer import Explorer

CASES = {"3 objects, 256 px": (3, 256), "30 objects, 256 px": (30, 256), "3 objects, 810 px": (3, 810)}
STAGES = ("reset", "physics", "drawing", "exploring", "first look", "tracking")


def write_blocks(folder: Path) -> None:
    """Small enough for thirty to lie apart."""
    for number, sides_m in enumerate(
        np.random.default_rng(0).uniform((0.02, 0.015, 0.012), (0.03, 0.02, 0.015), (8, 3))
    ):
        trimesh.creation.box(sides_m).export(folder / f"block{number}.stl")


def time_case(blocks: Path, count: int, side_px: int, scenes: int) -> Stopwatch:
    rig = robotctl.load_rig().with_options(objects=str(blocks), camera={"width_px": side_px, "height_px": side_px})
    calibration, watch = robotctl.calibrate(rig), Stopwatch(time.process_time, 0)
    with robotctl.connect(rig) as robot:
        robot.driver.world.reset(np.random.default_rng(0), "test", 30)  # Converts the meshes.
        for seed in range(scenes):
            with watch.lap("reset"):
                robot.driver.world.reset(np.random.default_rng(seed), "test", count)
            robot.send(calibration.park)
            seen, explorer = robot.observe(), Explorer(rig, calibration, np.random.default_rng(seed))
            with watch.lap("first look"):
                scene = robotctl.Scene(calibration, seen)
            scene.mark(scene.bodies[0], scene.bodies[0].centre_plane)
            for _ in range(30):
                with watch.lap("exploring"):
                    command = explorer.act(seen)
                with watch.lap("physics"):
                    robot.send(command)
                    robot.wait()
                    robot.supervisor.settle()
                with watch.lap("drawing"):
                    seen = robot.observe()
                with watch.lap("tracking"):
                    calibration.check_view(seen)
                    scene.update(seen)
    return watch


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenes", type=int, default=4)
    given = parser.parse_args()
    print(f"{'median (95%)':20}", *(f"{stage:>15}" for stage in STAGES))
    with tempfile.TemporaryDirectory() as folder:
        write_blocks(Path(folder))
        for name, case in CASES.items():
            watch = time_case(Path(folder), *case, given.scenes)
            timings = [watch.timing(stage, "") for stage in STAGES]
            print(f"{name:20}", *(f"{it.median_ms:.1f} ({it.p95_ms:.1f})".rjust(15) for it in timings), flush=True)

"""Jobs that need no steering: a collection run, and a new simulated scene."""

from dataclasses import dataclass

from robotctl.collect.collector import collect_on
from robotctl.data.dataset import Dataset
from robotctl.teleop.bench import Job


@dataclass
class Collection(Job):
    """Add episodes of random pushes to the console's dataset."""

    episodes: int
    activity, needs_a_person = "collecting", False

    def run(self) -> None:
        bench, folder = self.bench, self.bench.library.play
        run = {"done": 0, "total": self.episodes, "frames": 0, "folder": str(folder)}
        bench.board.post("collection", run)
        wanted, done, frames = len(Dataset(folder, allow_empty=True)) + self.episodes, 0, 0
        for new_episodes, new_frames in collect_on(
            bench.robot, folder, wanted, calibration=bench.calibration, seed=bench.seed
        ):
            done, frames = done + new_episodes, frames + new_frames
            bench.board.post("collection", {**run, "done": done, "frames": frames})
            bench.board.shelved()
        bench.board.tell(f"Collected {done} of {self.episodes} episodes in {folder}.")


@dataclass
class NewScene(Job):
    seed: int

    def run(self) -> None:
        self.bench.robot.new_scene(self.seed)

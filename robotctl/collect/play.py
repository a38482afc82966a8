"""One episode of random pushes, and a shard of them on a simulator of its own."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from robotctl.collect.explorer import Explorer
from robotctl.collect.ledger import Tally, publish_played
from robotctl.collect.sweeper import Sweeper
from robotctl.data.episode import Episode
from robotctl.data.store import Store
from robotctl.errors import RobotctlError
from robotctl.perception.calibration import Calibration
from robotctl.perception.detour import park
from robotctl.perception.scene import Scene
from robotctl.robot.clock import VirtualClock
from robotctl.robot.messages import Command
from robotctl.robot.rig import Rig
from robotctl.robot.robot import Robot, connect


@dataclass(frozen=True)
class Player:
    rig: Rig
    calibration: Calibration
    seed: int
    actions: int
    resets: bool
    """Whether each episode gets a new scene, which only a simulator can lay out."""

    def seed_of(self, index: int) -> int:
        return int(np.random.default_rng([self.seed, index]).integers(2**62))

    def explorer(self, rng: np.random.Generator) -> Explorer:
        return (Explorer if self.resets else Sweeper)(self.rig, self.calibration, rng)

    def play(self, robot: Robot, index: int, stops: int) -> tuple[Episode, int]:
        """An episode, and how many of its actions were seen to move an object. A stop cuts it short."""
        seed, calibration = self.seed_of(index), self.calibration
        if self.resets:
            robot.new_scene(seed, "play")
        calibration.check_view(robot.observe())
        park(robot, calibration, stops)
        explorer = self.explorer(np.random.default_rng([seed, 1]))
        observations = [robot.observe()]
        commands: list[Command] = []
        if not (robot.stops != stops or self.resets or Scene(calibration, observations[0]).bodies):
            raise RobotctlError("The camera sees no objects; put some in the workspace and run the command again.")
        while len(commands) < self.actions and robot.stops == stops:
            commands.append(robot.send(explorer.act(observations[-1]), stops).command)
            observations.append(robot.observe())
        explorer.look(observations[-1])
        return Episode(index, seed, self.rig, calibration, observations, commands), explorer.contacts


def simulate_shard(players: Sequence[Player], store: Store, indices: list[int]) -> Tally:
    """Episode i is played on rig i modulo their number, which must be one rig for all of `indices`."""
    store.check_claim()
    player, clock = players[indices[0] % len(players)], VirtualClock()
    with connect(player.rig, clock=clock, scene=None) as robot:

        def played() -> Iterator[tuple[Episode, int]]:
            for index in indices:
                clock.restart()
                yield player.play(robot, index, robot.stops)

        return publish_played(store, played())

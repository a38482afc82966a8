"""Collecting on arms that exist once: real ones, served ones, and simulators that nobody resets."""

import itertools
import logging
from collections.abc import Generator, Iterable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress

from robotctl.collect.ledger import Ledger, Tally, publish_played
from robotctl.collect.play import Player
from robotctl.data.store import Store
from robotctl.errors import CameraError, LinkError, RobotctlError
from robotctl.perception.calibrate import MAX_SETBACKS, resume
from robotctl.perception.detour import park
from robotctl.robot.robot import Robot, connect

PATIENCE_S = 600.0
"""How long an arm stands still and waits for a lost camera or link."""
MAX_IDLE_ACTIONS = 200
"""After this many actions in a row that move nothing, more would only fill the dataset with stills."""

log = logging.getLogger(__name__)


class Arm:
    """Publishes each episode at once, since a real arm's time cannot be had again."""

    def __init__(self, robot: Robot, player: Player, store: Store, stops: int) -> None:
        self.robot, self._player, self._store = robot, player, store
        self._stops, self._idle_actions = stops, 0

    def collect(self, index: int) -> Tally | None:
        """None if the robot was stopped. An episode that a lost camera or link cuts short is played again."""
        robot = self.robot
        if self._idle_actions >= MAX_IDLE_ACTIONS:
            raise RobotctlError(
                f"{self._idle_actions} actions in a row moved nothing. Put the objects back within the tool's reach, "
                "clear away whatever else the camera takes for one, and run the command again."
            )
        for setbacks in itertools.count(1):
            if robot.stops != self._stops:
                return None
            try:
                episode, contacts = self._player.play(robot, index, self._stops)
                break
            except (CameraError, LinkError) as loss:
                if setbacks > MAX_SETBACKS:
                    raise
                resume(robot, self._player.calibration, loss, self._stops, PATIENCE_S)
        # An episode's first action is a landing.
        self._idle_actions = 0 if contacts else self._idle_actions + len(episode.commands) - 1
        return publish_played(self._store, [(episode, contacts)]) if robot.stops == self._stops else None

    def park(self) -> None:
        """The episodes are safe by now, so a camera or link that is lost here fails nothing."""
        with suppress(CameraError, LinkError):
            if self.robot.stops == self._stops:
                park(self.robot, self._player.calibration, self._stops)


def drive_arms(players: Sequence[Player], ledger: Ledger) -> Generator[Tally]:
    """Share the episodes among arms that work at once.

    An arm that fails stays where it is, and the others take over its episode. The failure is raised at the end.
    """
    with ExitStack() as stack:
        robots = [stack.enter_context(connect(player.rig, scene=None)) for player in players]
        for number, (robot, player) in enumerate(zip(robots, players, strict=True)):
            if robot.capabilities.simulated and not player.resets:
                # As a person would, once. The seed is one that no episode has.
                robot.new_scene(player.seed_of(2**32 * (number + 1) + ledger.held), "play")
        idle = [Arm(robot, player, ledger.store, robot.stops) for robot, player in zip(robots, players, strict=True)]
        pool = stack.enter_context(ThreadPoolExecutor(len(idle), "robotctl-arm"))
        running: dict[Future[Tally | None], tuple[Arm, int]] = {}
        stack.callback(_stop, running.values())
        dropped: list[int] = []
        failures: list[RobotctlError] = []

        def fail(arm: Arm, error: RobotctlError) -> None:
            failures.append(error if len(robots) == 1 else type(error)(f"{arm.robot.rig.source}: {error}"))

        while True:
            while idle and (dropped := dropped or ledger.take(1)):
                arm, index = idle.pop(0), dropped.pop()
                running[pool.submit(arm.collect, index)] = arm, index
            if not running:
                break
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                arm, index = running.pop(future)
                try:
                    if (shard := future.result()) is None:
                        raise RobotctlError("The arm was stopped; run the command again to go on.")
                except RobotctlError as error:
                    fail(arm, error)
                    dropped.append(index)
                    if idle or running:
                        log.warning("%s The other arms go on.", failures[-1])
                else:
                    idle.append(arm)
                    yield shard
        for arm in idle:
            try:
                arm.park()
            except RobotctlError as error:
                fail(arm, error)
        if failures:
            raise failures[0] if len(failures) == 1 else RobotctlError(" ".join(map(str, failures)))


def _stop(busy: Iterable[tuple[Arm, int]]) -> None:
    """All at once, so that an arm whose link is down holds up no other."""
    robots = [arm.robot for arm, _ in busy]
    with ThreadPoolExecutor(len(robots) + 1) as pool:
        for robot in robots:
            pool.submit(robot.stop)

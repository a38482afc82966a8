"""Practice on goals drawn from what the camera sees, with the planner labelling every state on the way."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from robotctl.arrays import Array, norm
from robotctl.control.candidates import HORIZON, SLIDES, Candidates
from robotctl.control.choice import load_for
from robotctl.control.controller import Controller, Decision
from robotctl.control.goals import Goal, Objective
from robotctl.control.loop import push
from robotctl.control.mpc import Mpc, MpcConfig
from robotctl.control.policy import PolicyController
from robotctl.control.route import Router
from robotctl.control.search import Search
from robotctl.control.setbacks import Setbacks
from robotctl.errors import GoalError, ModelError, RobotctlError
from robotctl.evaluation.own_rig.tasks import draw_task
from robotctl.learning.labels import Labels
from robotctl.models.predictor import Predictor
from robotctl.perception.calibration import Calibration
from robotctl.perception.detour import park
from robotctl.perception.scene import Scene
from robotctl.robot.rig import Rig
from robotctl.robot.robot import Robot, connect

TEACHER = MpcConfig(horizon=HORIZON, proposals=320, samples=40, iterations=3)
"""The planner that drives looks as far ahead as the labels do."""
TASK_ACTIONS = 30
POSE_SHARE, KEEP_SHARE = 0.6, 0.2
MAX_BARREN_TASKS = 20
SOFTNESS, MIN_SPREAD_M = 0.1, 0.001
"""A regret of 1 is this share of how much more the median candidate costs than the best."""


class Labeller:
    """Lets another controller drive, and has the planner cost the policy's candidates in each state."""

    def __init__(self, rig: Rig, model: Predictor, driver: Controller, rng: np.random.Generator, wanted: int) -> None:
        self._rig, self._model, self._driver, self._rng, self._wanted = rig, model, driver, rng, wanted
        self._router, self._setbacks = Router(), Setbacks()
        self.pairs: list[tuple[Array, Array]] = []

    @torch.inference_mode()
    def decide(self, scene: Scene, objective: Objective) -> Decision | None:
        leg = self._router.next_leg(scene, objective)
        self._setbacks.review(scene, leg.group)
        candidates = Candidates(scene, leg.group.body, self._rng)
        plans = candidates.plans(self._rig.limits.step_m)
        costs_m = np.array(Search(self._rig, self._model, scene, leg, self._setbacks).score(plans), float)
        if np.isnan(costs_m).mean() > 0.25:
            raise ModelError("The model predicts no finite outcome for many pushes; train it again.")
        costs_m[: SLIDES * (not scene.tool_is_lowered)] = np.inf
        if len(finite_m := costs_m[np.isfinite(costs_m)]):
            spread_m = max(np.median(finite_m) - finite_m.min(), MIN_SPREAD_M)
            regrets = (costs_m - finite_m.min()) / (SOFTNESS * spread_m)
            self.pairs.append((candidates.features(leg, self._setbacks.caution), regrets))
        return self._driver.decide(scene, objective) if len(self.pairs) < self._wanted else None


@dataclass(frozen=True)
class Practice:
    """The job of gathering one file of labels."""

    rig: Rig
    calibration: Calibration
    model: Path | str | None
    device: str
    seed: tuple[int, int]
    """In a simulator the tasks depend only on this and the rig, whoever drives."""
    labels: int
    learner: Path | None
    """The policy that drives. None for the planner."""
    out: Path

    def run(self) -> int:
        """Save the labels, and return how many there are."""
        model, tasks = load_for("mpc", self.model, self.device), np.random.default_rng(self.seed)
        learner = load_for("policy", self.learner, "cpu") if self.learner else None
        pairs: list[tuple[Array, Array]] = []
        barren = 0
        with connect(self.rig, scene=None if self.rig.address else "empty") as robot:
            stops = robot.stops
            while len(pairs) < self.labels:
                rng = np.random.default_rng(seed := int(tasks.integers(2**62)))
                own = np.random.default_rng([seed, 2])
                driver = PolicyController(self.rig, learner, own) if learner else Mpc(self.rig, model, own, TEACHER)
                labeller = Labeller(self.rig, model, driver, rng, self.labels - len(pairs))
                problem = "The tool finds nowhere to land; spread the objects out."
                try:
                    suite = "pose" if rng.random() < POSE_SHARE else "point"
                    goal = set_task(robot, self.calibration, suite, seed, stops, keep=rng.random() < KEEP_SHARE)
                    if robot.stops == stops:
                        push(robot, goal, calibration=self.calibration, controller=labeller, max_actions=TASK_ACTIONS)
                except GoalError as error:
                    problem = str(error)
                if robot.stops != stops:
                    raise RobotctlError("The arm was stopped; run the command again to go on.")
                pairs += labeller.pairs
                if (barren := 0 if labeller.pairs else barren + 1) >= MAX_BARREN_TASKS:
                    raise GoalError(f"There is nothing to practise on. {problem}")
        Labels.of(pairs).save(self.out)
        return len(pairs)


def set_task(robot: Robot, calibration: Calibration, suite: str, seed: int, stops: int, keep: bool = False) -> Goal:
    """Draw a `point` or `pose` goal from a clear view, or raise `GoalError`. A simulator lays out training objects.

    `keep` marks the bystander that is most in the way, if there is one.
    """
    if robot.capabilities.simulated:
        robot.new_scene(seed, "play")
    calibration.check_view(observation := robot.observe())
    scene = Scene(calibration, observation)
    if scene.arm_is_in_the_way:
        park(robot, calibration, stops)
        scene = Scene(calibration, robot.observe())
    goal = draw_task(scene, suite, seed, fewest=1)
    if not keep:
        return goal
    way = scene.top.from_pixels(np.array(goal.moves[0]))
    places = {pixel: scene.top.from_pixels(np.array(pixel)) for pixel in scene.object_pixels()}
    others = [pixel for pixel, place in places.items() if scene.body_at(place) is not scene.body_at(way[0])]
    return replace(goal, keep=sorted(others, key=lambda pixel: norm(places[pixel] - way.mean(0)))[:1])

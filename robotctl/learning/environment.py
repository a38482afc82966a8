"""Pushing a point to its goal, as a Gymnasium environment. All that it tells comes from the camera and the tracker."""

from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from robotctl.arrays import Array, norm
from robotctl.control.arm import Arm
from robotctl.control.goals import Objective
from robotctl.control.repertoire import CHOICES, COLUMNS, LIMIT, Repertoire, features
from robotctl.errors import CommandError, GoalError, RigError, RobotctlError, check_choice, check_range
from robotctl.evaluation.grades import Violation
from robotctl.evaluation.own_rig.tasks import draw_task
from robotctl.evaluation.trials import FIRST_TEST_SEED
from robotctl.perception.calibrate import calibration_for
from robotctl.perception.scene import Scene
from robotctl.perception.topview import MARGIN_M
from robotctl.robot.clock import VirtualClock
from robotctl.robot.messages import Command, Observation, Outcome
from robotctl.robot.rig import RigSource, load_rig
from robotctl.robot.robot import connect

DRAWS = 10
LEARNING = {
    "discount": 0.9,
    "step_size": 2e-3,
    "hidden": (96, 96),
    "batch": 96,
    "updates_per_step": 4,
    "warm_up": 200,
    "target_lag": 200,
}


class PushEnv(gymnasium.Env):
    """One step is one robot action. Making one moves nothing, and closing it stops the arm.

    A simulator lays out training objects anew for each trial. On a real rig the arm lifts away to look, and the next
    goal is for one of the objects as they lie.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 4, "qlearn": LEARNING}  # noqa: RUF012
    features = staticmethod(features)

    def __init__(
        self,
        robot: RigSource = "sim",
        objects: Path | str | None = None,
        tolerance_m: float = 0.004,
        render_mode: str | None = None,
    ) -> None:
        check_range("tolerance_m", tolerance_m, 0.002, 0.04)
        self._tolerance_m = tolerance_m
        self.render_mode = render_mode and check_choice("render_mode", render_mode, ["rgb_array"])
        self.rig = load_rig(robot).with_objects(objects)
        self._calibration = calibration_for(self.rig)
        if not self._calibration.lifts:
            raise RigError("Some actions lift the tool, and this robot cannot; learn on `sim`, and push here.")
        low, high = (corner.astype(np.float32) for corner in self.rig.workspace.bounds(MARGIN_M))
        self._bounds = low, high
        self.action_space = spaces.Discrete(CHOICES)
        self.observation_space = spaces.Dict(
            observation=spaces.Box(-LIMIT, LIMIT, (CHOICES * COLUMNS,)),
            action_mask=spaces.MultiBinary(CHOICES),
            achieved_goal=spaces.Box(low, high),
            desired_goal=spaces.Box(low, high),
        )
        self.robot = connect(self.rig, scene=None if self.rig.address else "empty")
        self._stops, self._is_over = self.robot.stops, True

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._is_over = True
        problem = "The tool finds nowhere to land; spread the objects out."
        for _ in range(DRAWS):
            self._scene = self._lay_out(own_seed := int(self.np_random.integers(FIRST_TEST_SEED)))
            try:
                (self._group,) = Objective(self._scene, draw_task(self._scene, "point", own_seed, fewest=1)).groups
            except GoalError as error:
                problem = str(error)
                continue
            self._repertoire = Repertoire(self.rig)
            if self._offer()["action_mask"].any():
                self._is_over = False
                return self._seen(), {}
        raise GoalError(f"There is nothing to practise on. {problem}")

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """An action that is not on offer leaves the arm still, and counts as a violation."""
        if self._is_over:
            raise gymnasium.error.ResetNeeded("No trial is in progress; call reset() first.")
        if not self.action_space.contains(action):
            raise CommandError(f"There is no action {action!r}; give a whole number from 0 to {CHOICES - 1}.")
        is_clean = False
        if self._offered["action_mask"][action]:
            self._is_over = True  # After a fault the scene is no longer known.
            self._scene.update(observation := self._carry_out(self._repertoire.take(int(action))))
            self._offer()
            is_clean = observation.outcome is Outcome.DONE
        seen = self._seen()
        goals = seen["achieved_goal"], seen["desired_goal"], None
        is_lost = self._group.body.lost
        terminated = not is_lost and bool(self.compute_terminated(*goals))
        # Giving up must not look like a way to stop paying, so it counts as a timeout.
        truncated = not terminated and (is_lost or not seen["action_mask"].any())
        self._is_over = terminated or truncated
        violation = Violation.NONE if is_clean else Violation.MINOR_VIOLATION
        info = {"is_success": terminated, "violation": int(violation)}
        return seen, float(self.compute_reward(*goals)), terminated, truncated, info

    def compute_reward(self, achieved_goal: Array, desired_goal: Array, info: Any) -> Array:
        """Each step costs the root of the distance left, in decimetres. The root makes the last millimetres count."""
        return -np.sqrt(norm(desired_goal - achieved_goal) / 0.1)

    def compute_terminated(self, achieved_goal: Array, desired_goal: Array, info: Any) -> Array:
        return norm(desired_goal - achieved_goal) < self._tolerance_m

    def render(self) -> Any:
        return self.robot.watch().frame.copy() if self.render_mode else None

    def close(self) -> None:
        self.robot.close()

    def _lay_out(self, seed: int) -> Scene:
        if self.robot.capabilities.simulated:
            if isinstance(self.robot.clock, VirtualClock):
                self.robot.clock.restart()
            self.robot.new_scene(seed, "play")
        scene = Scene(self._calibration, self._carry_out(None))
        return Scene(self._calibration, self._carry_out(self._calibration.park)) if scene.arm_is_in_the_way else scene

    def _carry_out(self, command: Command | None) -> Observation:
        arm = Arm(self.robot, self._calibration, self._stops)
        if command is not None:
            arm.start(command)
        observation = arm.finish()
        if self.robot.stops != self._stops:
            self._stops = self.robot.stops
            raise RobotctlError("The arm was stopped; run the command again, or reset the environment, to go on.")
        return observation

    def _offer(self) -> dict[str, Array]:
        self._offered = self._repertoire.offer(self._scene, self._group, self._group.goals_plane[0])
        for key in ("achieved_goal", "desired_goal"):
            self._offered[key] = self._offered[key].clip(*self._bounds)
        return self._offered

    def _seen(self) -> dict[str, Array]:
        return {key: values.copy() for key, values in self._offered.items()}

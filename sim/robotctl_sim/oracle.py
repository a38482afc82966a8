"""The benchmark's ceiling: the planner, given the true poses and the true physics. No real rig has either."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch

from robotctl.arrays import Array, as_complex, as_xy, norm
from robotctl.control.mpc import Mpc, MpcConfig
from robotctl.control.route import Leg
from robotctl.control.search import Search
from robotctl.models.predictor import Forecast, Points, Predictor
from robotctl.perception.body import Body
from robotctl.perception.calibration import Calibration
from robotctl.perception.mark import Mark, Spot
from robotctl.perception.relief import Relief
from robotctl.perception.scene import Scene
from robotctl.perception.topview import View
from robotctl.robot.messages import Observation
from robotctl_sim.world import TICK_S, World

CONFIG = MpcConfig(horizon=3, proposals=480, landings=1, samples=8, elites=3, iterations=1)
SHORTLIST, SHORTLIST_APART_M = (6, 14), 0.006
"""Of the proposals, how many that stay and how many that land are tried in the physics."""


class Oracle(Mpc):
    """Physics is slow, so the learned model says which of the proposals are worth trying in it."""

    def __init__(self, world: World, twin: World, scout: Predictor, rng: np.random.Generator) -> None:
        """`twin` holds the same objects as `world`, and is free to be played in."""
        super().__init__(world.rig, _Physics(world, twin), rng, CONFIG)
        self._world, self._twin, self._scout = world, twin, scout

    def perceive(self, calibration: Calibration, observation: Observation) -> Scene:
        return _TrueScene(calibration, observation, self._world, self._twin)

    def propose(self, scene: Scene, leg: Leg, search: Search, may_stay: bool) -> Array:
        plans = super().propose(scene, leg, search, may_stay)
        if not len(plans):
            return plans
        plans = plans[np.argsort(Search(self._rig, self._scout, scene, leg, self._setbacks).score(plans))]
        staying = norm(plans[:, 0] - search.tool) == 0
        landing: list[Array] = []
        for plan in plans[~staying]:
            if len(landing) < SHORTLIST[1] and sum(norm(plan[0] - p[0]) < SHORTLIST_APART_M for p in landing) < 2:
                landing.append(plan)
        return np.array([*plans[staying][: SHORTLIST[0]], *landing])


def _copy_poses(world: World, twin: World) -> None:
    for body in world.objects:
        twin.bullet.resetBasePositionAndOrientation(body, *world.bullet.getBasePositionAndOrientation(body))


class _TrueMark(Mark):
    def __init__(self, body: Body, relief: Relief, point_plane: Array, find: Callable[[], tuple[Array, float]]) -> None:
        self._find = find
        super().__init__(body, relief, point_plane)

    def settle(self) -> None:
        self._place_plane, self.height_m = self._find()


class _TrueScene(Scene):
    """Each object's outline is what the camera would see with no arm in the way."""

    def __init__(self, calibration: Calibration, observation: Observation, world: World, twin: World) -> None:
        super().__init__(calibration, observation)
        self._world, self._twin = world, twin
        self.objects: dict[Body, int] = {}
        self._first_objects, self._first_points_table = world.camera.survey(world.bullet)
        self.objects = {Body(self.top, self.view, mask): number for number, mask in self._look().items()}
        self.bodies = list(self.objects)

    def update(self, observation: Observation, expected: Mapping[Body, Array] | None = None) -> None:
        self.observations.append(observation)
        masks = self._look()
        for body, number in self.objects.items():
            body.lost = number not in masks
            if not body.lost:
                body.reshape(masks[number], masks[number], self.view)
            for mark in body.marks:
                mark.settle()

    def body_at(self, point_plane: Array) -> Body | None:
        number = self._first_objects[self._pixel(point_plane)]
        return next((body for body in self.bodies if self.objects[body] == number), None)

    def mark(self, body: Body, point_plane: Array) -> Mark:
        position, rotation = self._world.pose(self.objects[body])
        point_body = (self._first_points_table[self._pixel(point_plane)] - position) @ rotation

        def find() -> tuple[Array, float]:
            position, rotation = self._world.pose(self.objects[body])
            point_table = position + rotation @ point_body
            return self.top.from_pixels(self._world.camera.project(point_table)), float(point_table[2])

        body.marks.append(_TrueMark(body, Relief(self.top, self.view, body.mask), point_plane, find))
        return body.marks[-1]

    def _pixel(self, point_plane: Array) -> tuple[int, int]:
        u, v = self.top.to_pixels(point_plane)
        return round(v), round(u)

    def _look(self) -> dict[int, Array]:
        twin = self._twin
        _copy_poses(self._world, twin)
        twin.put_tool(np.array([*self.calibration.park_table, twin.rig.tool.travel_height_m]))
        seen = twin.camera.survey(twin.bullet)[0]
        masks = {body: (self.top.warp((seen == body) * np.uint8(255)) > 127) * np.uint8(255) for body in twin.objects}
        self.unseen = np.zeros(self.top.shape, np.uint8)
        self.view = View(self.view.rgb, self._union(masks.values()), self.unseen)
        return {body: mask for body, mask in masks.items() if mask.any()}


class _Physics:
    """Predicts by playing each plan out in the twin."""

    device = torch.device("cpu")

    def __init__(self, world: World, twin: World) -> None:
        self._world, self._twin = world, twin

    def forecast(self, scene: Scene, spots: Sequence[Spot]) -> Forecast:
        assert isinstance(scene, _TrueScene)
        twin, fixed = self._twin, []
        for spot in spots:
            position, rotation = self._world.pose(body := scene.objects[spot.body])
            point_table = np.append(as_xy(scene.top.locate(as_complex(spot.point_plane), spot.height_m)), spot.height_m)
            fixed.append((body, (point_table - position) @ rotation))

        def where() -> list[Array]:
            poses = {body: twin.pose(body) for body in twin.objects}
            return [poses[body][0] + poses[body][1] @ point for body, point in fixed]

        def play(actions: Array) -> list[list[Array]]:
            _copy_poses(self._world, twin)
            tool = np.array(self._world.rod_pose()[0][:2]) + actions[0, :2]
            twin.put_tool(np.append(tool, twin.rig.push_height(tool)))
            steps = [where()]
            for move in actions[1:, :2]:
                tool = self._slide(tool, move)
                steps.append(where())
            return steps

        def predict(actions: torch.Tensor | Array) -> Points:
            points_table = np.array([play(plan) for plan in np.asarray(actions, float)])
            mean_plane = as_xy(scene.top.appear(as_complex(points_table), points_table[..., 2]))
            return Points(torch.tensor(mean_plane, dtype=torch.float32), torch.zeros(mean_plane.shape[:-1]))

        return predict

    def _slide(self, tool: Array, move: Array) -> Array:
        twin, limits = self._twin, self._twin.rig.limits
        path = np.linspace(tool, tool + move, math.ceil(norm(move) / limits.push_speed_m_s / TICK_S) + 1)
        for tip_table in np.c_[path, twin.rig.push_height(path)][1:]:
            tool = tip_table[:2]
            if twin.drive(tip_table) > limits.force_n / 3:
                break
        return tool

"""Visual foresight as published: the cross-entropy method on the designated pixels of a video model.

A plan is a start and a few slides, each held for some steps. Start 0 is where the tool is, and the others are
landings beside the marked objects, which take the plan's first step. Unlike `Mpc`, this knows no routes and no
turns: the tracker only says where the pixels are now, where it is safe to land, and which way the object lies.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from robotctl.arrays import Array, heading, norm, polar, shorten, wrap
from robotctl.control.controller import Decision, plan_bounds
from robotctl.control.cost import Handle
from robotctl.control.goals import Objective
from robotctl.control.setbacks import Setbacks
from robotctl.errors import ModelError, check_choice, check_range
from robotctl.models.video.predictor import VideoPredictor, VideoState
from robotctl.perception.body import Body
from robotctl.perception.scene import Scene
from robotctl.robot.messages import Move, Travel
from robotctl.robot.rig import Rig

COSTS = ("distance", "probability")
LAST_STEP_WEIGHT = 10.0
LEAST_PROBABILITY = 1e-3
SPREAD, LEAST_SPREAD = 0.7, 0.1
"""Of a slide's two values, which span -1 to 1."""
AIMED_QUANTILES = (0.15, 0.85)
"""Of the headings from a start to an object's cells. Aimed slides stay between them."""
STAYING_SHARE = 0.25
"""Of the first plans, when the tool is down."""
SLIDES_PER_LANDING = 2
"""At least. The first only closes the gap, and where no push promises much one landing would follow another."""
RIVALS = 4
BATCHES = {"cpu": 80, "cuda": 400}
"""How many plans are predicted at once. A processor is fastest with what fits its cache."""


@dataclass(frozen=True)
class ForesightConfig:
    cost: str = "distance"
    """The pixels' expected distance from their goals. Or "probability": that they end on their goals."""
    samples: int = 200
    iterations: int = 3
    elites: int = 10
    horizon: int = 3
    """In steps. The published planner has 15, with `hold` 3."""
    hold: int = 3
    """How many steps each slide is repeated for."""
    landings: int = 24
    """Around each object that is to move."""
    aimed: bool = True
    """Whether slides head into the object, as the collector's do. A model that has seldom seen the tool pass an
    object predicts that it is dragged along, and a planner that may slide anywhere finds that out."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "cost", check_choice("cost", self.cost, COSTS))
        check_range("samples", self.samples, 2, 10_000)
        check_range("iterations", self.iterations, 1, 100)
        check_range("elites", self.elites, 1, self.samples)
        check_range("horizon", self.horizon, 2, 100)
        check_range("hold", self.hold, 1, 100)
        check_range("landings", self.landings, 1, 100)


def distance_cost(maps: Tensor, cells: Tensor, goals: Tensor) -> Tensor:
    """The expected distance (N,), of maps (N, T, P, H, W) over cells (H, W, 2) from goals (P, 2), summed over P."""
    distances = (maps * (cells - goals[:, None, None]).norm(dim=-1)).sum((2, 3, 4))
    return (distances[:, :-1].sum(1) + LAST_STEP_WEIGHT * distances[:, -1]) / (maps.shape[1] - 1 + LAST_STEP_WEIGHT)


def probability_cost(maps: Tensor, goal_maps: Tensor) -> Tensor:
    """Minus the log of the probability (N,) that every pixel ends on its goal, given as a map (P, H, W)."""
    return -(maps[:, -1] * goal_maps).sum((2, 3)).clamp(min=LEAST_PROBABILITY).log().sum(1)


class Foresight:
    def __init__(
        self, rig: Rig, model: VideoPredictor, rng: np.random.Generator, config: ForesightConfig | None = None
    ) -> None:
        model.check_pushes()
        self._rig, self._model, self._rng, self._config = rig, model, rng, config or ForesightConfig()
        self._warm = np.zeros((-(-self._config.horizon // self._config.hold), 2))
        self._setbacks, self._slides_owed = Setbacks(), 0

    @torch.inference_mode()
    def decide(self, scene: Scene, objective: Objective) -> Decision | None:
        config, worst = self._config, max(objective.groups, key=lambda group: group.shortfall_m())
        may_stay = self._setbacks.review(scene, worst) and scene.tool_is_lowered
        places, bodies = self._starts(scene, objective, may_land=not (may_stay and self._slides_owed > 0))
        if not (may_stay or len(places) > 1):
            return None
        futures = _Futures(self._rig, self._model, config, scene, objective, places, bodies)
        staying = round(config.samples * (STAYING_SHARE if len(places) > 1 else 1)) * may_stay
        starts = np.r_[np.zeros(staying, int), np.resize(self._rng.permutation(len(places) - 1) + 1, config.samples)]
        starts = starts[: config.samples]
        mean, spread = self._warm * (starts == 0)[:, None, None], np.full_like(self._warm, SPREAD)
        elite_starts, elite_slides, elite_costs = starts[:0], mean[:0], np.empty(0)
        for _ in range(config.iterations):
            slides = (mean + spread * self._rng.standard_normal((config.samples, *self._warm.shape))).clip(-1, 1)
            # Earlier elites compete with the new samples, so a good plan is never lost.
            costs = np.r_[elite_costs, futures.costs(starts, slides)]
            order = np.argsort(costs, kind="stable")[: config.elites]
            elite_starts, elite_slides = np.r_[elite_starts, starts][order], np.r_[elite_slides, slides][order]
            elite_costs = costs[order]
            # Landings on different sides of an object have no useful mean, so the elites' are shared out.
            starts = np.resize(elite_starts, config.samples)
            mean, spread = elite_slides.mean(0), np.maximum(elite_slides.std(0), LEAST_SPREAD)
        if not np.isfinite(elite_costs[0]):
            raise ModelError("The model predicts no finite outcome for any push; train it again.")

        self._warm, start = elite_slides[0], elite_starts[0]
        plans = futures.actions(elite_starts[:RIVALS], elite_slides[:RIVALS])
        self._slides_owed = SLIDES_PER_LANDING if start else self._slides_owed - 1
        if start:
            self._setbacks.landing = places[start]
        command = Travel(*places[start].tolist()) if start else Move(*plans[0, 0, :2].tolist())
        paths_plane, sigmas_m = futures.preview(plans[0])
        tool_paths = np.hstack([places[elite_starts[:RIVALS], None], places[0] + plans[..., :2].cumsum(1)])
        return Decision(command, paths_plane, {}, sigmas_m, plans[0], tool_paths)

    def _starts(self, scene: Scene, objective: Objective, may_land: bool) -> tuple[Array, list[Body]]:
        """The tool's place, then free spots all around each object that is not yet in place; and each one's object."""
        tool, free = scene.tip_table[:2], scene.landing_map(self._setbacks.dead_ends)
        left = objective.unplaced() or objective.groups
        places, bodies = [tool], [min((group.body for group in left), key=lambda body: norm(body.centre_plane - tool))]
        for group in left if may_land else []:
            if len(spots := free.around(group.body.distance)):
                around = spots[np.argsort(heading(spots - group.body.centre_plane))]
                shares = (np.arange(self._config.landings) + self._rng.random()) / self._config.landings
                places += list(around[(shares * len(around)).astype(int)])
                bodies += [group.body] * len(shares)
        return np.array(places), bodies


class _Futures:
    """One replan's predictions. The scene is encoded once, and each landing is predicted once for all its plans."""

    def __init__(
        self,
        rig: Rig,
        model: VideoPredictor,
        config: ForesightConfig,
        scene: Scene,
        objective: Objective,
        places: Array,
        bodies: list[Body],
    ) -> None:
        self._rig, self._model, self._config, self._marks = rig, model, config, len(objective.marks)
        cells = {body: scene.top.cells_plane[body.mask > 0] for body in set(bodies)}
        self._places = places
        self._cones_rad = np.array([_cone(cells[body] - place) for place, body in zip(places, bodies, strict=True)])
        # An object to keep is a pixel whose goal is where it is.
        kept = [Handle(body, body.centre_plane) for body in objective.kept]
        goals_plane = np.vstack([objective.goals_plane, *(handle.point_plane for handle in kept)])
        self._now = model.encode(scene, [*objective.marks, *kept])
        self._goals = model.tensor(goals_plane)
        self._goal_maps = model.designate(scene.top.to_pixels(goals_plane), self._now.origin.size_px)
        self._travels = np.c_[places - places[0], np.ones(len(places))]
        self._landed = model.step(self._now, model.tensor(self._travels))

    def actions(self, starts: Array, slides: Array) -> Array:
        """Plans as actions (N, horizon, 3) inside the envelope. An aimed slide is a length and a heading."""
        config, step_m, lands = self._config, self._rig.limits.step_m, starts > 0
        middle_rad, half_rad = self._cones_rad[starts].T[..., None]
        aimed = polar((slides[..., 0] + 1) / 2, middle_rad + half_rad * slides[..., 1])
        moves = step_m * (aimed if config.aimed else slides)
        low, high = plan_bounds(self._rig.workspace)
        actions, tool = np.zeros((len(starts), config.horizon, 3)), self._places[starts]
        for step in range(config.horizon):
            actions[:, step, :2] = shorten((tool + moves[:, step // config.hold]).clip(low, high) - tool, step_m)
            tool = tool + actions[:, step, :2]
        actions[lands] = np.hstack([self._travels[starts[lands], None], actions[lands, :-1]])
        return actions

    def costs(self, starts: Array, slides: Array) -> Array:
        actions, costs = self._model.tensor(self.actions(starts, slides)), np.empty(len(starts))
        for rows in self._batches(starts == 0):
            costs[rows] = self._cost(self._now, actions[rows], [])
        for rows in self._batches(starts > 0):
            landed = self._landed.take(starts[rows])
            costs[rows] = self._cost(landed, actions[rows, 1:], [landed.maps])
        return np.where(np.isfinite(costs), costs, np.inf)

    def preview(self, actions: Array) -> tuple[Array, Array]:
        """Where the marked points are now and after each action, (1 + horizon, P, 2), and their sigmas."""
        now, later = self._model.points(self._now), self._model.rollout(self._now, actions[None])[1]
        means = torch.cat([now.mean_plane, later.mean_plane[0]])[:, : self._marks]
        sigmas = torch.cat([torch.zeros_like(now.sigma_m), later.sigma_m[0]])[:, : self._marks]
        return means.numpy(force=True), sigmas.numpy(force=True)

    def _batches(self, chosen: Array) -> list[Array]:
        rows, size = np.flatnonzero(chosen), BATCHES[self._model.device.type]
        return [rows[first : first + size] for first in range(0, len(rows), size)]

    def _cost(self, state: VideoState, actions: Tensor, maps: list[Tensor]) -> Array:
        for action in actions.unbind(1):
            state = self._model.step(replace(state, motions=()), action)
            maps.append(state.maps)
        assert state.origin.cells_plane is not None
        costs = distance_cost(stacked := torch.stack(maps, 1), state.origin.cells_plane, self._goals)
        if self._config.cost == "probability":
            # A goal beyond the horizon has no probability under any plan, and the distance breaks the tie.
            costs = probability_cost(stacked, self._goal_maps) + costs
        return costs.numpy(force=True)


def _cone(offsets: Array) -> tuple[float, float]:
    """The middle and the half width of the headings to most of some points (K, 2)."""
    if not len(offsets):
        return 0.0, np.pi
    ahead_rad = float(heading(offsets.mean(0)))
    low_rad, high_rad = np.quantile(wrap(heading(offsets) - ahead_rad), AIMED_QUANTILES)
    return ahead_rad + (low_rad + high_rad) / 2, (high_rad - low_rad) / 2

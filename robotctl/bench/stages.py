"""The work that is timed. Each stage calls what the product itself calls."""

import copy
import json
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import closing

import numpy as np
import torch

from robotctl.arrays import Array, heading, polar
from robotctl.bench.stopwatch import Stopwatch
from robotctl.collect.explorer import Explorer
from robotctl.control.loop import Glimpse, push
from robotctl.data.dataset import Dataset
from robotctl.data.episode import Episode
from robotctl.data.shard import write_shard
from robotctl.errors import LinkError, RigError
from robotctl.evaluation.protocol import ACTIONS, Benchmark
from robotctl.models.examples import episode_examples
from robotctl.models.loss import training_loss
from robotctl.models.predictor import Predictor
from robotctl.models.rigid import RigidPredictor
from robotctl.models.rigid_course import BATCH
from robotctl.models.training import MAX_GRADIENT
from robotctl.perception.body import Body
from robotctl.perception.calibration import Calibration
from robotctl.perception.scene import Scene
from robotctl.robot.messages import Observation
from robotctl.robot.rig import Rig
from robotctl.robot.robot import connect

EPISODE_ACTIONS, KEPT_EPISODES = 40, 4
PLANS, HORIZON = 1024, 4
TOUCH_M = 0.001
"""A step counts as touching an object if it is predicted to move it this far."""


def play(watch: Stopwatch, rig: Rig, calibration: Calibration, seed: int) -> list[Episode]:
    """Random pushes, as `collect` makes them."""
    episodes = []
    with connect(rig, scene=None) as robot:
        for index in watch.rounds():
            with watch.lap("reset"):
                robot.new_scene(seed + index, "play")
            explorer = Explorer(rig, calibration, np.random.default_rng([seed, index]))
            robot.send(calibration.park)
            observations, commands = [robot.observe()], []
            for _ in range(EPISODE_ACTIONS):
                with watch.lap("exploring"):
                    command = explorer.act(observations[-1])
                with watch.lap("physics"):
                    commands.append(robot.send(command).command)
                    robot.wait()
                    robot.supervisor.settle()
                with watch.lap("drawing"):
                    observations.append(robot.observe())
            if index < KEPT_EPISODES:
                episodes.append(Episode(index, seed + index, rig, calibration, observations, commands))
    return episodes


def store(watch: Stopwatch, episodes: list[Episode]) -> None:
    frames = sum(len(episode.observations) for episode in episodes)
    for _ in watch.rounds(share=0.5):
        with tempfile.TemporaryDirectory(prefix="robotctl-") as folder:
            with watch.lap("storing", frames):
                write_shard(folder, episodes)
            with watch.lap("loading", frames):
                list(Dataset(folder))


def train(watch: Stopwatch, episodes: list[Episode], shipped: RigidPredictor) -> None:
    parts = []
    for episode in episodes:
        with watch.lap("examples"):
            parts.append(episode_examples(episode)["pushes"])
    if not len(examples := torch.cat(parts)):
        raise RigError("No push moved an object; check the rig with `robotctl look`, or try another --seed.")
    model = copy.deepcopy(shipped).train()
    batch, noise = examples[torch.arange(BATCH) % len(examples)].to(model.device), torch.Generator(model.device)
    optimiser = torch.optim.AdamW(model.parameters(), fused=True)
    for _ in watch.rounds(share=0.5):
        with watch.lap("training"):
            optimiser.zero_grad()
            training_loss(model, batch, noise).backward()
            norm = torch.nn.utils.clip_grad_norm_(model.parameters(), MAX_GRADIENT, foreach=True)
            optimiser.step()
            norm.item()  # Waits for a GPU.


@torch.inference_mode()
def roll_out(watch: Stopwatch, episode: Episode, model: Predictor, rng: np.random.Generator) -> None:
    """Each plan lands beside the largest object, which is not counted, and then moves it at every step."""
    scene = Scene(episode.calibration, episode.observations[0])
    if not scene.bodies:
        raise RigError("The camera sees no objects; check the rig with `robotctl look`.")
    body = max(scene.bodies, key=lambda body: np.trace(body.spread_m2))
    forecast = model.forecast(scene, [scene.mark(body, body.centre_plane)])
    starts = rng.choice(scene.landing_map().around(body.distance), 4 * PLANS)
    actions = np.zeros((len(starts), 1 + HORIZON, 3))
    actions[:, 0, :2], actions[:, 0, 2] = starts - scene.tip_table[:2], 1
    headings = heading(body.centre_plane - starts)[:, None] + rng.normal(0, 0.1, (len(starts), HORIZON))
    actions[:, 1:, :2] = polar(episode.rig.limits.step_m, headings)
    shifts_m = forecast(actions).mean_plane[:, :, 0].diff(dim=1).norm(dim=-1)
    touching = actions[shifts_m.amin(1).numpy(force=True) > TOUCH_M]
    if not len(touching):
        raise RigError("No straight push keeps to the largest object; try another --seed.")
    plans = torch.as_tensor(np.resize(touching, (PLANS, 1 + HORIZON, 3)), dtype=torch.float32, device=model.device)
    for _ in watch.rounds(share=0.5):
        with watch.lap("rollouts", PLANS * HORIZON):
            forecast(plans).mean_plane.cpu()


def replan(watch: Stopwatch, benchmark: Benchmark, calibration: Calibration, model: Predictor, seed: int) -> None:
    """The benchmark's `pose` tasks, at the default settings. A replan runs from a frame to the command for it."""
    arrivals_s: list[float] = []

    class TimedScene(Scene):
        def update(self, observation: Observation, expected: Mapping[Body, Array] | None = None) -> None:
            arrivals_s.append(watch.clock())
            with watch.lap("tracking"):
                calibration.check_view(observation)
                super().update(observation, expected)

    def on_step(glimpse: Glimpse) -> None:
        if arrivals_s and glimpse.replan_s is not None:
            watch.note("replan", arrivals_s[-1])

    with closing(benchmark):
        for task in watch.rounds(least=1, share=3):
            arrivals_s.clear()
            push(
                benchmark.robot,
                benchmark.start("pose", seed + task),
                calibration=calibration,
                model=model,
                max_actions=ACTIONS["pose"],
                seed=seed + task,
                on_step=on_step,
                perceive=TimedScene,
            )


def cross_wire(watch: Stopwatch, robot: str) -> None:
    """A command that moves nothing, and a frame that is drawn already, from a server in another process on loopback."""
    command = [
        sys.executable,
        "-P",
        "-m",
        "robotctl",
        "serve",
        f"--robot={robot}",
        "--bind=tcp://127.0.0.1:0",
        "--json",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        try:
            assert server.stdout is not None
            if "address" not in (greeting := json.loads(server.stdout.readline() or "{}")):
                raise LinkError(f"`robotctl serve` did not start; run it to see why. {greeting.get('error', '')}")
            with connect(greeting["address"]) as served:
                for _ in watch.rounds(share=0.25):
                    with watch.lap("wire"):
                        served.move(0, 0)
                        served.watch()
        finally:
            server.terminate()

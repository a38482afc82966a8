"""The planner's shortcuts against plain float32, and the GPU's form of it run on the CPU."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from threadpoolctl import threadpool_info, threadpool_limits
from worlds import open_world, pixel_on, place, true_pixel

import robotctl
from robotctl import Goal, Mpc, MpcConfig, Scene
from robotctl.arrays import as_xy
from robotctl.control import mpc
from robotctl.control.cost import spots_of
from robotctl.control.goals import Objective
from robotctl.control.route import Router
from robotctl.control.search import Search, as_actions
from robotctl.control.setbacks import Setbacks
from robotctl.models import probes
from robotctl.models.tensors import MAX_GRAPHS, Replayed, map_tensors


def crowd(sim_rig, calibration, model, seed):
    """Three objects close together, one to move and one to keep, with 64 proposals."""
    robot, world = open_world(sim_rig(objects="flat-dev", object_count=3), seed)
    for body, xy in zip(world.objects, [(0, -0.05), (0.01, 0.06), (-0.1, 0)], strict=True):
        place(world, body, *xy)
    with robot:
        scene, pixels = Scene(calibration, robot.observe()), [pixel_on(world, body)[0] for body in world.objects]
    leg = Router().next_leg(scene, Objective(scene, Goal([(pixels[0], (170, 110))], keep=[pixels[2]])))
    search = Search(robot.rig, model, scene, leg, Setbacks())
    planner = Mpc(robot.rig, model, np.random.default_rng(seed), MpcConfig(proposals=85))
    return scene, leg, search.problem, search.to_problem(planner.propose(scene, leg, search, may_stay=False))


def densely(problem):
    return replace(problem, forecast=replace(problem.forecast, dynamics=replace(problem.forecast.dynamics, dense=True)))


def record_on_cpu(work):
    """Like a CUDA graph, it sees only the tensors that it was recorded with, and always fills the same ones."""
    result = work()

    def replay():
        for slot, values in zip(result, work(), strict=True):
            slot.copy_(values)

    return replay, result


@pytest.mark.parametrize("seed", range(3))
@torch.inference_mode()
def test_the_fast_forecast_agrees_with_float32_and_the_dense_one_with_it(sim_rig, calibration, model, seed):
    scene, leg, problem, plans = crowd(sim_rig, calibration, model, seed)
    plans[:, 1:] += 0.004 * torch.randn(plans[:, 1:].shape, generator=torch.Generator().manual_seed(seed))
    actions = as_actions(problem.bound(plans))
    exact = model.rollout(model.encode(scene, spots_of(scene, leg)), actions)[1]
    fast, dense = problem.forecast(actions), densely(problem).forecast(actions)
    assert (exact.mean_plane[:, -1, 0] - exact.mean_plane[:, 0, 0]).norm(dim=-1).mean() > 0.01
    assert (fast.mean_plane - exact.mean_plane).norm(dim=-1).flatten().quantile(0.99) < 0.001
    assert (dense.mean_plane - fast.mean_plane).norm(dim=-1).flatten().quantile(0.99) < 0.0005
    assert (dense.sigma_m - exact.sigma_m).abs().flatten().quantile(0.99) < 0.0005


def test_probes_read_the_distances_where_they_are_said_to_lie(sim_rig, calibration, model):
    scene = crowd(sim_rig, calibration, model, 0)[0]
    outlines, body, push = probes.Outlines.of(scene, torch.device("cpu")), scene.bodies[1], 0.012 - 0.016j
    centre, turn, ahead = complex(*body.centre_plane), np.exp(0.7j), push / abs(push)
    tool, start = centre - 0.03 * ahead, outlines.start
    placed = probes.Placement(start.tool * 0 + tool, start.centres, start.turns * torch.tensor([1, turn, 1]).cfloat())
    features = outlines.features(placed, torch.tensor([push]), torch.tensor([0]), torch.tensor([1]))[0]
    near_tool = tool + ahead * np.r_[probes._ALONG_PATH, abs(push) + np.array(probes._AROUND_END)]
    places = np.r_[near_tool, centre + ahead * float(outlines.radii_m[0, 1]) * np.array(probes._AROUND_BODY)]
    expected_m = scene.top.sample(body.distance, as_xy(centre + (places - centre) / turn))
    expected_m[: len(near_tool)] -= calibration.tool.radius_m
    assert_allclose(features[: len(places)], (expected_m / probes.UNIT_M).clip(-1.2, 1.2) * 1.5, atol=0.01)


@pytest.mark.parametrize("method", ["cem", "mppi"])
def test_the_gpus_search_reads_no_value_and_uses_no_tensor_of_the_host(sim_rig, calibration, model, method):
    problem, plans = crowd(sim_rig, calibration, model, 0)[2:]
    arguments = densely(problem), plans, torch.zeros(1, 2, 8, 4, 2), MpcConfig(method=method)
    found = mpc.solve(*map_tensors(lambda values: values.to("meta"), arguments))  # These tensors have no values.
    assert [(part.device.type, part.shape) for part in found[1:3]] == [("meta", (2, 4, 2)), ("meta", (2,))]


def test_a_recording_is_reused_for_equal_shapes_and_gives_results_of_their_own():
    recordings = []
    doubled = Replayed(lambda values: (2 * values,), lambda work: recordings.append(work) or record_on_cpu(work))
    first, second = doubled(torch.tensor([1.0])), doubled(torch.tensor([5.0]))
    assert (first[0].tolist(), second[0].tolist(), len(recordings)) == ([2], [10], 1)
    for size in range(2, MAX_GRAPHS + 2):
        doubled(torch.ones(size))
    assert doubled(torch.tensor([3.0]))[0].tolist() == [6]
    assert len(recordings) == MAX_GRAPHS + 2


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_the_gpus_search_pushes_in_closed_loop(sim_rig, calibration, monkeypatch, device):
    if device == "cpu":
        replayed = Replayed(mpc.solve, record_on_cpu)
        monkeypatch.setattr(mpc, "solve", lambda problem, *rest: replayed(densely(problem), *rest))
    elif not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    robot, world = open_world(sim_rig(objects="flat-dev", object_count=2), seed=3)
    (pixel, point_body), model = pixel_on(world, min(world.objects)), robotctl.load_model(device=device)
    with robot:
        assert robotctl.push(robot, Goal([(pixel, (128, 120))]), calibration=calibration, model=model).reached
        assert np.linalg.norm(true_pixel(world, min(world.objects), point_body) - (128, 120)) < 4


def test_numpy_keeps_to_one_thread_during_a_push_and_no_longer(calibration):
    def threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    during = set()
    with robotctl.connect() as robot, threadpool_limits(2, "blas"):
        before, goal = threads(), Goal([(Scene(calibration, robot.observe()).object_pixels()[0], (128, 128))])
        options = {"controller": "servo", "max_actions": 2, "on_step": lambda _: during.update(threads())}
        robotctl.push(robot, goal, calibration=calibration, **options)
        assert (during, threads()) == ({1}, before)

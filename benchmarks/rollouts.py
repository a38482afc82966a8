"""Rollouts and whole replans beside the published CDNA network, the machine's floor, ten times the work, and memory."""

import argparse
import itertools
import os
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from situations import situations
from torch import Tensor

import robotctl
from robotctl.control.cost import spots_of
from robotctl.control.mpc import Mpc, MpcConfig
from robotctl.control.route import Router
from robotctl.control.search import Search, as_actions
from robotctl.control.setbacks import Setbacks
from robotctl.evaluation.trials import FIRST_TEST_SEED, benchmark_rig, run_trial
from robotctl.models.predictor import pick_device
from robotctl.models.probes import FEATURES
from robotctl.models.tensors import Replayed, fast_dtype
from robotctl.models.video.config import video_config
from robotctl.models.video.predictor import VideoPredictor
from robotctl_sim.benchmark import SimBenchmark

PROBES = (FEATURES - 12) // 2


def seconds(work: Callable[[], object], repeats: int = 5) -> float:
    """The median, after one call to warm up."""
    times_s = []
    for _ in range(1 + repeats):
        started_s = time.perf_counter()
        work()
        if device.type == "cuda":
            torch.cuda.synchronize()
        times_s.append(time.perf_counter() - started_s)
    return float(np.median(times_s[1:]))


@torch.inference_mode()
def cdna_frames_per_s(scene: robotctl.Scene, spots: list) -> tuple[float, str]:
    network, rates = VideoPredictor(video_config("cdna", "published")).to(device).eval(), {}
    for bfloat16, batch in itertools.product(
        {False, network.mixed_precision}, (200, 800) if device.type == "cuda" else (4, 16)
    ):
        network.mixed_precision, actions = bfloat16, torch.zeros(batch, 3, device=device)
        state = network.step(network.encode(scene, spots), actions)
        rates[f"{'bf16' if bfloat16 else 'float32'}, batch {batch}"] = batch / seconds(
            partial(network.step, state, actions), 3
        )
    return max(rates.values()), max(rates, key=rates.get)


@torch.inference_mode()
def touching_actions(search: Search, planner: Mpc, scene: robotctl.Scene, leg: object) -> Tensor:
    """Pushes of which every slide moves the object by a millimetre or more."""
    found = search.problem.score(search.to_problem(planner.propose(scene, leg, search, may_stay=False)))
    return as_actions(found.plans[found.spots_plane[:, :, 0].diff(dim=1).norm(dim=-1).amin(1) > 0.001])


@torch.inference_mode()
def race(rig: robotctl.Rig, scene: robotctl.Scene, objective: object) -> float:
    leg = Router().next_leg(scene, objective)
    search, planner = Search(rig, model, scene, leg, Setbacks()), Mpc(rig, model, rng, MpcConfig(proposals=20_000))
    cdna, how = cdna_frames_per_s(scene, spots_of(scene, leg)[:1])
    print(f"Published CDNA: {cdna:,.0f} frames/s ({how})")
    pool, forecast, rates = touching_actions(search, planner, scene, leg), search.problem.forecast, {}
    roll = Replayed(type(forecast).__call__) if device.type == "cuda" else type(forecast).__call__
    for batch in (4096, 32_768) if device.type == "cuda" else (320, 1024, 4096):
        actions = pool[torch.arange(batch) % len(pool)]
        rates[batch] = batch * (actions.shape[1] - 1) / seconds(partial(roll, forecast, actions), 9)
        print(f"Ours, batch {batch}: {rates[batch]:,.0f} steps/s, {rates[batch] / cdna:.0f} times that")

    # A step of one body: its matrix products, four taps a probe in each field, and each layer's input and output.
    dtype, bodies, config = fast_dtype(device), len(scene.bodies), model.config
    flops = (
        2 * sum(weights.numel() for weights in model.parameters() if weights.ndim == 2) + 2 * 12 * 2 * PROBES * bodies
    )
    traffic = 16 * PROBES * bodies + dtype.itemsize * (2 * FEATURES + 2 * config.width * (1 + 2 * config.blocks))
    square, block = torch.randn(2048, 2048, device=device).to(dtype), torch.ones(2**25, device=device)
    flops_per_s = 2 * 2048**3 / seconds(lambda: square @ square)
    bytes_per_s = 2 * block.nbytes / seconds(partial(block.clone().copy_, block))
    floor = 1 / max(flops / flops_per_s, traffic / bytes_per_s)
    print(f"A step: {flops / 1e3:.0f} kFLOP and {traffic / 1e3:.1f} kB")
    print(f"The machine: {flops_per_s / 1e9:,.0f} GFLOP/s in {dtype} and {bytes_per_s / 1e9:,.0f} GB/s")
    print(f"The floor: {floor:,.0f} steps/s, {floor / max(rates.values()):.1f} times ours")
    return cdna


def replans(suite: str, count: int, cdna: float) -> None:
    rig, times_s, memory_mb = benchmark_rig("sim", "flat"), [], []
    calibration = robotctl.calibration_for(rig)
    with closing(SimBenchmark(rig)) as benchmark:
        for seed in itertools.count(FIRST_TEST_SEED):
            if len(times_s) >= count:
                break
            times_s += run_trial(benchmark, calibration, suite, seed, "mpc", model)[0].replans_s
            memory_mb.append(int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6)
    median_s, slow_s = np.percentile(times_s, [50, 95])
    thirds = ", ".join(f"{part.max():.0f}" for part in np.array_split(memory_mb, 3) if len(part))
    print(
        f"{len(times_s)} replans with tracking on {suite}: median {1000 * median_s:.0f} ms, p95 {1000 * slow_s:.0f} ms "
        f"or {slow_s * cdna:.1f} CDNA frames. Memory in each third: {thirds} MB"
    )


def growth(rig: robotctl.Rig, states: list) -> None:
    usual = MpcConfig()
    configs = {
        "usual": usual,
        "samples": replace(usual, proposals=10 * usual.proposals, samples=10 * usual.samples),
        "horizon": replace(usual, horizon=10 * usual.horizon),
    }

    def deciding_s(config: MpcConfig, times: int = 1) -> float:
        total_s = 0.0
        for scene, objective in states:
            bodies = scene.bodies
            scene.bodies = bodies + [body for body in bodies if body is not objective.groups[0].body][:1] * (
                times - 1
            ) * len(bodies)
            total_s += seconds(partial(Mpc(rig, model, rng, config).decide, scene, objective), 1)
            scene.bodies = bodies
        return total_s / len(states)

    times_s = {name: deciding_s(config) for name, config in configs.items()} | {"objects": deciding_s(usual, 10)}
    print(f"Deciding alone: {1000 * times_s['usual']:.1f} ms. With ten times the", end=" ")
    print(", ".join(f"{name}: {times_s[name] / times_s['usual']:.1f}×" for name in list(times_s)[1:]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--replans", type=int, default=1000)
    given = parser.parse_args()
    device, rng = pick_device(given.device), np.random.default_rng(0)
    model, (rig, states) = robotctl.load_model(device=given.device), situations(6)
    cdna = race(rig, *states[0])
    growth(rig, states)
    replans("pose", given.replans, cdna)
    replans("clutter", given.replans // 3, cdna)

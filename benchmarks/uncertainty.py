"""Whether the model's spread is honest, and whether its motion grows with the action, on unseen objects.

The tool lands beside an object and makes four random pushes at it. A clicked point is predicted through all four from
the first frame alone, and set beside where it truly went.
"""

import argparse
from contextlib import closing

import numpy as np
import torch

import robotctl
from robotctl.arrays import heading, norm, polar
from robotctl.control.goals import Objective
from robotctl.evaluation.trials import FIRST_TEST_SEED
from robotctl_sim.benchmark import SimBenchmark

STEPS, SCALES, SHARES = 4, (0, 0.5, 1, 1.5), (0.5, 0.8, 0.95)


def measure(rig: robotctl.Rig, model: robotctl.Predictor, seeds: range) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Errors and sigmas (N, STEPS), and the predicted motion (N, SCALES) of the whole run at each scale."""
    calibration, rows = robotctl.calibrate(rig), []
    with closing(SimBenchmark(rig)) as benchmark, torch.inference_mode():
        robot = benchmark.robot
        for seed in seeds:
            rng, goal = np.random.default_rng(seed), benchmark.start("point", seed)
            scene = robotctl.Scene(calibration, robot.observe())
            try:
                (mark,) = Objective(scene, goal).marks
            except robotctl.RobotctlError:
                continue
            spots = scene.landing_map().around(mark.body.distance)
            # Pushes up the rim would be cut short by the force guard.
            spots = spots[rig.workspace.overhang(spots + polar(0.13, heading(mark.body.centre_plane - spots))) < 0]
            if not len(spots):
                continue
            spot = rng.choice(spots)
            robot.travel(*spot)
            scene.update(robot.observe())
            moves = polar(
                rng.uniform(0.01, 0.025, STEPS), heading(mark.body.centre_plane - spot) + rng.normal(0, 0.3, STEPS)
            )
            actions = np.multiply.outer(SCALES, np.c_[moves, np.zeros(STEPS)])
            points = model.forecast(scene, [mark])(actions)
            for move in moves:
                robot.move(*move)
                robot.observe()
            true_plane = scene.top.from_pixels(benchmark.seen_px()[-STEPS:, 0])
            mean_plane, sigma_m = (
                points.mean_plane[:, :, 0].numpy(force=True),
                points.sigma_m[2, :, 0].numpy(force=True),
            )
            rows.append((norm(mean_plane[2] - true_plane), sigma_m, norm(mean_plane[:, -1] - mark.point_plane)))
    return tuple(map(np.array, zip(*rows, strict=True)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--objects", nargs="+", default=["flat", "blobs"])
    parser.add_argument("--runs", type=int, default=300)
    parser.add_argument("--seed", type=int, default=FIRST_TEST_SEED)
    parser.add_argument("--model")
    given = parser.parse_args()
    # The model's distribution is Laplace along each axis.
    radii = np.quantile(norm(np.random.default_rng(0).laplace(0, 0.5**0.5, (1_000_000, 2))), SHARES)
    print(
        "| Rig | Pushes ahead | Mean error, mm | Within the 50% radius | 80% | 95% | Error of the surer, other half |"
    )
    print("|---" * 7 + "|")
    for rough in (False, True):
        rig = robotctl.load_rig().with_options(objects=given.objects, rough=rough)
        errors_m, sigmas_m, motions_m = measure(
            rig, robotctl.load_model(given.model), range(given.seed, given.seed + given.runs)
        )
        for step in (1, STEPS - 1):
            error_m, sigma_m = errors_m[:, step], sigmas_m[:, step]
            shares = " | ".join(f"{np.mean(error_m < radius * sigma_m):.0%}" for radius in radii)
            sure = sigma_m < np.median(sigma_m)
            halves = f"{1000 * error_m[sure].mean():.1f}, {1000 * error_m[~sure].mean():.1f}"
            print(
                f"| {'rough' if rough else 'clean'} | {step + 1} | {1000 * error_m.mean():.1f} | {shares} | {halves} |"
            )
        if not rough:
            growth = dict(zip(SCALES, np.round(1000 * motions_m.mean(0), 1).tolist(), strict=True))
    print(f"Mean predicted motion in mm, by the scale of the actions: {growth}")

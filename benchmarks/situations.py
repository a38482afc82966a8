"""States that the planner meets in benchmark trials, kept so that planners can be compared on the same ones."""

import copy
import itertools
from contextlib import closing

import robotctl
from robotctl.control.goals import Objective
from robotctl.evaluation.protocol import ACTIONS
from robotctl.evaluation.trials import FIRST_TEST_SEED, benchmark_rig
from robotctl_sim.benchmark import SimBenchmark


def situations(
    count: int, suite: str = "pose", objects: str = "flat", seed: int = FIRST_TEST_SEED, every: int = 3
) -> tuple[robotctl.Rig, list[tuple[robotctl.Scene, Objective]]]:
    rig, kept, steps = benchmark_rig("sim", objects), [], itertools.count()
    calibration, model = robotctl.calibration_for(rig), robotctl.load_model(device="cpu")

    def keep(glimpse: robotctl.Glimpse) -> None:
        if glimpse.replan_s is not None and next(steps) % every == 0:
            shared = {id(part): part for part in (glimpse.scene.top, calibration)}
            kept.append(copy.deepcopy((glimpse.scene, glimpse.objective), shared))

    with closing(SimBenchmark(rig)) as benchmark:
        for task in itertools.takewhile(lambda _: len(kept) < count, itertools.count(seed)):
            goal, options = benchmark.start(suite, task), {"max_actions": ACTIONS[suite], "on_step": keep}
            robotctl.push(benchmark.robot, goal, calibration=calibration, model=model, **options)
    return rig, kept[:count]

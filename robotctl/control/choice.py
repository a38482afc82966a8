"""Controllers by name, and the networks that they use."""

import pkgutil
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from robotctl.control.baselines import RandomPushes, Servo, Still, ToGoal
from robotctl.control.controller import Controller
from robotctl.errors import ModelError, check_choice
from robotctl.perception.calibration import Calibration
from robotctl.robot.rig import Rig

if TYPE_CHECKING:
    from torch.nn import Module

PLANNERS = ("mpc", "mppi", "slq")
"""`mpc` refines its plans by the cross-entropy method, and `slq` then polishes the best."""
LEARNERS = {"policy": "robotctl.control.policy:PolicyController", "dqn": "robotctl.control.dqn:DqnController"}
BASELINES = ("servo", "to-goal", "random", "still")
FORESIGHT_COSTS = {"mpc": "distance", "mpc-probability": "probability"}
"""With a video model, the published planner is used, with either of its costs."""
CONTROLLERS = (*PLANNERS, "mpc-probability", *LEARNERS, *BASELINES)


def load_for(controller: str, path: Path | str | None = None, device: str = "auto") -> Any:
    """The network in `path`, or the shipped one, if it suits the controller. None for the baselines."""
    if controller in BASELINES:
        return None
    from robotctl.models.checkpoint import WEIGHTS, load_model, load_network  # Only these need torch.

    if controller in LEARNERS:
        network = load_network(path or WEIGHTS / f"{controller}.safetensors", device)
    else:
        network = load_model(path, device)
    check_fit(controller, _arch(network))
    if check_pushes := getattr(network, "check_pushes", None):
        check_pushes()
    return network


def make_controller(
    name: str, rig: Rig, calibration: Calibration, seed: int = 0, model: Module | None = None
) -> Controller:
    """A fresh controller for one push. It uses `model`, or the shipped weights."""
    rng = np.random.default_rng([seed, 2])
    match name := check_choice("controller", name, CONTROLLERS):
        case "servo":
            return Servo(rig)
        case "to-goal":
            return ToGoal(rig)
        case "random":
            return RandomPushes(rig, calibration, rng)
        case "still":
            return Still()
    network: Any = load_for(name) if model is None else model
    check_fit(name, _arch(network))
    if name in LEARNERS:
        return pkgutil.resolve_name(LEARNERS[name])(rig, network, rng)
    if _arch(network) != "rigid":
        from robotctl.control.foresight import Foresight, ForesightConfig

        return Foresight(rig, network, rng, ForesightConfig(cost=FORESIGHT_COSTS[name]))
    from robotctl.control.mpc import PRESETS, Mpc

    return Mpc(rig, network, rng, PRESETS[name])


def _arch(network: Module) -> str:
    """A predictor of the user's own is planned with as the default is."""
    return getattr(network, "arch", "rigid")


def check_fit(controller: str, arch: str) -> None:
    """Refuse a kind of network that a controller cannot use."""
    fitting = (arch,) if arch in LEARNERS else (*PLANNERS, "oracle") if arch == "rigid" else tuple(FORESIGHT_COSTS)
    if controller not in (*fitting, *BASELINES):
        raise ModelError(f"{controller} cannot use a {arch} model; give another --model, or --controller {fitting[0]}.")

"""Controllers by name."""

from typing import TYPE_CHECKING

import numpy as np

from robotctl.control.baselines import RandomPushes, Servo, Still, ToGoal
from robotctl.control.controller import Controller
from robotctl.errors import check_choice
from robotctl.perception.calibration import Calibration
from robotctl.robot.rig import Rig

if TYPE_CHECKING:
    from robotctl.models.predictor import Predictor

PLANNERS = ("mpc", "mppi")
"""`mpc` refines its plans by the cross-entropy method."""
CONTROLLERS = (*PLANNERS, "servo", "to-goal", "random", "still")


def make_controller(
    name: str, rig: Rig, calibration: Calibration, seed: int = 0, model: "Predictor | None" = None
) -> Controller:
    """A fresh controller for one push. The planners use `model`, or the shipped weights."""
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
    # Only the planners need torch.
    from robotctl.control.mpc import Mpc, MpcConfig
    from robotctl.models.checkpoint import load_model

    return Mpc(rig, model or load_model(), rng, MpcConfig() if name == "mpc" else MpcConfig(method=name))

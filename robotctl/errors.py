"""Errors that a user can act on. Each message names the cause and the remedy."""

from collections.abc import Iterable

from pydantic import ValidationError


class RobotctlError(Exception):
    """Base class. The command prints these without a traceback."""


class RigError(RobotctlError):
    """A rig file, or something that it names, is unusable."""


class CommandError(RobotctlError):
    """The safety envelope refused a command. The arm stays still."""


class ArmFault(RobotctlError):
    """A collision, a blocked arm or a lost servo. It latches until a person resets it."""


class CameraError(RobotctlError):
    """The camera is dead or frozen. The arm stops, and may go on once frames are fresh."""


class LinkError(RobotctlError):
    """The robot's server cannot be reached, or stopped the arm because it lost this client."""


class BusyError(LinkError):
    """Another client controls the robot. This one may watch and stop it."""


class CalibrationError(RobotctlError):
    """A calibration is missing, damaged or no longer true."""


class DataError(RobotctlError):
    """A dataset is missing, damaged or busy."""


class ModelError(RobotctlError):
    """A checkpoint is unusable, or a model gave no usable prediction."""


class GoalError(RobotctlError):
    """A goal was refused before the arm moved."""


def check_choice(what: str, value: str, choices: Iterable[str]) -> str:
    """Return `value` in lower case if it is one of `choices`, else raise and list them."""
    name, names = value.strip().lower(), list(choices)
    if name not in names:
        raise RobotctlError(f"Unknown {what} {value!r}; choose from {', '.join(names)}.")
    return name


def check_range(what: str, value: float, low: float, high: float) -> None:
    """Raise unless `low <= value <= high`. NaN never passes."""
    if not low <= value <= high:
        raise RobotctlError(f"{what} is {value}; give a value from {low:,} to {high:,}.")


def check_seed(seed: int) -> None:
    check_range("seed", seed, 0, 2**62)


def explain(error: Exception, prefix: str = "") -> str:
    """Put an error on one line. Validation errors name each offending key."""
    if not isinstance(error, ValidationError):
        return str(error)
    problems = []
    for problem in error.errors()[:10]:
        key = ".".join(filter(None, [prefix, *map(str, problem["loc"])]))
        message = "unknown key" if problem["type"] == "extra_forbidden" else problem["msg"]
        problems.append(f"{key}: " * bool(key) + message.removeprefix("Value error, "))
    return "; ".join(problems)

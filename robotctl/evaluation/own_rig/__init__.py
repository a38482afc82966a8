"""The benchmark on a lab's own rig. An operator scores each trial, and behind an emulator its judge does."""

from robotctl.evaluation.own_rig.run import run_trials

__all__ = ["run_trials"]

"""Collect and train from an empty folder within a time budget, then run the benchmark on the result."""

import argparse
import tempfile
import time
from pathlib import Path

import robotctl

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=300)
    parser.add_argument("--minutes", type=float, default=2.5, help="for collecting and training together")
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--seed", type=int, default=7, help="not one that the shipped weights used")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        data, model, started_s = Path(scratch) / "data", Path(scratch) / "model", time.monotonic()
        robotctl.collect_episodes(data, given.episodes, seed=given.seed)
        left_minutes = given.minutes - (time.monotonic() - started_s) / 60
        print(robotctl.train(data, model, minutes=left_minutes, seed=given.seed))
        print(f"{(time.monotonic() - started_s) / 60:.1f} minutes in all", flush=True)
        for suite in ("point", "pose"):
            result = robotctl.evaluate(suite, "flat", trials=given.trials, model=model)
            print(f"{suite}, flat: {result.success_1cm:.1%} within 1 cm, in {result.mean_actions:.1f} actions")

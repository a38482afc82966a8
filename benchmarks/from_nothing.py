"""Collect and train from an empty folder within a time budget, then run the benchmark on the result."""

import argparse
import tempfile
import time
from pathlib import Path

import robotctl

COLLECTING_SHARE = 0.35

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--seed", type=int, default=7, help="not one that the shipped weights used")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        data, model, started_s, episodes = Path(scratch) / "data", Path(scratch) / "model", time.monotonic(), 0

        def minutes() -> float:
            return (time.monotonic() - started_s) / 60

        while minutes() < COLLECTING_SHARE * given.minutes:
            episodes = robotctl.collect_episodes(data, episodes + 160, seed=given.seed).episodes
        print(robotctl.train(data, model, minutes=given.minutes - minutes() - 0.1, seed=given.seed))
        print(f"{minutes():.1f} minutes in all", flush=True)
        for suite, objects in (("point", "blobs"), ("pose", "flat")):
            result = robotctl.evaluate(suite, objects, trials=given.trials, model=model)
            print(f"{suite}, {objects}: {result.success_1cm:.0%} within 1 cm, {result.success_2cm:.0%} within 2 cm")

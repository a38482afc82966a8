"""Fine-tuning on 2,000 actions of play, on a rig with a 30 mm tool and a slippery table."""

import argparse
import tempfile
from pathlib import Path

import robotctl
from robotctl.models.checkpoint import SHIPPED

CHANGED = 'driver = "sim"\n[tool]\nradius_m = 0.015\n[sim]\nfriction = 0.08\n'

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--objects", default="flat")
    parser.add_argument("--seed", type=int, default=1_000_000)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        rig, play, tuned = (Path(scratch, name) for name in ("rig.toml", "play", "tuned.safetensors"))
        rig.write_text(CHANGED)
        robotctl.collect_episodes(play, 50, rig, actions=40)
        print(robotctl.train(play, tuned, minutes=1.5, init=SHIPPED), flush=True)
        for name, model in (("shipped", None), ("fine-tuned", tuned)):
            result = robotctl.evaluate(
                "pose", given.objects, "mpc", given.trials, robot=rig, model=model, seed=given.seed
            )
            print(
                f"{name}: {result.success_1cm:.0%} within 1 cm, in {result.mean_actions:.1f} actions; "
                f"progress {result.progress_ratio:.0%} of that predicted; safety {result.safety_grade}",
                flush=True,
            )

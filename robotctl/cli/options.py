"""Options that several commands take, and how results are printed."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Option

RobotOption = Annotated[str, Option("--robot", metavar="ROBOT", help="'sim', a rig file, or tcp://HOST:PORT.")]
Seed = Annotated[int, Option(help="Seeds the sampling and, in the simulator, the scene.")]
Device = Annotated[str, Option(metavar="auto|cpu|cuda", help="Where the model runs. auto takes CUDA if present.")]
Model = Annotated[Path | None, Option(help="A file from `train`, `distill` or `qlearn`. Default: the shipped weights.")]
Predictor = Annotated[Path | None, Option("--model", help="A file from `train`. Default: the shipped weights.")]
Workers = Annotated[int | None, Option(help="Worker processes. Default: one for each core.")]
Objects = Annotated[
    str | None,
    Option(metavar="SET|DIR", help="Simulator only: flat, blobs, household, or a folder of OBJ, STL or URDF files."),
]
Controller = Annotated[
    str,
    Option(
        metavar="NAME",
        help="mpc, mppi or slq plan with a model, policy and dqn have learned to act, and servo, to-goal, random and "
        "still need no network. With a video model, mpc or mpc-probability. For eval, also oracle.",
    ),
]
Json = Annotated[bool, Option("--json", help="Print one JSON object and nothing else.")]


def report(as_json: bool, result: Mapping[str, Any], text: str) -> None:
    print(json.dumps(result, default=str) if as_json else text)

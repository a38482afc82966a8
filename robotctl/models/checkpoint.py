"""Checkpoints: safetensors weights, with their config and provenance as JSON in the header."""

import json
import pkgutil
from pathlib import Path
from typing import Any, Literal

import safetensors.torch
from safetensors import SafetensorError, safe_open
from torch import nn

from robotctl.errors import ModelError, explain
from robotctl.files import publish
from robotctl.models.predictor import Predictor, pick_device
from robotctl.models.video.config import ARCHS
from robotctl.robot.rig import Settings

WEIGHTS = Path(__file__).parent / "weights"
SHIPPED = WEIGHTS / "default.safetensors"
_VIDEO = "robotctl.models.video.predictor:VideoPredictor"
PREDICTORS = {"rigid": "robotctl.models.rigid:RigidPredictor"} | dict.fromkeys(ARCHS, _VIDEO)
NETWORKS = PREDICTORS | {"policy": "robotctl.models.policy:PolicyNetwork", "dqn": "robotctl.models.qnetwork:QNetwork"}
"""Each class is made from a `Config` of its own, keeps that as `config`, and names its `arch`."""
_WANTED = "a network that `robotctl train`, `distill` or `qlearn` wrote"


class Header(Settings):
    format_version: Literal[1] = 1
    arch: str = "rigid"
    config: dict[str, Any]
    provenance: dict[str, Any]


def save_model(path: Path, model: Any, provenance: dict[str, Any]) -> None:
    header = Header(arch=model.arch, config=model.config.model_dump(mode="json"), provenance=provenance)
    weights = {name: values.contiguous() for name, values in model.state_dict().items()}
    publish(path, safetensors.torch.save(weights, {"robotctl": header.model_dump_json()}))


def read_header(path: Path | str | None = None) -> Header:
    path = Path(path or SHIPPED)
    if not path.is_file():
        raise ModelError(f"There is no model file {path}; give {_WANTED}.")
    try:
        with safe_open(path, "pt") as file:
            document = json.loads((file.metadata() or {}).get("robotctl", "{}"))
        if (version := dict(document).get("format_version")) != 1:
            raise ValueError(f"its format_version is {version}, and this robotctl reads version 1")
        header = Header.model_validate(document)
        if header.arch == "table":
            raise ValueError("it is a Q table")
        if header.arch not in NETWORKS:
            raise ValueError(f"its arch is {header.arch!r}, and this robotctl knows {', '.join(NETWORKS)}")
        _network(header.arch).Config.model_validate(header.config)
        return header
    except (SafetensorError, ValueError, TypeError) as error:
        raise ModelError(f"Cannot read model {path}: {explain(error)}. Give {_WANTED}.") from None


def load_model(path: Path | str | None = None, device: str = "auto") -> Predictor:
    """Load a predictor's checkpoint, or the shipped weights."""
    model = load_network(path or SHIPPED, device)
    if not isinstance(model, Predictor):
        raise ModelError(
            f"{path} predicts nothing; use it with --controller {model.arch}, or give a file from `train`."
        )
    return model


def load_network(path: Path | str, device: str = "auto") -> nn.Module:
    """Load a checkpoint of any kind."""
    header = read_header(path)
    network = _network(header.arch)
    model: nn.Module = network(network.Config.model_validate(header.config))
    try:
        model.load_state_dict(safetensors.torch.load_file(path))
    except RuntimeError:
        raise ModelError(f"The weights in {path} do not match its config; train it again.") from None
    if not all(weights.isfinite().all() for weights in model.parameters()):
        raise ModelError(f"The weights in {path} are not finite; train it again.")
    return model.to(pick_device(device)).eval()


def _network(arch: str) -> Any:
    return pkgutil.resolve_name(NETWORKS[arch])

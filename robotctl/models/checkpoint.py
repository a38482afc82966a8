"""Checkpoints: safetensors weights, with their config and provenance as JSON in the header."""

import json
from pathlib import Path
from typing import Any, Literal

import safetensors.torch
from safetensors import SafetensorError, safe_open

from robotctl.errors import ModelError, explain
from robotctl.files import publish
from robotctl.models.predictor import pick_device
from robotctl.models.rigid import RigidConfig, RigidPredictor
from robotctl.robot.rig import Settings

SHIPPED = Path(__file__).parent / "weights" / "default.safetensors"


class Header(Settings):
    format_version: Literal[1] = 1
    arch: Literal["rigid"] = "rigid"
    config: RigidConfig
    provenance: dict[str, Any]


def save_model(path: Path, model: RigidPredictor, provenance: dict[str, Any]) -> None:
    header = Header(config=model.config, provenance=provenance)
    publish(path, safetensors.torch.save(model.state_dict(), {"robotctl": header.model_dump_json()}))


def read_header(path: Path | str | None = None) -> Header:
    path = Path(path or SHIPPED)
    if not path.is_file():
        raise ModelError(f"There is no model file {path}; give a file that `robotctl train` wrote.")
    try:
        with safe_open(path, "pt") as file:
            document = json.loads((file.metadata() or {}).get("robotctl", "{}"))
        if (version := dict(document).get("format_version")) != 1:
            raise ValueError(f"its format_version is {version}, and this robotctl reads version 1")
        return Header.model_validate(document)
    except (SafetensorError, ValueError, TypeError) as error:
        raise ModelError(
            f"Cannot read model {path}: {explain(error)}. Give a file that `robotctl train` wrote."
        ) from None


def load_model(path: Path | str | None = None, device: str = "auto") -> RigidPredictor:
    """Load a checkpoint, or the shipped weights."""
    model = RigidPredictor(read_header(path).config)
    try:
        model.load_state_dict(safetensors.torch.load_file(path or SHIPPED))
    except RuntimeError:
        raise ModelError(f"The weights in {path} do not match its config; train it again.") from None
    if not all(weights.isfinite().all() for weights in model.parameters()):
        raise ModelError(f"The weights in {path} are not finite; train it again.")
    return model.to(pick_device(device)).eval()

"""Putting an emulator together, and writing the rig file that reaches it."""

import hashlib
import pkgutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import tomli_w
from filelock import FileLock, Timeout

from robotctl.errors import RigError
from robotctl.files import prepare_output, publish
from robotctl.robot.bringup import Bringup, bringup_path
from robotctl.robot.rig import MAX_RIG_BYTES, Rig, load_rig
from robotctl_sim.emulators.endpoint import Endpoint
from robotctl_sim.emulators.stage import Stage
from robotctl_sim.settings import SimSettings

MODELS = {
    "xarm6": ("xarm6", "robotctl_sim.emulators.xarm:XArmEmulator"),
    "lite6": ("xarm6", "robotctl_sim.emulators.xarm:XArmEmulator"),
    "so101": ("so101", "robotctl_sim.emulators.so101:So101Emulator"),
}
"""The simulated arm behind each model, and its emulator."""


@contextmanager
def emulate(model: str, rig_path: Path, like: Path | None, bring_up: bool, askew: bool) -> Iterator[Endpoint]:
    """Run an emulator in this process, with an empty table."""
    arm, emulator_name = MODELS[model]
    rig = _simulated_rig(arm, like)
    with ExitStack() as stack:
        stack.enter_context(_claim(rig_path))
        stage = Stage(rig, askew)
        stack.callback(stage.close)
        emulator = pkgutil.resolve_name(emulator_name)(stage, model, rig_path)
        stack.callback(emulator.close)
        stage.start(emulator)
        endpoint = stack.enter_context(Endpoint(stage))
        threading.Thread(target=endpoint.serve_forever, args=(0.1,), name="endpoint", daemon=True).start()
        stack.callback(endpoint.shutdown)
        _write_rig(rig_path, endpoint, bring_up)
        yield endpoint


def _simulated_rig(arm: str, like: Path | None) -> Rig:
    if like is None:
        with tempfile.NamedTemporaryFile("w", suffix=".toml") as file:
            print(tomli_w.dumps({"driver": "sim", "sim": {"arm": arm}}), file=file, flush=True)
            return load_rig(file.name).model_copy(update={"path": None})
    rig = load_rig(like)
    if rig.driver != "sim" or rig.driver_options(SimSettings).arm != arm:
        raise RigError(f'Give --like a rig file with driver = "sim" and sim.arm = "{arm}"; {like} is not one.')
    return rig


@contextmanager
def _claim(rig_path: Path) -> Iterator[None]:
    """Be the only emulator of this rig file, which must hold nothing that a person wrote."""
    prepare_output(rig_path, ".toml")
    if rig_path.exists():
        with rig_path.open("rb") as file:
            heading, _, body = file.read(MAX_RIG_BYTES).partition(b"\n")
        if heading != _heading(body):
            raise RigError(f"{rig_path} is not as an emulator left it; move it away, or choose another --out.")
    elif bringup_path(rig_path).exists() and not _lock_path(rig_path).exists():
        raise RigError(f"{bringup_path(rig_path)} is not an emulator's; move it away, or choose another --out.")
    try:
        with FileLock(_lock_path(rig_path), timeout=0):
            yield
    except Timeout:
        raise RigError(f"Another emulator is using {rig_path}; choose another --out.") from None


def _lock_path(rig_path: Path) -> Path:
    return rig_path.with_name(f".{rig_path.name}.emulator")


def _heading(body: bytes) -> bytes:
    return (
        f"# Written anew by each `robotctl emulate`, unless edited ({hashlib.sha256(body).hexdigest()[:8]}).".encode()
    )


def _write_rig(rig_path: Path, endpoint: Endpoint, bring_up: bool) -> None:
    stage = endpoint.stage
    rig, driver = stage.rig, stage.emulator.driver
    camera = {
        "source": endpoint.camera_url,
        "width_px": stage.world.camera.width,
        "height_px": stage.world.camera.height,
        "latency_s": endpoint.webcam.latency_s,
    }
    tables = {"tool": {"push_height_m": rig.tool.push_height_m}, "limits": rig.limits.model_dump()}
    options = {**stage.emulator.options(), "camera": camera}
    body = tomli_w.dumps({"driver": driver, **tables, driver: options}).encode()
    publish(rig_path, _heading(body) + b"\n" + body)
    if bring_up:
        found = rig.model_copy(update={"driver": driver, "options": options, "mount": stage.mount})
        Bringup.of(found).save(rig_path)
    else:
        bringup_path(rig_path).unlink(missing_ok=True)

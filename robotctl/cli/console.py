"""The browser console."""

import sys
import threading
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

import robotctl
from robotctl.cli.options import Device, Json, Objects, Predictor, RobotOption, Seed, report


def add_commands(app: typer.Typer) -> None:
    app.command()(teleop)


def teleop(
    robot: RobotOption = "sim",
    port: Annotated[int, Option(help="The page's port. Default: a free one.", show_default=False)] = 0,
    out: Annotated[Path, Option(help="The folder for goals, past pushes and episodes.")] = Path("runs/console"),
    browser: Annotated[bool, Option(help="Open the page, if this computer has a screen.")] = True,
    host: Annotated[str, Option(help="The name or address to serve on. Any but loopback needs TLS.")] = "127.0.0.1",
    certificate: Annotated[Path | None, Option(help="For TLS: a certificate, as PEM.")] = None,
    key: Annotated[Path | None, Option(help="For TLS: its private key, as PEM.")] = None,
    model: Predictor = None,
    objects: Objects = None,
    seed: Seed = 0,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Choose goals on the live camera image, in a browser. Runs until Ctrl-C."""
    from robotctl.teleop.guard import Address, shown_in_browser

    address = Address(host, port, certificate, key)
    address.tls()
    print("Starting the console...", file=sys.stderr)

    import torch

    from robotctl.plugins import load_plugin
    from robotctl.teleop.server import open_console

    # The planner shares this process with the stream and with Stop, and must leave them their turns.
    torch.set_num_threads(1)
    sys.setswitchinterval(0.001)
    rig = robotctl.load_rig(robot).with_objects(objects)
    if robot.strip().lower() == "sim":
        rig = load_plugin("editors", rig.driver).for_viewing(rig)
    calibration, predictor = robotctl.calibration_for(rig), robotctl.load_model(model, device)
    same = [f"--{name}={value}" for name, value in {"objects": objects, "model": model}.items() if value]
    with (
        robotctl.connect(rig, seed=seed, clock=robotctl.WallClock()) as opened,
        open_console(
            opened, out, address=address, calibration=calibration, model=predictor, seed=seed, push_options=same
        ) as url,
    ):
        report(
            as_json, {"url": url}, f"The console is at {url}\nWhoever has that URL can move the arm. Ctrl-C ends it."
        )
        sys.stdout.flush()
        with shown_in_browser(url, out) if browser and sys.stdout.isatty() else nullcontext():
            threading.Event().wait()

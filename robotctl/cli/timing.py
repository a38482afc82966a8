"""The `bench` command."""

from dataclasses import asdict
from typing import Annotated

from typer import Option, Typer

from robotctl.cli.options import Device, Json, Seed, report


def add_commands(app: Typer) -> None:
    app.command()(bench)


def bench(
    robot: Annotated[str, Option("--robot", metavar="ROBOT", help="'sim', or a simulated rig's file.")] = "sim",
    device: Device = "auto",
    seconds: Annotated[float, Option(help="Roughly how long to spend on each stage.")] = 2.0,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Time each stage on this machine, from physics to a whole replan."""
    from robotctl.bench.run import time_stages

    found = time_stages(robot, device=device, seconds=seconds, seed=seed, show_progress=True)
    width_px, height_px = found.image_size_px
    lines = [
        f"Device: {found.device}. Threads: {found.threads}. Frames: {width_px}×{height_px}.",
        f"{'stage':10} {'for each':8} {'median ms':>10} {'95% ms':>10} {'a second':>12} {'timed':>11}",
    ]
    lines += [
        f"{stage:10} {it.unit:8} {it.median_ms:10.3g} {it.p95_ms:10.3g} {it.per_s:12,.1f} {it.count:11,}"
        for stage, it in found.stages.items()
    ]
    report(as_json, asdict(found), "\n".join(lines))

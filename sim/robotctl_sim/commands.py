"""`robotctl emulate`: rehearsing with an arm that is not there."""

import shlex
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from robotctl.cli.options import Json, report

if TYPE_CHECKING:
    from robotctl_sim.emulators.control import Control
    from robotctl_sim.emulators.stage import Stage

DEFAULT_RIG = Path("emulated.toml")
EmulatedRig = Annotated[str, Option("--robot", metavar="ROBOT", help="The rig file that the emulator wrote.")]
ARMS = {"xarm6": "a UFactory xArm6", "lite6": "a UFactory Lite 6, in the shape of an xArm6", "so101": "an SO-101"}


def add_commands(app: typer.Typer) -> None:
    group = typer.Typer(help="Rehearse with an emulated arm and camera.", no_args_is_help=True, rich_markup_mode=None)
    for model, description in ARMS.items():
        group.command(model, help=f"Emulate {description}.")(run)
    group.command()(scene)
    group.command()(fault)
    app.add_typer(group, name="emulate")


def run(
    context: typer.Context,
    out: Annotated[Path, Option(help="The rig file to write.")] = DEFAULT_RIG,
    like: Annotated[
        Path | None, Option(help="A simulator's rig file, for the table, objects, camera and speeds.")
    ] = None,
    bring_up: Annotated[bool, Option(help="Write a true bring-up record. Without, rehearse `doctor`.")] = True,
    askew: Annotated[bool, Option("--askew", help="Lower and tilt the table, against the arm's base.")] = False,
    until_eof: Annotated[bool, Option("--until-eof", help="End when standard input does.")] = False,
    as_json: Json = False,
) -> None:
    from robotctl_sim.emulators.session import emulate

    model, out = str(context.info_name), out.expanduser()
    with emulate(model, out.resolve(), like, bring_up, askew) as endpoint:
        lines = [
            f"Emulating {ARMS[model]}, until Ctrl-C. Give other commands --robot {shlex.quote(str(out))}",
            f"A browser shows its camera at {endpoint.camera_url}",
            "The table is empty, for `robotctl calibrate`; `robotctl emulate scene` puts objects on it.",
            *([] if bring_up else _measurements(endpoint.stage)),
        ]
        report(as_json, {"rig": out.resolve(), "port": endpoint.server_port}, "\n".join(lines))
        sys.stdout.flush()
        if until_eof:
            sys.stdin.read()
        else:
            signal.pause()


def scene(
    kind: Annotated[str, Argument(metavar="[empty|play|test]", help="play has the objects to train on.")] = "test",
    robot: EmulatedRig = str(DEFAULT_RIG),
    seed: Annotated[int, Option(help="The simulator has the same scene for it.")] = 0,
    as_json: Json = False,
) -> None:
    """Lay out an emulator's table, and put its arm at home."""
    control = _control(robot)
    control.lay_out(seed, kind)
    count = len(control.objects_table())
    report(as_json, {"objects": count}, f"The table holds {count} objects.")


def fault(
    name: Annotated[str | None, Argument(help="The fault, or none to end them. Leave it out for a list.")] = None,
    value: Annotated[float | None, Argument(help="For the faults that take one.")] = None,
    robot: EmulatedRig = str(DEFAULT_RIG),
    as_json: Json = False,
) -> None:
    """Make an emulator's arm or camera fail."""
    control = _control(robot)
    faults = control.faults()
    if name is not None:
        control.inject(name, value)
        faults = {key: text for key, text in faults.items() if key == name.strip().lower()}
    report(as_json, {"faults": faults}, "\n".join(f"{key:<16}{text}" for key, text in faults.items()))


def _measurements(stage: Stage) -> list[str]:
    """What a person would learn beside a real arm, with a ruler."""
    tool, area, origin_m = stage.rig.tool, stage.rig.workspace, stage.mount.origin_base_m
    (x0, y0), (x1, y1) = (1000 * (corner + origin_m[:2]) for corner in area.bounds(-0.01))
    z = 1000 * origin_m[2]
    return [
        "For its bring-up:",
        f"  The tool is {1000 * tool.length_m:g} mm long and {2000 * tool.radius_m:g} mm thick.",
        f"  The rim slopes by {area.rim_slope_deg:g}°, and the tool may go {1000 * area.rim_reach_m:g} mm up it.",
        f"  The corners are at x {x0:.0f} and {x1:.0f}, y {y0:.0f} and {y1:.0f}, near z {z:z.0f}.",
        f"  The top of the tallest object is at z {z + 1000 * tool.travel_height_m - 20:z.0f}.",
    ]


def _control(robot: str) -> Control:
    from robotctl.errors import RigError
    from robotctl.robot.rig import load_rig
    from robotctl_sim.emulators.control import find_emulator

    if (control := find_emulator(load_rig(robot))) is None:
        raise RigError(f"{robot} is not an emulator's rig; give the file that `robotctl emulate` wrote.")
    return control

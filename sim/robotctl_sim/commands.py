"""`robotctl emulate`: rehearsing with an arm that is not there."""

import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from robotctl.cli.options import Json, report

if TYPE_CHECKING:
    from robotctl_sim.emulators.control import Control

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
        report(
            as_json,
            {"rig": out.resolve(), "port": endpoint.server_port},
            f"Emulating {ARMS[model]}, until Ctrl-C. Give other commands --robot {out}\n"
            "The table is empty, for `robotctl calibrate`; `robotctl emulate scene` puts objects on it.",
        )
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


def _control(robot: str) -> "Control":
    from robotctl.errors import RigError
    from robotctl.robot.rig import load_rig
    from robotctl_sim.emulators.control import find_emulator

    if (control := find_emulator(load_rig(robot))) is None:
        raise RigError(f"{robot} is not an emulator's rig; give the file that `robotctl emulate` wrote.")
    return control

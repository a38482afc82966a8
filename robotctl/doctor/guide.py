"""The guided bring-up: a person jogs the arm to the table's corners, and the record is made from where it went."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from pydantic import ValidationError

from robotctl.arrays import Array
from robotctl.doctor.jogging import Jogger, key_help
from robotctl.doctor.survey import DECIMALS, check_flat, fit_table, inner_rectangle
from robotctl.doctor.terminal import Terminal
from robotctl.errors import RigError, RobotctlError, explain
from robotctl.perception.calibrate import calibration_path
from robotctl.plugins import load_plugin
from robotctl.robot.bringup import Bringup, bringup_path
from robotctl.robot.clock import WallClock
from robotctl.robot.rig import Mount, Rig, RigSource, load_rig
from robotctl.robot.robot import Robot, capabilities_of

PLACES = ("a corner", "the next corner", "the third corner", "the last corner", "the middle")
CORNERS = 4
HEADROOM_M = 0.02
"""Between the tallest object and the travelling tip."""
MARGIN_MM = 20
"""By default, how far beyond the objects' area the tool may go, to get behind them."""


def bring_up(robot: RigSource) -> Rig:
    """Guide a person at the terminal through a real arm's bring-up, save its record, and return the rig as it now is.

    The arm moves only by their keys. Unless they finish, an earlier record stays as it was.
    """
    rig = load_rig(robot)
    if capabilities_of(rig).simulated:
        raise RigError("A simulated robot needs no bring-up; give the rig file of a real arm, or of an emulator.")
    if rig.path is None:
        raise RigError("Bring-up is done beside the arm; stop its server, and run `robotctl doctor` on its rig file.")
    terminal = Terminal()
    _confirm_stop(terminal)
    found = rig if _is_as_recorded(terminal, rig) else _measure(terminal, rig)
    if found.mount != rig.mount and (calibration := calibration_path(rig)) and calibration.exists():
        retired = calibration.replace(calibration.with_suffix(".old.json"))
        terminal.say(f"The calibration belongs to the earlier table frame, and is now {retired}")
    Bringup.of(found).save(rig.path)
    terminal.say(f"Saved {bringup_path(rig.path)}\n")
    return load_rig(rig.path)


def _confirm_stop(terminal: Terminal) -> None:
    terminal.say(
        "1. Physical stop\nSoftware can fail. Put an emergency stop, or a switch for the motors' power, where you can "
        "reach it without leaning over the table, and try it once. An arm without brakes falls when its power is cut."
    )
    if not terminal.confirm("Is such a stop within your reach now?"):
        raise RobotctlError("The arm stays still without a physical stop; set one up, and run `robotctl doctor` again.")


def _is_as_recorded(terminal: Terminal, rig: Rig) -> bool:
    """A new address or port ends a record, but only a person knows whether anything has moved."""
    assert rig.path is not None
    try:
        record = Bringup.load(rig.path)
    except RigError:
        return False
    changes = "; ".join(record.contradictions(rig))
    if not changes or any(record.model_copy(update={"arm": Bringup.of(rig).arm}).contradictions(rig)):
        return False
    terminal.say(f"Since the bring-up of {record.made_at:%Y-%m-%d}, {changes}.")
    return terminal.confirm("Is this the same arm, with the same tool and joint calibration, and has nothing moved?")


def _measure(terminal: Terminal, rig: Rig) -> Rig:
    lifts = capabilities_of(rig).lift
    found = (_survey_table if lifts else _survey_corners)(terminal, _ask_tool(terminal, rig))
    terminal.say(f"\n{describe(found, lifts)}")
    while (answer := terminal.ask("Save this, and let the arm run by itself within it? [y/n]")) not in ("y", "yes"):
        if answer in ("n", "no"):
            raise RobotctlError("Nothing was saved; run `robotctl doctor` to start again.")
    return found


def _survey_table(terminal: Terminal, rig: Rig) -> Rig:
    terminal.say(
        "If the arm's base stands directly on the surface that objects slide on, touching it gives the length."
    )
    length_by_touch = terminal.confirm("Correct the length in that way?")
    terminal.say("\n3. Rim\nA sloped rim around the workspace keeps objects in. Without one, you will put them back.")
    slope_deg = terminal.number("The rim's slope in degrees, or 0 for none?", rig.workspace.rim_slope_deg, 0, 40)
    rim = _ask_reach(terminal, rig, slope_deg)
    area = "the flat area, at the foot of the rim" if slope_deg else "the area that the tool may go in"
    terminal.say(
        f"\n4. Table and workspace\nClear the table. You will touch it at the corners of {area}, and in the middle. "
        "The camera must see them all. Raise the tip first, if it is on the table. At each place, lay a sheet of paper "
        "under it, and lower it in small steps until the paper drags. Enter marks the place, and lifts the tip by 2 cm."
    )
    with _jogging(terminal, rig) as jogger:
        touches = [_touch(terminal, jogger, place, len(PLACES)) for place in range(len(PLACES))]
        found = _until_fit(terminal, jogger, touches, lambda points: _on_table(rig, points, rim, None))
        height_m = _ask_height(terminal, jogger, found)
    if not _follows_mount(rig, found, jogger.tip_table):
        terminal.say("This driver keeps a table frame of its own, so the touches are checked against that.")
        found = _on_table(rig, np.array(touches), rim, rig.mount)
    found = _changed(found, tool={"travel_height_m": height_m})
    return _with_touched_length(found) if length_by_touch else found


def _survey_corners(terminal: Terminal, rig: Rig) -> Rig:
    """A tool that cannot lift is always at pushing height, so only the workspace is left to find."""
    terminal.say(
        "\n3. Workspace\nClear the table. You will slide the tool to the corners of the area that it may go in. "
        "The camera must see them all. Enter marks the place."
    )
    rim = _ask_reach(terminal, rig, 0.0)
    with _jogging(terminal, rig) as jogger:
        corners = [_touch(terminal, jogger, place, CORNERS) for place in range(CORNERS)]
        return _until_fit(
            terminal, jogger, corners, lambda points: _changed(rig, workspace=_workspace(rig.mount, points, rim))
        )


def describe(rig: Rig, lifts: bool) -> str:
    """What bring-up establishes, in a line."""
    low, high = rig.workspace.bounds()
    workspace = "workspace {:.0f}×{:.0f} mm".format(*(1000 * (high - low)))
    if not lifts:
        return f"Tool {2000 * rig.tool.radius_m:.0f} mm thick, {workspace}."
    return (
        f"Tool {1000 * rig.tool.length_m:.0f} mm, table {1000 * rig.mount.origin_base_m[2]:+z.1f} mm from the base and "
        f"tilted {math.degrees(math.atan(math.hypot(*rig.mount.slope))):.1f}°, {workspace}, "
        f"travel height {1000 * rig.tool.travel_height_m:.0f} mm."
    )


def _ask_tool(terminal: Terminal, rig: Rig) -> Rig:
    terminal.say(
        "\n2. Tool\nA rod's length is from the arm's flange to the tip. Enter takes the value in brackets, which is "
        "right for an arm that pushes with its own gripper."
    )
    length_mm = terminal.number("Length in mm, by a ruler?", 1000 * rig.tool.length_m, 50, 400)
    width_mm = terminal.number("Thickness at the tip in mm?", 2000 * rig.tool.radius_m, 4, 60)
    # Rounded, so that a value which the rig file states comes back as the same number.
    return _changed(rig, tool={"length_m": round(length_mm / 1000, 9), "radius_m": round(width_mm / 2000, 9)})


def _ask_reach(terminal: Terminal, rig: Rig, slope_deg: float) -> dict[str, float]:
    """The workspace's keys for a rim of this slope."""
    question = "ride up the rim" if slope_deg else "go beyond the objects' area"
    reach_mm = 1000 * rig.workspace.rim_reach_m or MARGIN_MM
    reach_mm = terminal.number(f"How many mm may the tool {question}, to get behind an object?", reach_mm, 0, 60)
    return {"rim_slope_deg": slope_deg, "rim_reach_m": reach_mm / 1000}


@contextmanager
def _jogging(terminal: Terminal, rig: Rig) -> Iterator[Jogger]:
    terminal.say(key_help(capabilities_of(rig).lift))
    if not terminal.confirm("The arm will move a little with each key. Is everyone clear of it?"):
        raise RobotctlError("Bring-up was not started; run `robotctl doctor` again when the arm may move.")
    with _connect_to_jog(rig) as robot:
        yield Jogger(robot, terminal)


def _touch(terminal: Terminal, jogger: Jogger, place: int, count: int) -> Array:
    terminal.say(f"Touch {place + 1} of {count}: the table at {PLACES[place]}.")
    return jogger.touch()


def _until_fit(terminal: Terminal, jogger: Jogger, touches: list[Array], fit: Callable[[Array], Rig]) -> Rig:
    """Have touches done again, in place, until they fit."""
    while True:
        try:
            return fit(np.array(touches))
        except RigError as error:
            terminal.say(str(error))
        place = round(terminal.number("Which touch will you do again? (Ctrl-C quits.)", 1, 1, len(touches))) - 1
        touches[place] = _touch(terminal, jogger, place, len(touches))


def _on_table(rig: Rig, touches_base: Array, rim: dict[str, float], mount: Mount | None) -> Rig:
    """The rig with the workspace that the touches span, on the table that they lie on, or else on a given one."""
    tolerance_m = rig.tool.push_height_m / 2
    mount = mount or fit_table(touches_base, tolerance_m)
    check_flat(np.array([mount.to_table(touch)[2] for touch in touches_base]), tolerance_m)
    # The travel height comes next, and until then must not stand in the way.
    return _changed(
        rig, mount=dict(mount), workspace=_workspace(mount, touches_base, rim), tool={"travel_height_m": 0.4}
    )


def _workspace(mount: Mount, touches_base: Array, rim: dict[str, float]) -> dict[str, Any]:
    corners_table = np.array([mount.to_table(touch)[:2] for touch in touches_base[:CORNERS]])
    low, high = inner_rectangle(corners_table, 0 if rim["rim_slope_deg"] else rim["rim_reach_m"])
    x_m, y_m = np.array([low, high]).T.round(DECIMALS).tolist()
    return {"x_m": x_m, "y_m": y_m, **rim}


def _ask_height(terminal: Terminal, jogger: Jogger, found: Rig) -> float:
    terminal.say(
        "\n5. Travel height\nStand the tallest object beside the tool, on the end that makes it tallest. Raise the tip "
        f"until it is level with the top, and press Enter. The tool will travel {1000 * HEADROOM_M:.0f} mm above that."
    )
    least_m = float(found.push_height(found.workspace.reach[0])) + HEADROOM_M
    while True:
        top_m = float(found.mount.to_table(jogger.steer())[2])
        height_m = math.ceil(1000 * max(top_m + HEADROOM_M, least_m + 0.001, 0.03)) / 1000
        if height_m > 0.4:
            terminal.say("That is too high: the tool travels at 400 mm at most.")
        elif terminal.confirm(f"Is every object lower than {1000 * top_m:.0f} mm, however it lies?"):
            return height_m


def _with_touched_length(rig: Rig) -> Rig:
    """The table really passes through the base's origin, so what seems to be its height there is the tool's error."""
    x_m, y_m, z_m = rig.mount.origin_base_m
    error_m = z_m - float(np.dot(rig.mount.slope, (x_m, y_m)))
    return _changed(
        rig,
        tool={"length_m": round(rig.tool.length_m + error_m, DECIMALS)},
        mount={"origin_base_m": (x_m, y_m, round(z_m - error_m, DECIMALS))},
    )


def _follows_mount(before: Rig, after: Rig, tip_before: Array) -> bool:
    """Whether the driver reports the tip in the new table frame, once it is given that."""
    with _connect_to_jog(after) as robot:
        tip_after = robot.watch().arm.tip_table
    expected = after.mount.to_table(before.mount.to_base(tip_before))
    return math.dist(tip_after, expected) <= math.dist(tip_after, tip_before)


def _connect_to_jog(rig: Rig) -> Robot:
    """Whatever an earlier record says, it bounds nothing now, and the arm takes only jogs."""
    return Robot(load_plugin("robots", rig.driver)(rig, WallClock()), "This arm is being brought up.")


def _changed(rig: Rig, **tables: dict[str, Any]) -> Rig:
    document = rig.model_dump()
    try:
        return Rig.model_validate(document | {k: document[k] | v for k, v in tables.items()} | {"path": rig.path})
    except ValidationError as error:
        raise RigError(f"Those measurements make no usable rig ({explain(error)}); check them.") from None

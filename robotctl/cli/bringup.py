"""Bringing a real arm up, and checking a rig."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

import robotctl
from robotctl.cli.options import Json, RobotOption, report


def add_commands(app: typer.Typer) -> None:
    app.command()(doctor)


def doctor(
    robot: RobotOption = "sim",
    bring_up: Annotated[bool, Option("--bring-up", help="Do the bring-up again, even if its record holds.")] = False,
    yes: Annotated[bool, Option("--yes", help="The table is empty and all is clear: move without asking.")] = False,
    picture: Annotated[Path | None, Option(help="Save the camera's view as this PNG file.")] = None,
    as_json: Json = False,
) -> None:
    """Check a rig, and guide a real arm's bring-up. Asks before it moves the arm. Exits with 1 if a check fails."""
    from robotctl.doctor.terminal import Terminal

    terminal = Terminal() if Terminal.is_present() else None

    def confirm(question: str) -> bool:
        return yes or (terminal is not None and terminal.confirm(question))

    if not bring_up:
        found = robotctl.examine(robot, confirm=confirm, picture=picture)
        may_begin = found.checks["bring-up"].status == "failed" and found.checks["latency"].status != "skipped"
        if terminal and may_begin and not robotctl.load_rig(robot).address:
            terminal.say(f"{found}\n")
            bring_up = terminal.confirm("Do the bring-up now?")
    if bring_up:
        robotctl.bring_up(robot)
        # What `--yes` vouched for was the table before the tallest object was put on it.
        found = robotctl.examine(robot, confirm=Terminal().confirm, picture=picture)
    checks = [asdict(check) for check in found.checks.values()]
    report(as_json, {"ok": found.ok, "moved": found.moved, "checks": checks}, str(found))
    raise typer.Exit(0 if found.ok else 1)

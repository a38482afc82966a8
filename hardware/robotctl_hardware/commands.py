"""Commands that serve a robot, and stop or reset one from outside."""

from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

import robotctl
from robotctl.cli.options import Json, Objects, report

if TYPE_CHECKING:
    from robotctl_hardware.wire.client import RemoteRobot

DEFAULT_ADDRESS = "tcp://127.0.0.1:7447"
Served = Annotated[str, Option("--robot", metavar="tcp://HOST:PORT", help="The server.")]
Key = Annotated[str, Argument(help="What `robotctl keys` prints on the other computer.")]


def add_commands(app: typer.Typer) -> None:
    for command in (serve, status, stop, reset):
        app.command()(command)
    keys = typer.Typer(rich_markup_mode=None, subcommand_metavar="[COMMAND]")
    keys.callback(invoke_without_command=True)(show_keys)
    for key_command in (allow, trust, remove):
        keys.command()(key_command)
    app.add_typer(keys, name="keys")


def serve(
    robot: Annotated[str, Option("--robot", metavar="ROBOT", help="'sim', or a rig file.")] = "sim",
    bind: Annotated[
        str, Option(metavar="tcp://HOST:PORT", help="Any address but loopback needs keys. Port 0 takes a free one.")
    ] = DEFAULT_ADDRESS,
    curve: Annotated[bool, Option("--curve", help="Ask for keys on loopback too.")] = False,
    real_time: Annotated[bool, Option("--real-time", help="Run a simulator on the wall clock.")] = False,
    objects: Objects = None,
    as_json: Json = False,
) -> None:
    """Serve a robot over ZeroMQ, until Ctrl-C. Starting moves nothing, and ending stops the arm.

    A simulator lays out the scene of each client's --seed.
    """
    import gc
    import logging
    import sys

    from robotctl_hardware.wire.keys import Keys
    from robotctl_hardware.wire.server import open_server

    rig = robot if "://" in robot else robotctl.load_rig(robot).with_objects(objects)
    server = open_server(rig, bind, curve=curve, clock=robotctl.WallClock() if real_time else None)
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    key = Keys().make().hex() if server.curve else None
    lines = [f"Serving {robot} at {server.address}", key and f"Its key: {key}", server.unready]
    report(as_json, {"address": server.address, "key": key, "unready": server.unready}, "\n".join(filter(None, lines)))
    sys.stdout.flush()
    gc.freeze()  # A collection that walked every module would hold up the setpoints.
    server.run()


def status(robot: Served = DEFAULT_ADDRESS, as_json: Json = False) -> None:
    """Say whether a served arm is moving, is controlled by a client, or has a fault."""
    with _served(robot) as opened:
        now = opened.status
    doing = "resting its motors" if now.resting else "moving" if now.outcome == "moving" else "still"
    controlled = now.lease != "free"
    lines = [f"The {opened.rig.driver} arm is {doing}. {'A' if controlled else 'No'} client has taken control."]
    lines += filter(None, [now.fault and f"Fault: {now.fault}", opened.unready])
    result = {"driver": opened.rig.driver, "controlled": controlled, "unready": opened.unready}
    report(as_json, result | now.model_dump(include={"outcome", "fault", "resting"}), "\n".join(lines))


def stop(robot: Served = DEFAULT_ADDRESS, as_json: Json = False) -> None:
    """Stop a served arm, whoever controls it, until `reset`. This is no substitute for a physical stop."""
    with _served(robot) as opened:
        opened.stop(latch=True)
    report(as_json, {"stopped": True}, f"Stopped. When all is clear, run `robotctl reset --robot {robot}`.")


def reset(
    robot: Annotated[str, Option("--robot", metavar="ROBOT", help="The server, or a rig file.")] = DEFAULT_ADDRESS,
    as_json: Json = False,
) -> None:
    """Clear a latched fault or stop, once you have seen to its cause. The arm stays still."""
    with robotctl.connect(robot, scene=None) as opened:
        cleared = opened.fault
        opened.reset()
    report(as_json, {"cleared": cleared}, f"Cleared: {cleared}" if cleared else "The arm has no fault now.")


def show_keys(context: typer.Context, as_json: Json = False) -> None:
    """Make this computer's key if it has none, and list whom it admits and trusts."""
    from robotctl_hardware.wire.keys import Keys

    if context.invoked_subcommand is not None:
        return
    keys = Keys()
    public = keys.make().hex()
    clients, servers = ({name: key.hex() for name, key in known.items()} for known in (keys.clients(), keys.servers()))
    lines = [f"This computer's public key: {public}"]
    lines += [f"Allowed client {name}: {key}" for name, key in clients.items()]
    lines += [f"Trusted server {name}: {key}" for name, key in servers.items()]
    if not (clients or servers):
        lines += [
            f"To drive an arm from here, run beside it: robotctl keys allow {public} NAME",
            "To serve one from here, run `robotctl keys` on the client.",
        ]
    result = {"public_key": public, "clients": clients, "servers": servers, "folder": keys.folder}
    report(as_json, result, "\n".join(lines))


def allow(key: Key, name: Annotated[str, Argument(help="Yours to choose.")], as_json: Json = False) -> None:
    """Admit a client to this computer's servers."""
    from robotctl_hardware.wire.keys import Keys, parse_key

    keys = Keys()
    keys.allow(parse_key(key), name)
    public = keys.make().hex()
    hint = f"On {name}, with this computer's name or address: robotctl keys trust tcp://HOST:7447 {public}"
    report(as_json, {"allowed": name, "public_key": public}, f"Allowed {name}.\n{hint}")


def trust(address: Annotated[str, Argument(metavar="tcp://HOST:PORT")], key: Key, as_json: Json = False) -> None:
    """Note the key of a server on another computer."""
    from robotctl_hardware.wire.keys import Keys, parse_key

    keys = Keys()
    keys.trust(address, parse_key(key))
    result = {"trusted": address, "public_key": keys.make().hex()}
    report(as_json, result, f"Trusted. Try `robotctl status --robot {address}`.")


def remove(
    name: Annotated[str, Argument(help="A client's name or a server's address.")], as_json: Json = False
) -> None:
    """Forget a key. A client that is connected stays so until the server is restarted."""
    from robotctl_hardware.wire.keys import Keys

    Keys().remove(name)
    report(as_json, {"removed": name}, f"Removed {name}.")


def _served(address: str) -> RemoteRobot:
    from robotctl_hardware.wire.client import RemoteRobot

    if "://" not in address:
        raise robotctl.RobotctlError(
            "Give a server's tcp://HOST:PORT. An arm that is not served stops with Ctrl-C in the program that has it."
        )
    return RemoteRobot(address)

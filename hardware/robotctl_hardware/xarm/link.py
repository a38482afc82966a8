"""The vendor's SDK, with its return codes turned into faults and its side effects on the process undone."""

import io
import logging
import socket
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

from filelock import BaseFileLock, FileLock, Timeout
from platformdirs import user_cache_path

from robotctl.errors import ArmFault, RigError
from robotctl_hardware.xarm.settings import XArmSettings

OLDEST_FIRMWARE = (1, 10, 0)
"""Older ones report the joint angles that were planned, and not those that were reached."""
HAS_ERROR, HAS_WARNING, NOT_READY = 1, 2, 9
LOST = (-1, 3, 8)
"""Not connected, timed out, and could not send."""
VERSION_REQUEST = struct.pack(">HHHB", 1, 2, 1, 1)
REMEDIES = {
    **dict.fromkeys((1, 2, 3), "Release the emergency stop"),
    **dict.fromkeys((21, 22, 23), "Bring the arm nearer the middle of its reach, and shrink the workspace"),
    **dict.fromkeys((24, 60), "Lower the speeds in [limits]"),
    **dict.fromkeys((18, 50, 51, 52, 53), "Check the force sensor, or remove xarm.force_from"),
    31: "Free the arm; if it hit nothing, set its payload in UFactory Studio or lower xarm.collision_sensitivity",
    35: "Keep the workspace inside the safety boundary that is set in UFactory Studio",
}
_CONNECTING = threading.Lock()


def claim_arm(settings: XArmSettings) -> BaseFileLock:
    """Be this user's only robotctl on the arm. The controller itself obeys everyone who connects."""
    name = f"xarm-{settings.address}-{settings.port}.lock"
    lock = FileLock(user_cache_path("robotctl") / "locks" / name, thread_local=False)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise RigError(
            f"Another robotctl is using the xArm at {settings.address}; end it, or give its tcp:// address as --robot."
        ) from None
    return lock


class Link:
    """One connection. Once it is lost, every call raises at once."""

    def __init__(self, settings: XArmSettings) -> None:
        self._name = f"The xArm at {settings.address}" + f":{settings.port}" * (settings.port != 502)
        self.is_lost = False
        with _sdk(settings.port) as make_api:
            self._probe(settings)
            try:
                # Reports come through a thread that polls at 1 kHz, and say nothing that cannot be asked for.
                self._api = make_api(settings.address, is_radian=True, forbid_uds=True, enable_report=False)
            except Exception as error:  # The SDK raises nothing more specific.
                raise self._unreachable(error) from None
        self._api.set_timeout(settings.timeout_s)
        if (firmware := tuple(self._api.version_number)) < OLDEST_FIRMWARE:
            self.close()
            found, needed = (".".join(map(str, version)) for version in (firmware, OLDEST_FIRMWARE))
            raise ArmFault(f"{self._name} has firmware {found}; update it to {needed} or later in UFactory Studio.")
        self.joint_count: int = self._api.axis

    def call(self, method: str, *arguments: Any, **keywords: Any) -> Any:
        """Call a method of `XArmAPI`, and return its result without the code. Getters succeed during a fault."""
        if not self.is_lost:
            answer = getattr(self._api, method)(*arguments, **keywords)
            code, result = answer if isinstance(answer, tuple) else (answer, None)
            if code in (0, HAS_WARNING):
                return result
            if code in (HAS_ERROR, NOT_READY):
                raise self.fault()
            if code not in LOST:
                raise ArmFault(f"{self._name} refused {method} with code {code}; see UFactory Studio, then reset.")
            self.is_lost = True
        raise ArmFault(f"{self._name} has stopped answering; check its power and its cable, then reset.")

    def error_code(self) -> int:
        return self.call("get_err_warn_code")[0]

    def fault(self) -> ArmFault:
        """Why the controller takes no motion."""
        from xarm.core.config.x_code import ControllerError

        if not (code := self.error_code()):
            return ArmFault(f"{self._name} was stopped by a button or another program; end that program, then reset.")
        title, remedy = ControllerError(code).title["en"].rstrip("."), REMEDIES.get(code, "See UFactory Studio")
        return ArmFault(f"{self._name} reports error C{code}: {title}. {remedy}, then reset.")

    def close(self) -> None:
        self.is_lost = True
        self._api.disconnect()

    def _probe(self, settings: XArmSettings) -> None:
        """The SDK would try for minutes to get a version from something that accepts a connection and is silent."""
        try:
            with socket.create_connection((settings.address, settings.port), settings.timeout_s) as connection:
                connection.sendall(VERSION_REQUEST)
                with connection.makefile("rb") as replies:
                    reply = replies.read(9)
        except OSError as error:
            raise self._unreachable(error) from None
        if len(reply) < 9 or (reply[:4], reply[6]) != (VERSION_REQUEST[:4], VERSION_REQUEST[6]):
            raise self._unreachable("what answers there is not an xArm")

    def _unreachable(self, cause: object) -> ArmFault:
        return ArmFault(f"{self._name} cannot be reached ({cause}); check its power, its cable and xarm.address.")


@contextmanager
def _sdk(port: int) -> Iterator[Any]:
    """`XArmAPI`, for as long as it takes to connect. It prints, and its port and socket timeout are global."""
    with _CONNECTING, redirect_stdout(io.StringIO()):
        try:
            from xarm.core.config.x_config import XCONF
            from xarm.core.utils.log import logger, origin_logger
            from xarm.wrapper import XArmAPI
        except ImportError:
            raise RigError("The xArm's SDK is missing; run `pip install \".[xarm]\"` in robotctl's folder.") from None
        for chatter in (logger, origin_logger):
            chatter.setLevel(logging.CRITICAL + 1)
        logger.warn = logger.warning  # Called for every pose, and deprecated.
        before = XCONF.SocketConf.TCP_CONTROL_PORT, socket.getdefaulttimeout()
        XCONF.SocketConf.TCP_CONTROL_PORT = port
        try:
            yield XArmAPI
        finally:
            XCONF.SocketConf.TCP_CONTROL_PORT = before[0]
            socket.setdefaulttimeout(before[1])

"""A robot behind a server, which behaves like a local one."""

import atexit
import dataclasses
import math
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

import cv2
import numpy as np

from robotctl.errors import ArmFault, BusyError, CommandError, LinkError, RigError, RobotctlError, check_seed, explain
from robotctl.robot.clock import Clock
from robotctl.robot.driver import Capabilities, SceneKind
from robotctl.robot.envelope import check_finite
from robotctl.robot.messages import ArmState, Command, Jog, Move, Observation, Outcome, Sent
from robotctl.robot.rig import Rig
from robotctl.robot.robot import Robot
from robotctl_hardware.wire.link import RECKONING_S, Link, Reply
from robotctl_hardware.wire.protocol import Expired, Superseded

ORDER_ATTEMPTS = 3


class RemoteRobot(Robot):
    """The first command takes the lease, and closing gives it back. Others may watch and stop meanwhile.

    On real time the arm moves only while a thread of this process is in `wait` or `observe`, and for 0.2 s after.
    """

    def __init__(self, address: str, real_time: bool | None = None) -> None:
        self._link = Link(address)
        self._link.prepare_stop()
        self.rig, self.capabilities, self.unready = _introduction(self._link, self._link.hello)
        self.clock = _RemoteClock(self)
        self._server, self._real_time = self._link.hello.server, real_time
        self._stops, self._cancelled = 0, False
        atexit.register(self.close)

    @classmethod
    def connect(cls, rig: Rig, seed: int, scene: SceneKind | None, clock: Clock | None) -> Robot:
        """Of a `clock`, only whether it runs by itself reaches a served simulator."""
        robot = cls(rig.source, None if clock is None else clock.runs_alone)
        try:
            if robot.capabilities.simulated and scene is not None:
                with suppress(BusyError, ArmFault):
                    robot.new_scene(seed, scene)
        except BaseException:
            robot.close()
            raise
        return robot

    @staticmethod
    def rig_at(address: str) -> Rig:
        with closing(Link(address)) as link:
            return _introduction(link, link.hello)[0]

    @staticmethod
    def capabilities_at(address: str) -> Capabilities:
        with closing(Link(address)) as link:
            return _introduction(link, link.hello)[1]

    @staticmethod
    def fetch_calibration(address: str) -> bytes:
        with closing(Link(address)) as link:
            return bytes(link.call("get_calibration")[1] or b"")

    @staticmethod
    def store_calibration(address: str, text: bytes) -> None:
        with closing(Link(address)) as link:
            link.call("put_calibration", text)

    @property
    def stops(self) -> int:
        return self._stops

    @property
    def status(self) -> Reply:
        """How the server stands, or last stood if it cannot be reached."""
        if not self._link.is_down:
            with suppress(LinkError, CommandError):
                self._link.refresh()
        return self._link.latest

    @property
    def fault(self) -> str | None:
        return self.status.fault

    @property
    def resting(self) -> bool:
        return self.status.resting

    def send(self, command: Command, stops: int | None = None) -> Sent:
        reply = self._start("move" if isinstance(command, Move) else "travel", command, stops)
        with _reading(self._link):
            return Sent(command, False) if reply is None else Sent(type(command)(**reply["sent"]), reply["clamped"])

    def jog(self, dx_m: float, dy_m: float, dz_m: float, stops: int | None = None) -> Jog:
        reply = self._start("jog", Jog(dx_m, dy_m, dz_m), stops)
        with _reading(self._link):
            return Jog(0.0, 0.0, 0.0) if reply is None else Jog(**reply["sent"])

    def stop(self, latch: bool = False) -> None:
        """With `latch`, or if another client has the lease, the arm stays stopped until a reset."""
        self._stops += 1
        self._link.may_move = False
        with suppress(CommandError):  # As with a local robot, stopping a closed one does nothing.
            self._link.call("stop", latch=latch)

    def reset(self) -> None:
        self._order("reset")

    def wait(self, timeout_s: float = math.inf) -> Outcome:
        reply = self._attend("wait", timeout_s=None if timeout_s == math.inf else max(float(timeout_s), 0.0))[0]
        return Outcome.STOPPED if self._cancelled else reply.outcome

    def observe(self, settled: bool = True) -> Observation:
        return self._observation(*self._attend("observe", settled=bool(settled)))

    def watch(self) -> Observation:
        """Over a network the frame travels as JPEG, to leave room for the controlling client."""
        return self._observation(*self._link.call("watch", jpeg=not self._link.endpoint.is_loopback))

    def new_scene(self, seed: int, kind: SceneKind = "test") -> None:
        check_seed(seed)
        self._order("new_scene", seed=int(seed), kind=kind, real_time=self._real_time)
        self._cancelled = False

    def close(self) -> None:
        atexit.unregister(self.close)
        self._link.may_move = False
        with closing(self._link), suppress(RobotctlError):
            if not self._link.is_down:
                self._link.call("release")

    def _start(self, op: str, command: Command | Jog, stops: int | None) -> Reply | None:
        """None if a stop has cancelled the command."""
        stops = self._stops if stops is None else stops
        try:
            check_finite(command)  # JSON cannot carry what this refuses.
        except CommandError:
            if self._link.latest.lease == "yours":
                self._link.call("stop")
            raise
        keys = {key: bool(value) if key == "lower" else float(value) for key, value in vars(command).items()}
        reply = self._order(op, stops, **keys)
        self._cancelled = reply is None
        return reply

    def _order(self, op: str, stops: int | None = None, **keys: Any) -> Reply | None:
        link, attempts_left = self._link, ORDER_ATTEMPTS
        while True:
            link.refresh(RECKONING_S)
            self._check_server()
            # The id comes first: a stop that the next lines miss has a later one, and so voids this at the server.
            order_id, link.may_move = next(link.ids), True
            if stops not in (None, self._stops):
                link.may_move = False
                return None
            try:
                return link.call(op, beats=True, id=order_id, expires_s=link.expires_s, **keys)[0]
            except Superseded:
                if stops in (None, self._stops):
                    raise
            except Expired:
                # A server that has started anew cannot know whether the old one ran this.
                if not (attempts_left := attempts_left - 1) or link.latest.server != self._server:
                    raise

    def _attend(self, op: str, **keys: Any) -> tuple[Reply, Any]:
        link = self._link
        if link.latest.real_time:
            link.refresh()
        return link.call(op, beats=True, expires_s=link.heartbeat_s, **keys)

    def _check_server(self) -> None:
        if self._link.latest.server != self._server:
            hello = self._link.call("hello")[0]
            rig, _, self.unready = _introduction(self._link, hello)
            if rig != self.rig:
                raise RigError(f"The server at {self.rig.address} was restarted with another rig; connect again.")
            self._server = hello.server

    def _observation(self, reply: Reply, pixels: Any) -> Observation:
        with _reading(self._link):
            image, frame = reply["image"], np.frombuffer(pixels, np.uint8)
            if image["encoding"] == "jpeg":
                frame = cv2.imdecode(frame, cv2.IMREAD_COLOR_RGB)
            return Observation(
                frame.reshape(image["height_px"], image["width_px"], 3),
                ArmState(**{key: np.array(value, float) for key, value in reply["arm"].items()}),
                reply["contact"],
                Outcome.STOPPED if self._cancelled else reply.outcome,
                reply["frame_time_s"],
                reply["arm_time_s"],
            )


class _RemoteClock:
    """The robot's clock, as far as replies have told of it. It is never ahead."""

    def __init__(self, robot: RemoteRobot) -> None:
        self._robot, self._link = robot, robot._link

    @property
    def runs_alone(self) -> bool:
        return self._link.latest.real_time

    def now(self) -> float:
        return time.monotonic() + self._link.clock_offset_s if self.runs_alone else self._link.latest.clock_s

    def sleep(self, duration_s: float) -> None:
        if self.runs_alone:
            time.sleep(max(duration_s, 0.0))
        else:
            self._robot._order("sleep", duration_s=max(float(duration_s), 0.0))


def _introduction(link: Link, hello: Reply) -> tuple[Rig, Capabilities, str | None]:
    with _reading(link):
        rig = Rig.model_validate({**hello["rig"], "path": None, "address": str(link.endpoint)})
        known = {field.name: bool(hello["capabilities"][field.name]) for field in dataclasses.fields(Capabilities)}
        return rig, Capabilities(**known), hello["unready"]


@contextmanager
def _reading(link: Link) -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, cv2.error) as error:
        raise RobotctlError(
            f"The server at {link.endpoint} gave an answer that does not fit docs/protocol.md ({explain(error)})."
        ) from None

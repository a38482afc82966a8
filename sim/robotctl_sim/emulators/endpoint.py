"""An emulator's loopback HTTP server: the camera's MJPEG stream, and the hands and eyes of whoever sets the stage."""

import json
import math
from contextlib import closing, suppress
from dataclasses import asdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Literal, get_args

from pydantic import Field, ValidationError

from robotctl.errors import RobotctlError, check_choice, check_seed, explain
from robotctl.robot.driver import SceneKind
from robotctl.robot.rig import Settings
from robotctl_sim.emulators import webcam
from robotctl_sim.emulators.control import CAMERA_PATH, CONTROL_PATH
from robotctl_sim.emulators.stage import Stage
from robotctl_sim.tasks import SUITES

MAX_REQUEST_BYTES = 4096


class Request(Settings):
    do: Literal["lay_out", "start", "points_px", "judge", "inject", "faults", "log", "truth"]
    name: str = ""
    """The kind of scene, the suite or the fault."""
    seed: int = 0
    value: float | None = Field(None, ge=0)


class Endpoint(ThreadingHTTPServer):
    def __init__(self, stage: Stage) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.stage, self.webcam = stage, webcam.Webcam(stage)
        self.host = f"127.0.0.1:{self.server_port}"
        self.camera_url = f"http://{self.host}{CAMERA_PATH}"
        self.faults = {"none": "Ends the cause of every fault.", **stage.emulator.faults, **webcam.FAULTS}

    def answer(self, request: Request) -> Any:
        stage = self.stage
        check_seed(request.seed)
        match request.do:
            case "lay_out":
                kind: Any = check_choice("scene", request.name, get_args(SceneKind))
                stage.lay_out(request.seed, kind)
            case "start":
                return asdict(stage.start_task(check_choice("suite", request.name, SUITES), request.seed))
            case "points_px":
                return stage.points_px().tolist()
            case "judge":
                return asdict(stage.judge())
            case "inject":
                self._inject(check_choice("fault", request.name, self.faults), request.value)
            case "faults":
                return self.faults
            case "log":
                return stage.log(math.inf if request.value is None else request.value)
            case "truth":
                rig = stage.rig.model_copy(update={"mount": stage.mount})
                return {"rig": rig.model_dump(mode="json"), "objects_table": stage.objects_table().tolist()}

    def _inject(self, fault: str, value: float | None) -> None:
        if value is not None and value > 1000:
            raise RobotctlError(f"A fault's value of {value:g} is too large; give at most 1,000.")
        if fault == "none" or fault in webcam.FAULTS:
            self.webcam.inject(fault, value)
        if fault not in webcam.FAULTS:
            self.stage.catch_up()
            self.stage.emulator.inject(fault, value)
            self.stage.wake()


class _Handler(BaseHTTPRequestHandler):
    server: Endpoint
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        if self._is_for(CAMERA_PATH):
            self._stream()

    def do_POST(self) -> None:
        if not self._is_for(CONTROL_PATH):
            return
        try:
            if not 0 < (length := int(self.headers.get("Content-Length", 0))) <= MAX_REQUEST_BYTES:
                raise ValueError(f"send from 1 to {MAX_REQUEST_BYTES:,} bytes")
            self._reply(200, {"result": self.server.answer(Request.model_validate_json(self.rfile.read(length)))})
        except RobotctlError as error:
            self._reply(400, {"error": str(error)})
        except (ValidationError, ValueError) as error:
            self._reply(400, {"error": f"The emulator refused a request: {explain(error)}."})

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def _is_for(self, path: str) -> bool:
        """Pages in a browser send an Origin, or another Host, and get nothing."""
        if self.path == path and self.headers["Host"] == self.server.host and "Origin" not in self.headers:
            return True
        self._reply(404, {"error": "There is nothing here."})
        return False

    def _stream(self) -> None:
        if self.server.webcam.is_dead:
            return self._reply(503, {"error": "The camera is dead."})
        self.send_response(200)
        self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
        self.end_headers()
        with closing(self.server.webcam.stream()) as frames:
            for jpeg, exposed_s in frames:
                headers = f"Content-Type: image/jpeg\r\nContent-Length: {len(jpeg)}\r\nX-Timestamp: {exposed_s:.6f}"
                self.wfile.write(f"--frame\r\n{headers}\r\n\r\n".encode() + jpeg + b"\r\n")

    def _reply(self, status: int, body: dict[str, Any]) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

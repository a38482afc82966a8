"""Setting the stage of a running emulator, and running one in a process of its own. Needs no PyBullet."""

import http.client
import json
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from robotctl.arrays import Array
from robotctl.control.goals import Goal
from robotctl.errors import RobotctlError
from robotctl.evaluation.protocol import Verdict
from robotctl.robot.rig import Rig

CAMERA_PATH, CONTROL_PATH = "/robotctl-emulator/camera", "/robotctl-emulator/control"
TIMEOUT_S = 120.0


class Control:
    """The hands and the judge of an emulator. Laying out puts the arm at home, so do it between commands."""

    def __init__(self, port: int) -> None:
        self._port = port

    def lay_out(self, seed: int = 0, kind: str = "test") -> None:
        """Lay out the `empty`, `play` or `test` scene that the simulator has for this seed."""
        self._ask("lay_out", name=kind, seed=seed)

    def start(self, suite: str, seed: int) -> Goal:
        """Lay out the task that the simulator's benchmark has for these arguments."""
        goal = self._ask("start", name=suite, seed=seed)
        return Goal([(tuple(start), tuple(end)) for start, end in goal["moves"]], list(map(tuple, goal["keep"])))

    def points_px(self) -> Array:
        """Where the task's clicked points really are now, (P, 2)."""
        return np.array(self._ask("points_px"))

    def judge(self) -> Verdict:
        return Verdict(**self._ask("judge"))

    def faults(self) -> dict[str, str]:
        """The faults that this emulator knows, each with a line of help."""
        return self._ask("faults")

    def inject(self, fault: str, value: float | None = None) -> None:
        self._ask("inject", name=fault, value=value)

    def log(self, since_s: float = 0.0) -> Array:
        """Rows of `time.monotonic()`, the true tip's x, y and z in the table frame, and the force on the tool.

        There is one for each tick in which the world was awake, from the last one before `since_s`.
        """
        return np.array(self._ask("log", value=since_s))

    def tip_table(self) -> Array:
        """The true tip."""
        return np.array(self._ask("log")[-1][1:4])

    def objects_table(self) -> Array:
        """The objects' true centres, (N, 3)."""
        return np.reshape(self._ask("truth")["objects_table"], (-1, 3))

    def true_rig(self) -> Rig:
        """The simulated rig behind the emulator, with the true tool, workspace and mount."""
        return Rig.model_validate(self._ask("truth")["rig"])

    def _ask(self, do: str, **arguments: Any) -> Any:
        try:
            with closing(http.client.HTTPConnection("127.0.0.1", self._port, timeout=TIMEOUT_S)) as connection:
                connection.request("POST", CONTROL_PATH, json.dumps({"do": do, **arguments}))
                reply = json.load(connection.getresponse())
        except (OSError, http.client.HTTPException, ValueError) as error:
            raise RobotctlError(f"The emulator does not answer ({error}); start `robotctl emulate` again.") from None
        if "error" in reply:
            raise RobotctlError(reply["error"])
        return reply["result"]


def find_emulator(rig: Rig) -> Control | None:
    """The emulator whose camera a rig names, if it names one. Nothing is connected to."""
    camera = rig.options.get("camera")
    source = str(camera.get("source")) if isinstance(camera, dict) else ""
    match = re.fullmatch(rf"http://127\.0\.0\.1:(\d{{1,5}}){CAMERA_PATH}", source)
    return Control(int(match[1])) if match else None


class Emulation(Control):
    def __init__(self, port: int, rig_path: Path, pid: int) -> None:
        super().__init__(port)
        self.rig_path, self.pid = rig_path, pid


@contextmanager
def emulated(
    model: str, rig_path: Path, *, like: Path | None = None, bring_up: bool = True, askew: bool = False
) -> Iterator[Emulation]:
    """Run `robotctl emulate` with an empty table. It ends with the block, or with this process."""
    command = [sys.executable, "-m", "robotctl", "emulate", model, "--out", str(rig_path), "--json", "--until-eof"]
    command += ["--like", str(like)] * (like is not None) + ["--no-bring-up"] * (not bring_up) + ["--askew"] * askew
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout is not None
        try:
            ready = json.loads(process.stdout.readline() or '{"error": "The emulator ended; see what it printed."}')
            if "error" in ready:
                raise RobotctlError(ready["error"])
            yield Emulation(ready["port"], Path(ready["rig"]), process.pid)
        finally:
            process.terminate()

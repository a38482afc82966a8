"""Any controller, on a robot that cannot lift: its travels become slides around the tracked bodies."""

from dataclasses import replace

from robotctl.control.controller import Controller, Decision
from robotctl.control.goals import Objective
from robotctl.perception.detour import Detour
from robotctl.perception.scene import Scene
from robotctl.robot.messages import Command
from robotctl.robot.rig import Rig


class GoingAround:
    """The controller is asked again when the tool has arrived, or can get no nearer."""

    def __init__(self, controller: Controller, rig: Rig, scene: Scene) -> None:
        self._controller, self._detour = controller, Detour(scene.top, rig.limits.step_m)
        self._decision: Decision | None = None

    def decide(self, scene: Scene, objective: Objective) -> Decision | None:
        things, seen = scene.things, scene.observations[-1]
        if self._decision is not None and (move := self._detour.onward(things, seen)) is not None:
            return Decision(move, self._decision.paths_plane, sigmas_m=self._decision.sigmas_m)
        self._decision = decision = self._controller.decide(scene, objective)
        return decision and replace(decision, command=self._detour.instead_of(decision.command, things, seen))


def look_away(rig: Rig, scene: Scene) -> Command:
    """The next command that takes the arm out of the picture."""
    detour = Detour(scene.top, rig.limits.step_m)
    return detour.instead_of(scene.calibration.park, scene.things, scene.observations[-1])

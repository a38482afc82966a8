"""The physical world: an arm under joint control, a table, and the objects on it."""

import functools
import math
import tempfile
from pathlib import Path

import numpy as np

from robotctl.arrays import Array
from robotctl.errors import RigError
from robotctl.robot.driver import SceneKind
from robotctl.robot.rig import Rig, Tool
from robotctl_sim import so101
from robotctl_sim.arms import ARMS, arm_urdf, moving_joints
from robotctl_sim.bullet import Bullet, quiet
from robotctl_sim.kinematics import Kinematics
from robotctl_sim.layout import add_object, scatter
from robotctl_sim.lull import REST_SPEED_M_S, REST_SPIN_RAD_S, Lull
from robotctl_sim.objects.sets import object_set
from robotctl_sim.roughness import FRICTION_FACTORS, MASS_FACTORS
from robotctl_sim.settings import SimSettings
from robotctl_sim.studio import Studio
from robotctl_sim.table import add_table

TICK_S = 1 / 120
ROD_FRICTION = 0.3
ROD_STIFFNESS_N_M = 3000.0
"""The give of the rod and the joints together, which lets force build up over several ticks."""
SQUEEZE_N = 1.5
"""Above this force the solver gets more iterations, or a light object would sink into the table unfelt."""
DRAWS = 10
"""On a small table, objects that are too large together are drawn again."""
FLOOR_M = 0.002
"""A tip above this height is clear of the table."""
LEANING_SWEEP = 3.0
"""No point of a tool that leans and turns moves more than this many times as far as its tip."""


@functools.lru_cache(maxsize=8)
def _kinematics(arm: str, tool: Tool, low_base: tuple[float, ...], high_base: tuple[float, ...]) -> Kinematics:
    bullet = Bullet()
    try:
        body = bullet.load(arm_urdf(arm, tool, solid=False), useFixedBase=True)
        posture_rad = np.array(ARMS[arm].posture_rad, float)
        return Kinematics(bullet, body, posture_rad, np.array(low_base), np.array(high_base))
    finally:
        bullet.close()


class World:
    """Call `reset` first.

    `solid_arm` gives every link a shape for the judge to test. The physics ignores them anyway.
    """

    kinematics: Kinematics | so101.Postures
    _tip_table: Array
    _ceiling_m: float
    _clearance_m: float
    _squeezing: bool
    _lull: Lull | None

    def __init__(self, rig: Rig, solid_arm: bool = False) -> None:
        self.rig, self.settings = rig, rig.driver_options(SimSettings)
        low, high = rig.workspace.reach
        middle = np.array([*(low + high) / 2, 0.0])
        self.home_table = np.array([low[0], middle[1], rig.tool.travel_height_m])
        box = np.array([[*low - 0.003, 0.0], [*high + 0.003, rig.tool.travel_height_m + 0.003]])
        if self.settings.arm == "so101":
            self.base_table, self.kinematics = middle - (so101.SETBACK_M, 0, 0), so101.Postures(rig.tool)
            self.kinematics.check(*box - self.base_table)
        else:
            model = ARMS[self.settings.arm]
            self.base_table = middle + np.array([-model.setback_m, 0, model.pedestal_m])
            self.kinematics = _kinematics(self.settings.arm, rig.tool, *map(tuple, box - self.base_table))
        self._rim_m = float(rig.push_height(low))
        self._sweep = LEANING_SWEEP if self.settings.arm == "so101" else 1.0
        self._urdf = arm_urdf(self.settings.arm, rig.tool, solid_arm)
        relative_to = rig.path.parent if rig.path else Path.cwd()
        self._object_set = functools.cache(functools.partial(object_set, relative_to=relative_to))
        self._scratch = tempfile.TemporaryDirectory(prefix="robotctl-")
        self.bullet = Bullet()
        self.studio = Studio(self.bullet, rig.workspace, self.settings, Path(self._scratch.name))
        self.camera = self.studio.camera

    def reset(self, rng: np.random.Generator, kind: SceneKind, count: int | None = None) -> None:
        """Rebuild everything, since a world that is only restored remembers its past."""
        count = 0 if kind == "empty" else count or self.settings.object_count
        if not any(self._lay_out(rng, kind, count) for _ in range(DRAWS)):
            raise RigError(f"{count} of these objects do not fit in the workspace; lower sim.object_count.")

    def _lay_out(self, rng: np.random.Generator, kind: SceneKind, count: int) -> bool:
        names = [self.settings.objects[i] for i in rng.integers(len(self.settings.objects), size=count)]
        # Some file systems stall on a file that is written over.
        for path in Path(self._scratch.name).iterdir():
            path.unlink()
        self.studio.forget()
        sets = [self._object_set(name, kind == "play") for name in names]
        items = [draw(rng, Path(self._scratch.name) / f"object{i}") for i, draw in enumerate(sets)]
        bullet, physics = self.bullet, self.settings.physics
        with quiet():
            bullet.resetSimulation()
        bullet.setGravity(0, 0, -9.81)
        bullet.setPhysicsEngineParameter(
            fixedTimeStep=TICK_S / physics.substeps,
            numSolverIterations=physics.solver_iterations,
            deterministicOverlappingPairs=1,
            enableFileCaching=0,
        )
        self._squeezing, self._lull = False, None
        self.table = add_table(bullet, self.rig.workspace, self.settings.friction)
        workspace, top = self.rig.workspace, self.table[0]
        self.objects = {add_object(bullet, workspace, top, item, rng, slot): item for slot, item in enumerate(items)}
        self.settle(2.0)  # They find a way to lie.
        if fits := scatter(bullet, workspace, self.objects, rng):
            self.settle(1.0)
        self._add_arm()
        # The same numbers are drawn on both rigs, so that a seed gives both the same objects and tasks.
        rough_rng = np.random.default_rng(rng.integers(2**62))
        if self.studio.optics is not None:
            self.studio.optics.reset(rough_rng)
            for body in self.objects:
                mass_kg = bullet.getDynamicsInfo(body, -1)[0] * rough_rng.uniform(*MASS_FACTORS)
                bullet.changeDynamics(body, -1, mass=mass_kg, lateralFriction=rough_rng.uniform(*FRICTION_FACTORS))
        return fits

    def drive(self, tip_table: Array) -> float:
        """Run one tick towards a tip position, and return the force on the rod."""
        start, end = self._tip_table.tolist(), tip_table.tolist()
        if self._is_free(min(start[2], end[2]), self._sweep * math.dist(start, end)):
            self._tip_table, self._arm_is_behind = tip_table, True
            return 0.0
        self.sync_arm()
        bullet, substeps = self.bullet, self.settings.physics.substeps
        for left in reversed(range(substeps)):
            tip = tip_table + (self._tip_table - tip_table) * (left / substeps) if left else tip_table
            self._command(self.kinematics.joints(tip - self.base_table).tolist())
            bullet.stepSimulation()
        self._tip_table, self._ceiling_m = tip_table, math.inf
        if end[2] > max(start[2], self._rim_m):
            self._find_ceiling()
        return self._feel()

    def turn(self, joints_rad: Array) -> float:
        """Run one tick towards joint angles, and return the force on the rod."""
        self._arm_is_behind, self._ceiling_m = False, math.inf
        self._wake_all()
        self._command(joints_rad.tolist())
        for _ in range(self.settings.physics.substeps):
            self.bullet.stepSimulation()
        return self._feel()

    def hold(self) -> None:
        self.sync_arm()
        self._tip_table = np.array(self.rod_pose()[0])
        self._command(self.joints_rad().tolist())

    def put_tool(self, tip_table: Array) -> None:
        """Have the arm be somewhere, without moving it there."""
        self._tip_table, self._arm_is_behind, self._ceiling_m = tip_table, True, math.inf
        self._wake_all()
        self.sync_arm()

    def sync_arm(self) -> None:
        """Put the arm where a skipped flight has taken it."""
        if self._arm_is_behind:
            joints_rad = self.kinematics.joints(self._tip_table - self.base_table)
            self.bullet.resetJointStatesMultiDof(
                self.arm, self.joints, joints_rad[:, None].tolist(), [[0.0]] * len(self.joints)
            )
            self._command(joints_rad.tolist())
            self._arm_is_behind = False

    def rod_pose(self) -> tuple[tuple[float, ...], tuple[float, ...]]:
        self.sync_arm()
        return self.bullet.getLinkState(self.arm, self.rod, computeForwardKinematics=1)[4:6]

    def pose(self, body: int) -> tuple[Array, Array]:
        """An object's position, and its rotation matrix table-from-body."""
        position, quaternion = self.bullet.getBasePositionAndOrientation(body)
        return np.array(position), np.reshape(self.bullet.getMatrixFromQuaternion(quaternion), (3, 3))

    def joints_rad(self) -> Array:
        self.sync_arm()
        return np.array([state[0] for state in self.bullet.getJointStates(self.arm, self.joints)])

    def objects_rest(self, strictness: float = 1.0) -> bool:
        return all(
            math.hypot(*speed) * strictness < REST_SPEED_M_S and math.hypot(*spin) * strictness < REST_SPIN_RAD_S
            for speed, spin in map(self.bullet.getBaseVelocity, self.objects)
        )

    def settle(self, timeout_s: float, strictness: float = 1.0) -> None:
        """Let time pass until the objects have rested for a few ticks."""
        calm = 0
        self._wake_all()
        for _ in range(round(timeout_s / TICK_S / 4)):
            for _ in range(4 * self.settings.physics.substeps):
                self.bullet.stepSimulation()
            calm = calm + 1 if self.objects_rest(strictness) else 0
            if calm == 2:
                return

    def close(self) -> None:
        self.bullet.close()
        self._scratch.cleanup()

    def _is_free(self, lowest_m: float, step_m: float) -> bool:
        """Whether a tick can do without dynamics. If not, the objects that need them are awake."""
        self._clearance_m -= step_m
        if lowest_m > self._ceiling_m:
            return True
        if self._lull is None:
            return False
        if self._squeezing or self.bullet.placings != self._placings:
            self._wake_all()
        may_fly = self._lull.is_total and lowest_m > FLOOR_M
        if not (may_fly and self._clearance_m > 0):
            self.sync_arm()
            if may_fly and lowest_m > self._rim_m:
                self._find_ceiling()
            self._clearance_m = self._lull.clearance_m() - step_m if may_fly else 0.0
        if self._clearance_m <= 0:
            self._lull.review(step_m, TICK_S)
        return self._clearance_m > 0

    def _wake_all(self) -> None:
        self._clearance_m, self._placings = 0.0, self.bullet.placings
        if self._lull is not None:
            self._lull.wake_all()

    def _command(self, joints_rad: list[float]) -> None:
        self.bullet.setJointMotorControlArray(
            self.arm,
            self.joints,
            self.bullet.POSITION_CONTROL,
            joints_rad,
            forces=self._torques_n_m,
            positionGains=self._gains,
        )

    def _feel(self) -> float:
        force_n = sum(contact[9] for contact in self.bullet.getContactPoints(self.arm))
        if (force_n > SQUEEZE_N) != self._squeezing:
            self._squeezing = not self._squeezing
            iterations = self.settings.physics.solver_iterations
            self.bullet.setPhysicsEngineParameter(numSolverIterations=iterations * (15 if self._squeezing else 1))
        return force_n

    def _find_ceiling(self) -> None:
        """Note the height above which the tool can touch nothing, if nothing is moving."""
        if self.settings.physics.skip_free_flight and self.objects_rest():
            self._ceiling_m = max([self._rim_m, *(self.bullet.getAABB(body)[1][2] for body in self.objects)]) + 0.002

    def _add_arm(self) -> None:
        bullet = self.bullet
        self.arm = bullet.load(
            self._urdf, basePosition=self.base_table, useFixedBase=True, flags=bullet.URDF_USE_INERTIA_FROM_FILE
        )
        self.joints, self.rod = moving_joints(bullet, self.arm), bullet.getNumJoints(self.arm) - 1
        self._torques_n_m = [bullet.getJointInfo(self.arm, joint)[10] * 3 for joint in self.joints]
        self._gains = [1.0] * len(self.joints)
        for link in range(-1, self.rod):
            bullet.setCollisionFilterGroupMask(self.arm, link, 0, 0)
        bullet.changeDynamics(
            self.arm, self.rod, lateralFriction=ROD_FRICTION, contactStiffness=ROD_STIFFNESS_N_M, contactDamping=5
        )
        if self.settings.physics.skip_free_flight:
            self._lull = Lull(bullet, self.arm, self.rod, self.objects, self.table[1:])
        self.put_tool(self.home_table)
        self._find_ceiling()

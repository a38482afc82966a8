"""The simulated SO-101: its joint table as a URDF, its posture at each place, and the slack in its gears.

The joints, masses and sizes are those of TheRobotStudio's so101_new_calib.urdf. The parts are drawn as boxes, and the
closed gripper, which is the tool, as two tapering fingers.
"""

import cmath
import itertools
import math
from pathlib import Path

import numpy as np

from robotctl.arrays import Array
from robotctl.errors import RigError
from robotctl.robot.rig import Tool
from robotctl_sim.wavefront import Mesh, write_parts, write_visual

PI = math.pi
JOINTS = (
    # Name, origin in the parent link, its roll, pitch and yaw, and limits.
    ("shoulder_pan", (0.0388353, 0, 0.0624), (PI, 0, -PI), (-1.91986, 1.91986)),
    ("shoulder_lift", (-0.0303992, -0.0182778, -0.0542), (-PI / 2, -PI / 2, 0), (-1.74533, 1.74533)),
    ("elbow_flex", (-0.11257, -0.028, 0), (0, 0, PI / 2), (-1.69, 1.69)),
    ("wrist_flex", (-0.1349, 0.0052, 0), (0, 0, -PI / 2), (-1.65806, 1.65806)),
    ("wrist_roll", (0, -0.0611, 0.0181), (PI / 2, 0.0486795, PI), (-2.74385, 2.84121)),
)
MASSES = (
    # Of each link from the base on: kilograms, and their centre.
    (0.147, (0.0137, 0, 0.0335)),
    (0.100, (-0.0308, 0, -0.0253)),
    (0.103, (-0.0898, -0.0084, 0.0184)),
    (0.104, (-0.0981, 0.0032, 0.0183)),
    (0.079, (0, -0.0386, 0.0281)),
    (0.087, (0, 0, -0.0252)),
)
BOXES_MM = (
    # Of each link: the low and high corners of its printed part, and of its servo.
    ((-22, -55, 0, 53, 55, 40), (0, -24, 40, 50, 24, 67)),
    ((-48, -23, -38, 12, 23, 0), (-43, -20, -64, -18, 20, 0)),
    ((-130, -12, -13, 12, 12, 53), (-125, -38, 0, -100, 0, 38)),
    ((-119, -12, -12, 12, 12, 52), (-145, -7, 0, -100, 18, 38)),
    ((-16, -30, -9, 16, 12, 53), (-12, -63, 8, 12, -23, 53)),
    ((-35, -24, -33, 12, 24, 0), (12, -20, -36, 30, 20, -11)),
)
FINGERS_MM = (
    # The fixed finger and the closed jaw, in cuts across: height over the tip, low and high x from it, half the depth.
    ((0, -4, 0, 1.5), (4, -6.6, 0, 4.4), (14, -10.3, -2, 6.6), (68, -27, -7, 12)),
    ((2, 1, 5, 1.5), (9, 2, 11.4, 5.5), (24, 9, 21, 7.5), (68, 15, 34, 12)),
)
TIP_X_M = -0.0079
"""From the axis of the wrist's roll to where the fingers meet."""
BACKLASH_RAD = math.radians(1.3)
"""In each servo: the most that has been measured."""
SETBACK_M = 0.242
"""From the middle of the workspace to the base. Any nearer, and the arm could not fold enough to lift its gripper."""
PLASTIC, SERVO = "0.93 0.93 0.95", "0.16 0.17 0.2"

# In the arm's upright plane, as outward + upward * 1j, with all joints at zero. Positive joints turn clockwise.
_PAN_X_M = JOINTS[0][1][0]
_SHOULDER, _UPPER_ARM, _FOREARM = 0.0303992 + 0.1166j, 0.028 + 0.11257j, 0.1349 + 0.0052j
_STRETCH_M = 0.243
"""The wrist stays this near the shoulder, since a straight elbow would have to move too fast."""


class Postures:
    """The gripper points down where it can, and elsewhere leans outward by as little as it must."""

    def __init__(self, tool: Tool) -> None:
        self._hand = complex(-JOINTS[4][1][1] + tool.length_m, TIP_X_M)

    def check(self, low_base: Array, high_base: Array) -> None:
        for tip_base in itertools.product(*np.linspace(low_base, high_base, 5).T):
            if tip_base[0] < 0.11 or math.dist(self.tip(self.joints(np.array(tip_base))), tip_base) > 1e-6:
                raise RigError(
                    "The SO-101 cannot reach all of the workspace. Shrink [workspace], or lower tool.travel_height_m."
                )

    def joints(self, tip_base: Array) -> Array:
        level = complex(tip_base[0] - _PAN_X_M, tip_base[1])
        tip, too_little, enough = complex(abs(level), tip_base[2]), 0.0, PI / 4
        bends, fits = self._bend(tip, 0.0)
        if not fits:
            for _ in range(14):
                lean_rad = (too_little + enough) / 2
                too_little, enough = (too_little, lean_rad) if self._bend(tip, lean_rad)[1] else (lean_rad, enough)
            bends = self._bend(tip, enough)[0]
        return np.array([-cmath.phase(level), *bends, 0.0])

    def tip(self, joints_rad: Array) -> Array:
        """Where joints put the tip, with the wrist's roll at zero."""
        turns = np.exp(-1j * np.cumsum(joints_rad[1:4]))
        upright = _SHOULDER + turns @ (_UPPER_ARM, _FOREARM, self._hand)
        level = cmath.rect(upright.real, -joints_rad[0])
        return np.array([_PAN_X_M + level.real, level.imag, upright.imag])

    def _bend(self, tip: complex, lean_rad: float) -> tuple[tuple[float, float, float], bool]:
        """Shoulder, elbow and wrist, and whether they get there."""
        wrist = tip - self._hand * cmath.rect(1, lean_rad - PI / 2) - _SHOULDER
        span_m = min(abs(wrist), _STRETCH_M)
        along_m = (span_m**2 + abs(_UPPER_ARM) ** 2 - abs(_FOREARM) ** 2) / (2 * span_m)
        elbow = complex(along_m, math.sqrt(max(abs(_UPPER_ARM) ** 2 - along_m**2, 0))) * wrist / abs(wrist)
        lift_rad, forearm_rad = cmath.phase(_UPPER_ARM / elbow), cmath.phase(_FOREARM / (wrist - elbow))
        flex_rad, most_rad = PI / 2 - lean_rad - forearm_rad, JOINTS[3][3][1] - 0.03
        fits = abs(wrist) <= _STRETCH_M and flex_rad <= most_rad
        return (lift_rad, forearm_rad - lift_rad, min(flex_rad, most_rad)), fits


class Gears:
    """The slack between what the encoders report and where the links are."""

    _GRIP_N_M, _DRAG_N_M_S = 0.03, 4.0

    def __init__(self) -> None:
        self._motors_rad: Array | None = None
        self.slack_rad = np.array([0, 1, 1, 0, 0]) * BACKLASH_RAD / 2
        """The arm's weight rests on the shoulder and the elbow."""

    def follow(self, motors_rad: Array, loads_n_m: Array, duration_s: float) -> Array:
        """The links' angles. A link stays behind until the slack is taken up, unless a load pulls it along."""
        moved_rad = 0.0 if self._motors_rad is None else motors_rad - self._motors_rad
        pull_n_m = loads_n_m - loads_n_m.clip(-self._GRIP_N_M, self._GRIP_N_M)
        slack_rad = self.slack_rad - moved_rad * (pull_n_m == 0) + pull_n_m / self._DRAG_N_M_S * duration_s
        self._motors_rad, self.slack_rad = motors_rad, slack_rad.clip(-BACKLASH_RAD / 2, BACKLASH_RAD / 2)
        return motors_rad + self.slack_rad


class JointBacklash:
    """`Gears` as seen at the tip, for an arm that is told where its tip should be."""

    _WEIGHT_N_M = np.array([0, 0.5, 0.3, 0, 0])

    def __init__(self, postures: Postures, base_table: Array, tip_table: Array) -> None:
        self._postures, self._base_table, self._gears = postures, base_table, Gears()
        self.follow(tip_table)

    def follow(self, tip_table: Array) -> Array:
        links_rad = self._gears.follow(self._postures.joints(tip_table - self._base_table), self._WEIGHT_N_M, 0.0)
        self.offset_table = self._postures.tip(links_rad) + self._base_table - tip_table
        return tip_table + self.offset_table


def write_so101(folder: Path, tool: Tool) -> str:
    """Write the fingers' meshes, and return the URDF. As on every arm, its last link is the tool, named `rod`."""
    fingers_m = np.divide(FINGERS_MM, 1000)
    text = ""
    for number, ((mass_kg, centre), boxes) in enumerate(zip(MASSES, BOXES_MM, strict=True)):
        shapes = [_box(np.reshape(box, (2, 3)) / 1000) for box in boxes]
        text += _link(f"link{number}", mass_kg, centre, list(zip(shapes, (PLASTIC, SERVO), strict=True)), shapes)
    for number, (name, origin, angles, (low, high)) in enumerate(JOINTS):
        text += f"""<joint name="{name}" type="revolute"><parent link="link{number}"/><child link="link{number + 1}"/>
<origin xyz="{_words(origin)}" rpy="{_words(angles)}"/><axis xyz="0 0 1"/>
<limit lower="{low}" upper="{high}" effort="2.9" velocity="5"/></joint>"""
    for number, cuts in enumerate(fingers_m):
        write_visual(folder / f"finger{number}.obj", _finger(cuts))
    # PyBullet pads convex hulls by a millimetre.
    write_parts(folder / "fingers.obj", [_finger(cuts + (0.001, 0.001, -0.001, -0.001)) for cuts in fingers_m])
    mesh = '<geometry><mesh filename="{}.obj"/></geometry>'.format
    visuals = [(mesh(f"finger{number}"), PLASTIC) for number in range(2)]
    text += _link("rod", 0.012, (0, 0, 0), visuals, [mesh("fingers")])
    text += f"""<joint name="rod_joint" type="fixed"><parent link="link5"/><child link="rod"/>
<origin xyz="{TIP_X_M} -0.000218121 {-tool.length_m}" rpy="0 {PI} 0"/></joint>"""
    return f'<robot name="so101">{text}</robot>'


def _finger(cuts: Array) -> Mesh:
    """A tube through rectangles, in the tool's frame, whose x and z are those of the wrist reversed."""
    corners = [[(-x, side * y, -z) for x, side in ((a, -1), (a, 1), (b, 1), (b, -1))] for z, a, b, y in cuts]
    walls = [(4 * cut + i, 4 * cut + (i + 1) % 4) for cut in range(len(cuts) - 1) for i in range(4)]
    faces = [face for i, j in walls for face in ((i, j + 4, j), (i, i + 4, j + 4))]
    return np.reshape(corners, (-1, 3)), np.array([(0, 1, 2), (0, 2, 3), *faces])


def _box(corners: Array) -> str:
    size = _words(corners[1] - corners[0])
    return f'<origin xyz="{_words(corners.mean(0))}"/><geometry><box size="{size}"/></geometry>'


def _link(name: str, mass_kg: float, centre: tuple[float, ...], drawn: list[tuple[str, str]], solid: list[str]) -> str:
    visual = '<visual>{}<material name="{}"><color rgba="{} 1"/></material></visual>'.format
    return f"""<link name="{name}"><inertial><origin xyz="{_words(centre)}"/><mass value="{mass_kg}"/>
<inertia ixx="1e-4" ixy="0" ixz="0" iyy="1e-4" iyz="0" izz="1e-4"/></inertial>
{"".join(visual(shape, colour, colour) for shape, colour in drawn)}
{"".join(f"<collision>{shape}</collision>" for shape in solid)}</link>"""


def _words(values: Array | tuple[float, ...]) -> str:
    return " ".join(f"{value:.9g}" for value in values)

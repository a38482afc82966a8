"""The table: a flat top inside a slippery sloped rim, off which objects slide back."""

import functools
import math
from pathlib import Path

import cv2
import numpy as np

from robotctl.arrays import Array
from robotctl.robot.rig import Workspace
from robotctl_sim.bullet import Bullet, quiet
from robotctl_sim.wavefront import write_visual

RIM_WIDTH_M = 0.075
RIM_FRICTION = 0.03
_QUAD = np.array([[0, 1, 2], [0, 2, 3]])


def _corners(workspace: Workspace, margin_m: float, z_m: float) -> Array:
    (x0, y0), (x1, y1) = workspace.bounds(margin_m)
    return np.array([[x0, y0, z_m], [x1, y0, z_m], [x1, y1, z_m], [x0, y1, z_m]])


def _rim_faces(workspace: Workspace) -> list[Array]:
    height_m = RIM_WIDTH_M * math.tan(math.radians(workspace.rim_slope_deg))
    foot, crest = _corners(workspace, 0, 0), _corners(workspace, RIM_WIDTH_M, height_m)
    return [np.array([foot[i - 1], crest[i - 1], crest[i], foot[i]]) for i in range(4)]


@functools.cache  # PyBullet never lets go of a vertex that it was given, so it always gets the same ones.
def _wedges(workspace: Workspace) -> list[list[list[float]]]:
    solids = [np.vstack([face, face * (1, 1, 0) - (0, 0, 0.02)]) for face in _rim_faces(workspace)]
    return (np.array(solids) - (0, 0, 0.001)).tolist()  # PyBullet pads convex hulls by a millimetre.


def add_table(bullet: Bullet, workspace: Workspace, friction: float) -> list[int]:
    """Add the invisible solid table and rim, and return their bodies."""
    middle = np.mean(workspace.bounds(), axis=0)
    # What never moves gives the same contacts in maximal coordinates, and costs less.
    urdf = Path(__file__).with_name("table.urdf")
    bodies = [bullet.load_solid(urdf, basePosition=[*middle, -0.05], useMaximalCoordinates=True)]
    bullet.changeDynamics(bodies[0], -1, lateralFriction=friction)
    for vertices in _wedges(workspace) if workspace.rim_slope_deg > 0 else []:
        wedge = bullet.createCollisionShape(bullet.GEOM_MESH, vertices=vertices)
        bodies.append(bullet.createMultiBody(0, wedge, useMaximalCoordinates=True))
        bullet.changeDynamics(bodies[-1], -1, lateralFriction=RIM_FRICTION)
    for body in bodies:
        bullet.changeVisualShape(body, -1, rgbaColor=[0, 0, 0, 0])
    return bodies


def plain_texture(side_px: int) -> Array:
    """Pale wood with a faint grain, BGR."""
    grain = cv2.resize(np.random.default_rng(0).normal(size=(40, 5)), (side_px,) * 2, interpolation=cv2.INTER_CUBIC)
    return ((150, 184, 210) + 3 * grain[..., None]).astype(np.uint8)


def add_scenery(bullet: Bullet, workspace: Workspace, top_texture: Array, scratch: Path) -> None:
    """Add the table as the camera sees it."""
    cv2.imwrite(str(scratch / "wood.png"), top_texture)
    surfaces = [(_corners(workspace, 0.4, -0.002), (0.42, 0.45, 0.5), None)]
    surfaces += [(face, (0.66, 0.58, 0.48), None) for face in _rim_faces(workspace)]
    for number, (quad, colour, texture) in enumerate([*surfaces, (_corners(workspace, 0, 0), (1, 1, 1), "wood.png")]):
        path = scratch / f"scenery{number}.obj"
        write_visual(path, (quad, _QUAD), np.array([[0, 0], [0.99, 0], [0.99, 0.99], [0, 0.99]]), texture)
        with quiet():
            shape = bullet.createVisualShape(bullet.GEOM_MESH, fileName=str(path), rgbaColor=[*colour, 1])
            bullet.createMultiBody(0, baseVisualShapeIndex=shape)

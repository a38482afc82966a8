"""Writing the OBJ and URDF files that PyBullet loads."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from robotctl.arrays import Array

Mesh = tuple[Array, Array]
"""Vertices (V, 3) and triangles (F, 3)."""


def _rows(pattern: str, values: Array) -> str:
    return (pattern * len(values)) % tuple(values.ravel().tolist())


def write_parts(path: Path, parts: Sequence[Mesh]) -> None:
    """One object for each part. PyBullet collides with the convex hull of each."""
    text, first = "", 1
    for number, (vertices, faces) in enumerate(parts):
        text += f"o part{number}\n" + _rows("v %.6f %.6f %.6f\n", vertices)
        text += _rows("f %d %d %d\n", faces + first)
        first += len(vertices)
    path.write_text(text)


def write_visual(path: Path, mesh: Mesh, uv: Array | None = None, texture: str | None = None) -> None:
    """A flat-shaded mesh. `uv` (V, 2) places `texture`, an image beside it."""
    vertices, faces = mesh
    corners = vertices[faces]
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    normals /= np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-18)
    text = ""
    if texture is not None:
        path.with_suffix(".mtl").write_text(f"newmtl skin\nKd 1 1 1\nKs 0 0 0\nmap_Kd {texture}\n")
        text = f"mtllib {path.stem}.mtl\nusemtl skin\n"
    text += _rows("v %.6f %.6f %.6f\n", vertices) + _rows("vn %.4f %.4f %.4f\n", normals)
    text += _rows("vt %.5f %.5f\n", np.zeros((len(vertices), 2)) if uv is None else uv)
    own_normal = np.broadcast_to(np.arange(len(faces))[:, None], faces.shape)
    text += _rows("f %d/%d/%d %d/%d/%d %d/%d/%d\n", np.stack([faces, faces, own_normal], -1) + 1)
    path.write_text(text)


def write_object(stem: Path, mass_kg: float, colour: Sequence[float]) -> Path:
    """A one-link URDF over `<stem>-visual.obj` and `<stem>-parts.obj`, with its mass at the origin."""
    path = stem.with_suffix(".urdf")
    path.write_text(
        f"""<robot name="object"><link name="body">
<inertial><mass value="{mass_kg:.5f}"/><inertia ixx="1" ixy="0" ixz="0" iyy="1" iyz="0" izz="1"/></inertial>
<visual><geometry><mesh filename="{stem.name}-visual.obj"/></geometry>
<material name="{stem.name}"><color rgba="{" ".join(f"{c:.3f}" for c in colour)} 1"/></material></visual>
<collision><geometry><mesh filename="{stem.name}-parts.obj"/></geometry></collision>
</link></robot>"""
    )
    return path

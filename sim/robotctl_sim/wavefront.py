"""Writing and reading the OBJ and URDF files that PyBullet loads."""

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from robotctl.arrays import Array

Mesh = tuple[Array, Array]
"""Vertices (V, 3) and triangles (F, 3)."""


@dataclass(frozen=True)
class Visual:
    vertices: Array
    faces: Array
    uv: Array | None = None
    """(V, 2), the place of each vertex on `texture`, with v up."""
    texture: Array | None = None


def face_normals(mesh: Mesh) -> Array:
    corners = mesh[0][mesh[1]]
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    return normals / np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-18)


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
    text = ""
    if texture is not None:
        path.with_suffix(".mtl").write_text(f"newmtl skin\nKd 1 1 1\nKs 0 0 0\nmap_Kd {texture}\n")
        text = f"mtllib {path.stem}.mtl\nusemtl skin\n"
    text += _rows("v %.6f %.6f %.6f\n", vertices) + _rows("vn %.4f %.4f %.4f\n", face_normals(mesh))
    text += _rows("vt %.5f %.5f\n", np.zeros((len(vertices), 2)) if uv is None else uv)
    own_normal = np.broadcast_to(np.arange(len(faces))[:, None], faces.shape)
    text += _rows("f %d/%d/%d %d/%d/%d %d/%d/%d\n", np.stack([faces, faces, own_normal], -1) + 1)
    path.write_text(text)


def read_visual(path: Path) -> Visual:
    """A mesh of triangles, as `write_visual` writes them or with no normals at all."""
    text = path.read_text()
    if "usemtl skin" not in text:
        return _parse(text)
    texture = path.with_name(path.with_suffix(".mtl").read_text().partition("map_Kd")[2].strip())
    return replace(_parse(text), uv=_numbers(text, "vt", 2), texture=cv2.imread(str(texture), cv2.IMREAD_COLOR_RGB))


@functools.lru_cache(maxsize=32)  # The arm's links, and objects that are drawn often.
def _parse(text: str) -> Visual:
    return Visual(_numbers(text, "v", 3), _numbers(re.sub(r"/\S*", "", text), "f", 3).astype(int) - 1)


def _numbers(text: str, keyword: str, columns: int) -> Array:
    return np.fromstring(" ".join(re.findall(f"\n{keyword} (.*)", "\n" + text)), sep=" ").reshape(-1, columns)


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

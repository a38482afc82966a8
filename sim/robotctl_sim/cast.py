"""The arm and the objects as flat-shaded triangles, which are drawn in a third of the time that PyBullet takes."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from robotctl.arrays import Array
from robotctl_sim.bullet import DATA, Bullet
from robotctl_sim.camera import AMBIENT, DIFFUSE, NEAR_M, TOWARD_LIGHT, Pinhole
from robotctl_sim.raster import rasterise
from robotctl_sim.wavefront import Visual, face_normals, read_visual

_BOX_SIDES = [(0, 1, 3, 2), (4, 6, 7, 5), (0, 4, 5, 1), (2, 3, 7, 6), (0, 2, 6, 4), (1, 5, 7, 3)]
_BOX = Visual(
    np.array(list(itertools.product((-0.5, 0.5), repeat=3))),
    np.array([face for a, b, c, d in _BOX_SIDES for face in ((a, b, c), (a, c, d))]),
)


@dataclass(frozen=True)
class _Skin:
    """A texture, on the triangles from `first` on."""

    first: int
    uv: Array
    """(2, 3, T), in the image's pixels."""
    image: Array


class Cast:
    """Reads the shapes of the bodies that there are now, and their poses for each picture."""

    def __init__(self, bullet: Bullet) -> None:
        self._bullet, self.count = bullet, bullet.getNumBodies()
        bodies = map(bullet.getBodyUniqueId, range(self.count))
        shapes = [shape for body in bodies for shape in bullet.getVisualShapeData(body) if shape[7][3]]
        visuals = [visual for shape in shapes if (visual := self._visual(shape)) is not None]
        self.is_complete = len(visuals) == len(shapes)
        """False if something is smooth-shaded, which only PyBullet can draw."""
        if self.is_complete:
            self._gather(shapes, visuals)

    def draw(self, camera: Pinhole, frame: Array | None, depth: Array | None) -> bool:
        """Draw over an RGB frame and a depth buffer. False, with nothing drawn, if only PyBullet can."""
        if not self.is_complete:
            return False
        frames = np.zeros((len(self._links), 4, 4))
        frames[:, :3, 3], rotations = zip(*self._poses(), strict=True)
        frames[:, :3, :3], frames[:, 3, 3] = np.reshape(rotations, (-1, 3, 3)), 1
        clip = np.concatenate(camera.raster_from_table @ frames, 1).astype(np.float32) @ self._vertices
        corners = (clip[:3] / np.maximum(clip[3], NEAR_M)).take(self._faces, 1)
        if clip[3].min() < NEAR_M:
            too_near = (clip[3][self._faces] < NEAR_M).any(0)
            u, v, _, w = clip[:, self._faces[:, too_near]]
            if not np.all([w < NEAR_M, u < 0, v < 0, u > camera.width * w, v > camera.height * w], 1).any(0).all():
                return False  # They would have to be cut.
            corners[..., too_near] = 0
        pixels, triangles, depths = rasterise(corners, camera.width, camera.height)
        if depth is not None:
            depth.reshape(-1)[pixels] = depths
        if frame is not None:
            facing = (TOWARD_LIGHT @ frames[:, :3, :3]).astype(np.float32).ravel() @ self._normals
            light = AMBIENT + DIFFUSE * np.maximum(facing, 0)
            colours = _bytes(self._colours * light).take(triangles, 0)
            for skin in self._skins:
                if len(on := np.flatnonzero((triangles >= skin.first) & (triangles < skin.first + skin.uv.shape[2]))):
                    own = triangles[on]
                    weights = _weights(corners[:2].take(own, 2), *np.divmod(pixels[on], camera.width))
                    weights /= clip[3][self._faces.take(own, 1)]
                    columns, rows = ((skin.uv.take(own - skin.first, 2) * weights).sum(1) / weights.sum(0)).astype(int)
                    height, width = skin.image.shape[:2]
                    colours[on] = _bytes(skin.image[rows % height, columns % width].T * light[own])
            frame.reshape(-1, 3).view("V3")[pixels] = colours.view("V3")
        return True

    def _poses(self) -> Iterator[tuple[Any, Any]]:
        """Of each link's centre of mass."""
        bullet = self._bullet
        for body, links in self._links_by_body.items():
            states = [bullet.getBasePositionAndOrientation(body)] if links[0] < 0 else []
            if links[-1] >= 0:
                states += bullet.getLinkStates(body, links[len(states) :], computeForwardKinematics=1)
            yield from ((state[0], bullet.getMatrixFromQuaternion(state[1])) for state in states)

    def _visual(self, shape: tuple[Any, ...]) -> Visual | None:
        if shape[2] == self._bullet.GEOM_BOX:
            return _BOX
        path = Path(shape[4].decode())
        is_faceted = not path.is_relative_to(DATA) or "random_urdfs" in path.parts
        return read_visual(path) if shape[4] and is_faceted else None

    def _gather(self, shapes: list[tuple[Any, ...]], visuals: list[Visual]) -> None:
        """Each link has rows of its own in the vertices and the normals, so that one product moves them all."""
        bullet = self._bullet
        self._links = sorted({shape[:2] for shape in shapes})
        self._links_by_body = {body: [at for of, at in self._links if of == body] for body, _ in self._links}
        vertex_count, face_count = sum(len(v.vertices) for v in visuals), sum(len(v.faces) for v in visuals)
        vertices = np.zeros((len(self._links), 4, vertex_count), np.float32)
        normals = np.zeros((len(self._links), 3, face_count), np.float32)
        self._faces, self._colours = np.empty((3, face_count), np.intp), np.empty((3, face_count), np.float32)
        self._skins, own_vertices, own_faces = [], slice(0), slice(0)
        for (body, link, _, size, _, *origin, rgba), visual in zip(shapes, visuals, strict=True):
            own_vertices = slice(own_vertices.stop, own_vertices.stop + len(visual.vertices))
            own_faces = slice(own_faces.stop, own_faces.stop + len(visual.faces))
            mass_from_link = bullet.invertTransform(*bullet.getDynamicsInfo(body, link)[3:5])
            position, quaternion = bullet.multiplyTransforms(*mass_from_link, *origin)
            placed = (
                visual.vertices * size @ np.reshape(bullet.getMatrixFromQuaternion(quaternion), (3, 3)).T + position
            )
            row = self._links.index((body, link))
            vertices[row, :3, own_vertices], vertices[row, 3, own_vertices] = placed.T, 1
            normals[row, :, own_faces] = face_normals((placed, visual.faces)).T
            self._faces[:, own_faces] = visual.faces.T + own_vertices.start
            self._colours[:, own_faces] = np.floor(np.float32(255) * np.array(rgba[:3], np.float32))[:, None]
            if visual.uv is not None and visual.texture is not None:
                uv = (visual.uv * visual.texture.shape[1::-1])[visual.faces].T
                self._skins.append(_Skin(own_faces.start, uv.astype(np.float32, "C"), visual.texture[::-1]))
        self._vertices, self._normals = np.concatenate(vertices), np.concatenate(normals)


def _weights(corners: Array, rows: Array, columns: Array) -> Array:
    """Barycentric coordinates (3, N), not normalised, of pixels in triangles (2, 3, N)."""
    u, v = corners[0] - columns.astype(np.float32), corners[1] - rows.astype(np.float32)
    return u[[1, 2, 0]] * v[[2, 0, 1]] - u[[2, 0, 1]] * v[[1, 2, 0]]


def _bytes(channels: Array) -> Array:
    return np.minimum(channels, 255).T.astype(np.uint8, "C")

"""Generated flat objects, 3 to 10 cm long. The test split has outlines and textures of its own."""

import colorsys
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np

from robotctl.arrays import Array, polar, rotate
from robotctl_sim.wavefront import Mesh, write_object, write_parts, write_visual

Rng = np.random.Generator
DENSITY_KG_M3 = 700
HULL_PADDING_M = 0.001
"""PyBullet pads convex hulls by this much, so the solid parts are made smaller than they look."""


def _bar(x0: float, y0: float, x1: float, y1: float) -> Array:
    return np.array([[x0, y0], [x1, y0], [x1, y1], [x0, y1]])


def _round(sides: int, squash: float = 1.0) -> Array:
    return polar(1.0, np.arange(sides) * 2 * np.pi / sides) * (1, squash)


def _polygon(rng: Rng) -> list[Array]:
    sides = rng.integers(3, 8)
    angles = (np.arange(sides) + rng.uniform(-0.2, 0.2, sides)) * 2 * np.pi / sides
    return [polar(1.0, angles) * (1, rng.uniform(0.7, 1))]


def _branches(*starts: float) -> Callable[[Rng], list[Array]]:
    """A bar with arms that stand on it, each at a share of the way along."""

    def outline(rng: Rng) -> list[Array]:
        thick, tall = rng.uniform(0.28, 0.42 if len(starts) == 1 else 0.33), rng.uniform(0.65, 1)
        arms = [_bar(at * (1 - thick), thick, at * (1 - thick) + thick, tall) for at in starts]
        return [_bar(0, 0, 1, thick), *arms]

    return outline


def _cross(rng: Rng) -> list[Array]:
    half, tall = rng.uniform(0.28, 0.4), rng.uniform(0.7, 1)
    return [_bar(-1, -half, 1, half), _bar(-half, half, half, tall), _bar(-half, -tall, half, -half)]


def _trapezoid(rng: Rng) -> list[Array]:
    tall = rng.uniform(0.45, 0.9)
    return [np.array([[0, 0], [1, 0], [rng.uniform(0.6, 0.9), tall], [rng.uniform(0.1, 0.4), tall]])]


# Each outline is a list of anticlockwise convex parts that do not overlap.
TRAINING_OUTLINES: dict[str, Callable[[Rng], list[Array]]] = {
    "box": lambda rng: [_bar(0, 0, 1, rng.uniform(0.35, 1))],
    "disc": lambda rng: [_round(28)],
    "polygon": _polygon,
    "L": _branches(0),
    "T": _branches(0.5),
}
TEST_OUTLINES = TRAINING_OUTLINES | {
    "ellipse": lambda rng: [_round(28, rng.uniform(0.45, 0.75))],
    "trapezoid": _trapezoid,
    "cross": _cross,
    "U": _branches(0, 1),
}
# Each texture says where the second colour goes, from coordinates in periods.
TRAINING_TEXTURES: list[Callable[[Array, Array], Array]] = [
    lambda x, y: x % 1 < 0.5,
    lambda x, y: (x % 1 < 0.5) ^ (y % 1 < 0.5),
    lambda x, y: np.sin(4 * x + 2 * np.sin(3 * y)) + np.sin(5 * y - x) > 0.4,
]
TEST_TEXTURES: list[Callable[[Array, Array], Array]] = [
    lambda x, y: np.hypot(x % 1 - 0.5, y % 1 - 0.5) < 0.3,
    lambda x, y: (x + 0.25 * np.sin(2 * np.pi * y)) % 1 < 0.4,
    lambda x, y: (x % 1 < 0.25) | (y % 1 < 0.25),
]


def make_flat(rng: Rng, stem: Path, test: bool) -> tuple[Path, str]:
    """Write a random flat object. Return its URDF, and a name such as "plain disc"."""
    outlines, textures = (TEST_OUTLINES, TEST_TEXTURES) if test else (TRAINING_OUTLINES, TRAINING_TEXTURES)
    family = list(outlines)[rng.integers(len(outlines))]
    parts = outlines[family](rng)
    length_m = rng.uniform(0.03 if len(parts) == 1 else 0.05, 0.10)
    scale = length_m / np.ptp(np.vstack(parts), axis=0).max()
    moments = [cv2.moments(part.astype(np.float32)) for part in parts]
    area, first_x, first_y = (sum(moment[key] for moment in moments) for key in ("m00", "m10", "m01"))
    parts = [(part - (first_x / area, first_y / area)) * scale for part in parts]
    height_m = rng.uniform(0.015, min(0.03, 0.6 * length_m))

    prisms = [_prism(part, height_m) for part in parts]
    firsts = np.cumsum([0] + [len(vertices) for vertices, _ in prisms])
    vertices = np.vstack([vertices for vertices, _ in prisms])
    faces = np.vstack([faces + first for (_, faces), first in zip(prisms, firsts, strict=False)])
    colour, texture = _colour(rng), None
    if rng.random() < 0.5:
        grid = np.stack(np.meshgrid(*[np.linspace(0, 0.16, 96)] * 2), -1) / rng.uniform(0.018, 0.04)
        x, y = np.moveaxis(rotate(grid, rng.uniform(0, np.pi)) + rng.random(2), -1, 0)
        pattern = textures[rng.integers(len(textures))](x, y)
        texture = f"{stem.name}.png"
        image = 255 * np.where(pattern[..., None], _colour(rng), colour)
        cv2.imwrite(str(stem.with_name(texture)), image[..., ::-1].astype(np.uint8))
        colour = (1.0, 1.0, 1.0)
    write_visual(Path(f"{stem}-visual.obj"), (vertices, faces), vertices[:, :2] / 0.16 + 0.5, texture)
    solids = [_prism(_inset(part), height_m - 2 * HULL_PADDING_M) for part in parts]
    write_parts(Path(f"{stem}-parts.obj"), solids)
    urdf = write_object(stem, DENSITY_KG_M3 * area * scale**2 * height_m, colour)
    return urdf, f"{'textured' if texture else 'plain'} {family}"


def _colour(rng: Rng) -> tuple[float, float, float]:
    return colorsys.hsv_to_rgb(rng.random(), rng.uniform(0.25, 0.95), rng.uniform(0.35, 1.0))


def _inset(outline: Array) -> Array:
    edges = np.roll(outline, -1, axis=0) - outline
    after = rotate(edges / np.linalg.norm(edges, axis=1, keepdims=True), np.pi / 2)
    before = np.roll(after, 1, axis=0)
    return outline + HULL_PADDING_M * (after + before) / (1 + (after * before).sum(1, keepdims=True))


def _prism(outline: Array, height_m: float) -> Mesh:
    n = len(outline)
    vertices = np.vstack([np.c_[outline, np.full(n, z)] for z in (-height_m / 2, height_m / 2)])
    faces = [face for i in range(1, n - 1) for face in ([0, i + 1, i], [n, n + i, n + i + 1])]
    for i in range(n):
        j = (i + 1) % n
        faces += [[i, j, n + j], [i, n + j, n + i]]
    return vertices, np.array(faces)

"""The named object sets and their training, development and test splits."""

import functools
import math
import xml.etree.ElementTree as ET
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from robotctl.errors import RigError
from robotctl_sim.bullet import DATA
from robotctl_sim.objects.flat import make_flat

MAX_FOLDER_OBJECTS = 10_000
BLOBS = {"train": range(800), "dev": range(800, 900), "test": range(900, 1000)}
BROKEN_BLOB = 168
"""Its vertices are all NaN, so the next one stands in for it."""
# URDF, its longest side in metres, and the roll and pitch at which it stands or lies.
HOUSEHOLD = {
    "mug": ("objects/mug.urdf", 0.122, (0.0, 0.0)),
    "duck": ("duck_vhacd.urdf", 0.083, (math.pi / 2, 0.0)),
    "teddy": ("teddy_vhacd.urdf", 0.093, (0.0, 0.0)),
    "lego": ("lego/lego.urdf", 0.032, (0.0, 0.0)),
    "jenga": ("jenga/jenga.urdf", 0.15, (0.0, 0.0)),
    "domino": ("domino/domino.urdf", 0.0508, (0.0, -math.pi / 2)),
}
NAMES = ("flat", "flat-dev", "blobs", "blobs-dev", "household")


@dataclass(frozen=True)
class Item:
    name: str
    urdf: Path
    scale: float = 1.0
    tilt_rad: tuple[float, float] = (0.0, 0.0)
    mass_kg: float | None = None
    """In place of the URDF's own."""


ObjectSet = Callable[[np.random.Generator, Path], Item]
"""Draws one object. It may write files whose names start with the given path."""


def object_set(name: str, training: bool, relative_to: Path) -> ObjectSet:
    """A named set, in its training split or not, or a folder of meshes."""
    key = name.strip().lower()
    if key not in NAMES:
        paths = _folder_objects((relative_to / Path(name).expanduser()).resolve())
        return functools.partial(_folder_item, paths)
    if key == "household":
        if training:
            raise RigError("The household objects are kept for testing; collect on flat, blobs or a folder.")
        return _household
    split = "dev" if key.endswith("-dev") else "train" if training else "test"
    return functools.partial(_flat if key.startswith("flat") else _blob, split)


def _flat(split: str, rng: np.random.Generator, stem: Path) -> Item:
    own_stream = np.random.default_rng([list(BLOBS).index(split), int(rng.integers(2**62))])
    urdf, name = make_flat(own_stream, stem, test=split == "test")
    return Item(name, urdf)


def _blob(split: str, rng: np.random.Generator, stem: Path) -> Item:
    drawn = int(rng.choice(BLOBS[split]))
    number = f"{drawn + (drawn == BROKEN_BLOB):03d}"
    tilt_rad = (rng.uniform(-math.pi, math.pi), math.asin(rng.uniform(-1, 1)))
    return Item(f"blob {number}", DATA / "random_urdfs" / number / f"{number}.urdf", 0.8, tilt_rad)


def _household(rng: np.random.Generator, stem: Path) -> Item:
    name = list(HOUSEHOLD)[rng.integers(len(HOUSEHOLD))]
    urdf, length_m, tilt_rad = HOUSEHOLD[name]
    return Item(name, DATA / urdf, rng.uniform(0.04, 0.10) / length_m, tilt_rad, mass_kg=0.1)


def _folder_item(paths: list[Path], rng: np.random.Generator, stem: Path) -> Item:
    path = paths[rng.integers(len(paths))]
    return Item(path.name, _prepared(path, path.stat().st_mtime_ns))


@functools.cache
def _prepared(path: Path, modified_ns: int) -> Path:
    from robotctl_sim.objects.meshes import prepare  # Slow to import.

    return prepare(path)


def _folder_objects(folder: Path) -> list[Path]:
    """The folder's object files, less hidden files and the meshes that its URDFs use."""
    from robotctl_sim.objects.meshes import mesh_path

    if not folder.is_dir():
        raise RigError(f"There is no folder {folder}; give a folder of meshes, or one of {', '.join(NAMES)}.")
    paths = []
    for path in folder.rglob("*"):
        if path.suffix.lower() in (".obj", ".stl", ".urdf") and not path.name.startswith("."):
            paths.append(path)
        if len(paths) > MAX_FOLDER_OBJECTS:
            raise RigError(f"{folder} holds over {MAX_FOLDER_OBJECTS:,} meshes; give a smaller folder.")
    used: set[Path] = set()
    for urdf in (path for path in paths if path.suffix.lower() == ".urdf"):
        with suppress(ET.ParseError):  # Reported when the object is prepared.
            used.update(mesh_path(mesh.get("filename", ""), urdf) for mesh in ET.parse(urdf).iter("mesh"))
    if not paths:
        raise RigError(f"{folder} holds no OBJ, STL or URDF files; put some there.")
    return sorted(path for path in paths if path.resolve() not in used)

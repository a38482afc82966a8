"""Turning a user's OBJ, STL or URDF file into something that is quick to draw and to collide."""

import hashlib
import xml.etree.ElementTree as ET
from pathlib import Path

import fast_simplification
import numpy as np
import trimesh
import vhacdx
from trimesh.transformations import euler_matrix

from robotctl.arrays import Array
from robotctl.errors import RigError
from robotctl_sim.bullet import quiet
from robotctl_sim.cache import cached_folder
from robotctl_sim.wavefront import write_object, write_parts, write_visual

MAX_FILE_BYTES = 256 * 2**20
LENGTH_RANGE_M = (0.015, 0.2)
VISUAL_TRIANGLES = 800
DENSITY_KG_M3 = 500


def _simplify(mesh: trimesh.Trimesh, triangles: int) -> trimesh.Trimesh:
    if len(mesh.faces) <= triangles:
        return mesh
    # The simplifier's error thresholds are absolute, and suit meshes of about unit size.
    vertices, faces = fast_simplification.simplify(mesh.vertices / mesh.scale, mesh.faces, target_count=triangles)
    return trimesh.Trimesh(vertices * mesh.scale, faces)


def prepare(path: Path) -> Path:
    """The URDF of a light copy of the object, split into convex parts. Copies are cached."""
    try:
        mesh, colour, mass_kg = _read_urdf(path) if path.suffix.lower() == ".urdf" else (_read(path), None, None)
    except RigError:
        raise
    except Exception as error:  # Mesh parsers raise whatever the damage leads to.
        raise RigError(f"Cannot read {path} ({error}); export it again, or take it out of the folder.") from None
    length_m = mesh.extents.max()
    if not LENGTH_RANGE_M[0] <= length_m <= LENGTH_RANGE_M[1]:
        raise RigError(
            f"{path} is {length_m:.4g} m long, and objects must be from {LENGTH_RANGE_M[0]} to "
            f"{LENGTH_RANGE_M[1]} m. Scale it to metres (by 0.001 if it is in millimetres)."
        )
    if np.linalg.svd(mesh.vertices - mesh.vertices.mean(0), compute_uv=False)[2] < 1e-6:
        raise RigError(f"{path} is a flat sheet; give it some thickness.")
    key = hashlib.sha256(mesh.vertices.tobytes() + mesh.faces.tobytes()).digest()
    shade = 0.1 + 0.8 * np.frombuffer(key[:3], np.uint8) / 255 if colour is None else colour
    folder = cached_folder(key + repr((shade, mass_kg)).encode(), lambda to: _convert(mesh, shade, mass_kg, to))
    return folder / "object.urdf"


def _convert(mesh: trimesh.Trimesh, colour: Array, mass_kg: float | None, folder: Path) -> None:
    mesh = _simplify(mesh, 20 * VISUAL_TRIANGLES)
    mesh.fix_normals()
    with quiet():
        parts = vhacdx.compute_vhacd(
            np.array(mesh.vertices),
            np.c_[np.full(len(mesh.faces), 3), mesh.faces].astype(np.uint32).ravel(),
            maxConvexHulls=12,
            resolution=50_000,
            minimumVolumePercentErrorAllowed=4.0,
            maxRecursionDepth=6,
            maxNumVerticesPerCH=24,
            asyncACD=False,
        )
    solids = [trimesh.convex.convex_hull(vertices) for vertices, _ in parts]
    volumes = [solid.volume for solid in solids]
    centre = np.average([solid.center_mass for solid in solids], axis=0, weights=volumes)
    light = _simplify(mesh, VISUAL_TRIANGLES)
    write_visual(folder / "object-visual.obj", (light.vertices - centre, light.faces))
    write_parts(folder / "object-parts.obj", [(solid.vertices - centre, solid.faces) for solid in solids])
    write_object(folder / "object", mass_kg or max(DENSITY_KG_M3 * sum(volumes), 0.005), colour.tolist())


def _read(path: Path) -> trimesh.Trimesh:
    _check_size(path)
    if path.suffix.lower() == ".obj":
        text = path.read_text(encoding="utf-8-sig", errors="replace")
        source = trimesh.util.wrap_as_stream("\n".join(" ".join(line.split()) for line in text.splitlines()))
        loaded = trimesh.load_mesh(source, "obj", skip_materials=True)
    else:
        loaded = trimesh.load_mesh(path)
    if len(loaded.faces) == 0:
        raise ValueError("it holds no triangles")
    return trimesh.Trimesh(loaded.vertices, loaded.faces)


def _check_size(path: Path) -> None:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise RigError(f"{path} is larger than {MAX_FILE_BYTES // 2**20} MiB; simplify it first.")


def _read_urdf(path: Path) -> tuple[trimesh.Trimesh, Array | None, float | None]:
    """All links as one rigid mesh, with joints at zero; the first colour; and the total mass."""
    _check_size(path)
    robot = ET.parse(path).getroot()
    joints = {joint.findall("child")[0].attrib["link"]: joint for joint in robot.findall("joint")}

    def base_from_link(link: str) -> Array:
        if link not in joints:
            return np.eye(4)
        return base_from_link(joints[link].findall("parent")[0].attrib["link"]) @ _origin(joints[link])

    pieces = [
        _geometry(shape.findall("geometry/*")[0], path).apply_transform(
            base_from_link(link.attrib["name"]) @ _origin(shape)
        )
        for link in robot.findall("link")
        for shape in link.findall("visual") or link.findall("collision")
    ]
    if not pieces:
        raise ValueError("it holds no geometry")
    colour = robot.find(".//color")
    mass_kg = sum(float(mass.attrib["value"]) for mass in robot.iter("mass"))
    if not 0 <= mass_kg < 100:
        raise ValueError(f"its mass is {mass_kg} kg")
    mesh = trimesh.Scene(pieces).to_mesh()
    return mesh, None if colour is None else _numbers(colour, "rgba")[:3], mass_kg or None


def _numbers(element: ET.Element, key: str, default: str = "") -> Array:
    return np.array((element.get(key, default) if default else element.attrib[key]).split(), float)


def _origin(element: ET.Element) -> Array:
    origin = next(element.iterfind("origin"), ET.Element("origin"))
    transform = euler_matrix(*_numbers(origin, "rpy", "0 0 0"))
    transform[:3, 3] = _numbers(origin, "xyz", "0 0 0")
    return transform


def _geometry(shape: ET.Element, urdf: Path) -> trimesh.Trimesh:
    match shape.tag:
        case "box":
            return trimesh.creation.box(_numbers(shape, "size"))
        case "cylinder":
            return trimesh.creation.cylinder(float(shape.attrib["radius"]), float(shape.attrib["length"]))
        case "sphere":
            return trimesh.creation.icosphere(2, float(shape.attrib["radius"]))
        case "mesh":
            return _read(mesh_path(shape.attrib["filename"], urdf)).apply_scale(_numbers(shape, "scale", "1 1 1"))
    raise ValueError(f"<{shape.tag}> is not a URDF geometry")


def mesh_path(filename: str, urdf: Path) -> Path:
    """Where a URDF's mesh is. `package://NAME/...` is looked for in the folders above the URDF."""
    name = filename.removeprefix("package://").removeprefix("file://")
    candidates = [folder / name for folder in urdf.resolve().parents]
    return next((path for path in candidates if path.is_file()), candidates[0]).resolve()

import numpy as np
import pytest
import trimesh
from worlds import open_world, place

import robotctl
from robotctl import Outcome
from robotctl.errors import RigError

BOX = trimesh.creation.box([0.06, 0.04, 0.02])


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))


def size_m(sim_rig, folder):
    """The extents of the folder's object as it is drawn, shortest first."""
    _, world = open_world(sim_rig(objects=str(folder), object_count=1))
    (item,) = world.objects.values()
    return np.sort(trimesh.load_mesh(item.urdf.with_name("object-visual.obj")).extents)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("box.stl", BOX.export(file_type="stl")),
        ("My Box.STL", BOX.export(file_type="stl_ascii").encode()),
        ("box.obj", BOX.export(file_type="obj").encode()),
        ("bom.obj", ("\ufeff" + BOX.export(file_type="obj", header=None).lstrip().replace("\n", "\r\n")).encode()),
        ("tabs.obj", BOX.export(file_type="obj").replace(" ", "\t").encode()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_mesh_files(sim_rig, tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    (tmp_path / f"._{name}").write_bytes(b"\0\5\26\7")
    assert size_m(sim_rig, tmp_path) == pytest.approx([0.02, 0.04, 0.06], abs=1e-4)


def test_a_urdf_is_one_object_with_its_scales_and_origins(sim_rig, tmp_path):
    BOX.copy().apply_scale(1000).export(tmp_path / "millimetres.stl")
    (tmp_path / "thing.urdf").write_text("""<robot name="thing">
      <link name="a"><visual>
      <geometry><mesh filename="millimetres.stl" scale=".001 .001 .001"/></geometry></visual></link>
      <link name="b"><collision><geometry><box size="0.02 0.02 0.02"/></geometry></collision></link>
      <joint name="j" type="fixed"><parent link="a"/><child link="b"/><origin xyz="0.04 0 0"/></joint></robot>""")
    assert size_m(sim_rig, tmp_path) == pytest.approx([0.02, 0.04, 0.08], abs=1e-4)


def test_a_concave_scan_keeps_its_hole_and_is_drawn_light(sim_rig, tmp_path):
    ring = trimesh.creation.torus(0.035, 0.01, major_sections=400, minor_sections=128)
    assert len(ring.faces) > 100_000
    ring.export(tmp_path / "ring.stl")
    robot, world = open_world(sim_rig(objects=str(tmp_path), object_count=1))
    ((body, item),) = world.objects.items()
    assert len(trimesh.load_mesh(item.urdf.with_name("object-visual.obj")).faces) <= 1000
    place(world, body, 0, 0)
    robot.travel(0, 0)
    assert robot.wait() is Outcome.DONE
    for _ in range(3):
        robot.move(0.025, 0)
        robot.wait()
    assert world.pose(body)[0][0] == pytest.approx(0.075 - (0.025 - 0.007), abs=0.006)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("notes.txt", b"", "no OBJ, STL or URDF"),
        ("empty.obj", b"", "Cannot read .*empty.obj"),
        ("junk.stl", bytes(range(200)), "Cannot read .*junk.stl"),
        ("open.urdf", b"<robot>", "Cannot read .*open.urdf"),
        ("mm.stl", BOX.copy().apply_scale(1000).export(file_type="stl"), "60 m long.*millimetres"),
        ("sheet.obj", b"v 0 0 0\nv .05 0 0\nv 0 .05 0\nf 1 2 3\n", "flat sheet"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_folders_name_the_cause(sim_rig, tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(RigError, match=cause):
        robotctl.connect(sim_rig(objects=str(tmp_path)))

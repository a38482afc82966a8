"""The simulated arms: pybullet_data's URDFs with a rod added and light meshes to draw, and the SO-101."""

import xml.etree.ElementTree as ET
from dataclasses import dataclass
from pathlib import Path

from robotctl.robot.rig import Tool
from robotctl_sim import so101
from robotctl_sim.bullet import DATA, Bullet
from robotctl_sim.cache import cached_folder
from robotctl_sim.wavefront import write_visual


@dataclass(frozen=True)
class ArmModel:
    urdf: str
    flange: str
    """The link that carries the rod along its +z."""
    flange_offset_m: float
    setback_m: float
    """From the middle of the workspace to the base, along -x."""
    posture_rad: tuple[float, ...]
    """Elbow up and tool down: where inverse kinematics starts."""
    pedestal_m: float = 0.0


ARMS = {
    "xarm6": ArmModel("xarm/xarm6_robot.urdf", "link6", 0.0, 0.43, (0, 0, -1.1, 0, 1.1, 0)),
    "panda": ArmModel("franka_panda/panda.urdf", "panda_link8", 0.0, 0.50, (0, 0, 0, -2.1, 0, 2.1, 0.8)),
    # Level with the table, the iiwa's elbow cannot fold enough for the near edge and still reach the far one.
    "iiwa": ArmModel("kuka_iiwa/model.urdf", "lbr_iiwa_link_7", 0.045, 0.39, (0, 1.5, 0, -1.5, 0, 0.3, 0), 0.44),
}


def arm_urdf(name: str, tool: Tool, solid: bool) -> Path:
    """The arm with its rod. Only the rod has a collision shape, unless `solid`."""
    if name == "so101":
        key = repr((so101.JOINTS, so101.MASSES, so101.BOXES_MM, so101.FINGERS_MM, tool.length_m)).encode()
        folder = cached_folder(key, lambda draft: _save(draft, ET.fromstring(so101.write_so101(draft, tool))))
    else:
        key = repr((ARMS[name], tool.radius_m, tool.length_m, DATA)).encode()
        folder = cached_folder(key, lambda draft: _build(draft, ARMS[name], tool))
    return folder / ("solid.urdf" if solid else "light.urdf")


def moving_joints(bullet: Bullet, arm: int) -> list[int]:
    joints = range(bullet.getNumJoints(arm))
    return [joint for joint in joints if bullet.getJointInfo(arm, joint)[2] != bullet.JOINT_FIXED]


def _build(folder: Path, model: ArmModel, tool: Tool) -> None:
    import trimesh  # Slow to import, and needed only the first time.

    directions = trimesh.creation.icosphere(1).vertices
    source = DATA / model.urdf
    robot = ET.parse(source).getroot()
    _cut_after(robot, model.flange)
    for mesh in robot.iter("mesh"):
        mesh.set("filename", str(source.parent / mesh.attrib["filename"].removeprefix("package://")))
    for number, link in enumerate(robot.findall("link")):
        for visual in link.findall("visual"):
            for mesh in visual.iter("mesh"):
                stock = trimesh.load_mesh(mesh.attrib["filename"])
                extremes = (stock.vertices @ (directions / stock.extents).T).argmax(0)
                hull = trimesh.convex.convex_hull(stock.vertices[extremes])
                write_visual(folder / f"link{number}.obj", (hull.vertices, hull.faces))
                mesh.set("filename", f"link{number}.obj")
            for material in visual.findall("material"):
                visual.remove(material)
            shade = "0.93 0.93 0.95" if number % 2 else "0.80 0.82 0.86"
            visual.append(ET.fromstring(f'<material name="m{number}"><color rgba="{shade} 1"/></material>'))

    if model.pedestal_m:
        pedestal = f"""<visual><origin xyz="0 0 {-model.pedestal_m / 2}"/>
<geometry><box size="0.22 0.22 {model.pedestal_m}"/></geometry></visual>"""
        robot.findall("link")[0].append(ET.fromstring(pedestal))

    # The rod's frame is at its tip, with +z pointing out of the tip.
    radius_m, length_m = tool.radius_m, tool.length_m
    rod = trimesh.creation.capsule(length_m - radius_m, radius_m, count=[12, 12])
    rod.apply_translation([0, 0, -rod.bounds[1, 2]])
    write_visual(folder / "rod.obj", (rod.vertices, rod.faces))
    addition = f"""<robot><link name="rod">
<inertial><mass value="0.1"/><inertia ixx="3e-4" ixy="0" ixz="0" iyy="3e-4" iyz="0" izz="1e-5"/></inertial>
<visual><geometry><mesh filename="rod.obj"/></geometry>
<material name="rod"><color rgba="0.16 0.17 0.2 1"/></material></visual>
<collision><origin xyz="0 0 {-length_m / 2}"/>
<geometry><capsule radius="{radius_m}" length="{length_m - 2 * radius_m}"/></geometry></collision></link>
<joint name="rod_joint" type="fixed"><parent link="{model.flange}"/><child link="rod"/>
<origin xyz="0 0 {model.flange_offset_m + length_m}"/></joint></robot>"""
    robot.extend(ET.fromstring(addition))
    _save(folder, robot)


def _save(folder: Path, robot: ET.Element) -> None:
    ET.ElementTree(robot).write(folder / "solid.urdf")
    for link in robot.findall("link")[:-1]:
        for collision in link.findall("collision"):
            link.remove(collision)
    ET.ElementTree(robot).write(folder / "light.urdf")


def _cut_after(robot: ET.Element, link: str) -> None:
    """Remove the gripper, or whatever else hangs from `link`."""
    for joint in robot.findall(f"joint/parent[@link='{link}']/.."):
        child = joint.findall("child")[0].attrib["link"]
        _cut_after(robot, child)
        robot.remove(joint)
        robot.remove(robot.findall(f"link[@name='{child}']")[0])

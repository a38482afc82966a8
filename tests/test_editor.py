"""The hand that rearranges a simulated scene."""

import numpy as np
from consoles import BLOB, DISC, FREE, SEED

import robotctl
from robotctl_sim.editor import SimEditor


def test_the_hand_keeps_objects_apart_and_on_the_table():
    rng = np.random.default_rng(0)
    with robotctl.connect(seed=SEED) as robot:
        editor, world = SimEditor(robot.driver), robot.driver.world
        assert not editor.grab(FREE)
        assert editor.grab(DISC)
        start = {body: world.pose(body)[0] for body in world.objects}
        for pixel in [*rng.uniform(-200, 500, (30, 2)), FREE, BLOB]:
            editor.drag(tuple(pixel))
            assert max(robot.rig.workspace.overhang(world.pose(body)[0][:2]) for body in world.objects) < 0
        editor.release()
        shifts = sorted(np.linalg.norm(world.pose(body)[0] - start[body]) for body in world.objects)
        assert shifts[-2] < 1e-3
        assert shifts[-1] > 0.05

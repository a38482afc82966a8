"""Ask the model what three pushes would do, and save its last frames side by side as predicted.png."""

import numpy as np
from PIL import Image

import robotctl

calibration = robotctl.calibration_for("sim")
with robotctl.connect("sim", seed=1) as robot:
    scene = robotctl.Scene(calibration, robot.observe())

# Land 7 cm to one side of an object, then slide towards it four times. An action is (dx, dy, lifted).
landing = scene.bodies[0].centre_plane - (0, 0.07) - scene.tip_table[:2]
actions = np.array([[(*landing, 1), *[(dx_m, 0.022, 0)] * 4] for dx_m in (-0.005, 0, 0.005)])
prediction = robotctl.predict(robotctl.load_model(), scene, actions, frames=True)
Image.fromarray(np.hstack([scene.observations[-1].frame, *prediction.frames[:, -1]])).save("predicted.png")
print("Farthest pixel motion:", np.linalg.norm(prediction.flow_px[:, -1], axis=-1).max((1, 2)).round(), "px")

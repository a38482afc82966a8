"""Push the leftmost object to the middle of the image, and save the push as push.gif."""

import robotctl

calibration = robotctl.calibration_for("sim")
with robotctl.connect("sim", seed=1) as robot:
    pixel = robotctl.Scene(calibration, robot.observe()).object_pixels()[0]
    result = robotctl.push(robot, robotctl.Goal(moves=[(pixel, (128, 128))]), calibration=calibration)
robotctl.save_animation(result, "push.gif")
print(f"{result.ending} after {result.actions} actions")

import dataclasses

import numpy as np
import pytest

import robotctl
from robotctl import Move
from robotctl.control.loop import PushResult, Step
from robotctl.evaluation.diagnosis import diagnose
from robotctl.evaluation.protocol import Verdict
from robotctl.robot.messages import Sent


@pytest.mark.parametrize(
    ("cause", "true_step_px", "predicted_step_px", "tracker_off_px", "ending"),
    [
        ("tracking", 4, 4, 20, "reached"),
        ("budget", 4, 4, 0, "out of actions"),
        ("prediction", 0, 8, 0, "out of actions"),
        ("planning", 0, 0, 0, "out of actions"),
    ],
)
def test_each_cause_is_told_apart(calibration, cause, true_step_px, predicted_step_px, tracker_off_px, ending):
    true_px = np.array([[[60 + true_step_px * number, 128.0]] for number in range(11)])
    steps = [
        Step(None, at + (tracker_off_px, 0), np.array([at, at + (predicted_step_px, 0)]), sent, None, None)
        for at, sent in zip(true_px, [Sent(Move(0, 0.01), False)] * 10 + [None], strict=True)
    ]
    result = PushResult(ending, 0.0, np.array([[120, 128.0]]), steps)
    diagnosis = diagnose(result, Verdict("box", 0.037, 0, 0, False, False), true_px, calibration.camera)
    assert diagnosis.cause == cause
    assert diagnosis.achieved_progress_m == pytest.approx(10 * true_step_px * 0.00186, rel=0.05)
    assert diagnosis.predicted_progress_m == pytest.approx(10 * predicted_step_px * 0.00186, abs=0.06)


def test_the_report_holds_every_controller_and_replays(cli, tmp_path):
    options = ["--objects=flat-dev", "--seed=0", "--trials=2", "--controller=servo", "--compare=still", "--json"]
    summary = cli("eval", *options).json()
    page = (tmp_path / summary["report"]).read_text()
    assert summary["compared"][0]["failures"] == {"tracking": 0, "budget": 0, "prediction": 0, "planning": 2}
    assert page.count("<polyline") == 2
    assert "data:image/gif;base64,R0lGOD" in page
    assert "http" not in page.split("base64,")[0]


def test_names_stay_text_and_tasks_must_match(tmp_path):
    evaluation = robotctl.evaluate("point", "flat-dev", "still", 1, seed=0)
    named = dataclasses.replace(evaluation, objects="<script>", rig_settings={"objects": "<script>"})
    robotctl.write_report([named], tmp_path / "report.html")
    assert "<script>" not in (tmp_path / "report.html").read_text()
    with pytest.raises(robotctl.RobotctlError, match="same tasks"):
        robotctl.write_report([evaluation, named], tmp_path / "report.html")

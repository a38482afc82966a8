import dataclasses
import json
from pathlib import Path

import numpy as np
import pytest

import robotctl
from robotctl import Move
from robotctl.cli import evaluating
from robotctl.control.loop import PushResult, Step
from robotctl.evaluation import report
from robotctl.evaluation.diagnosis import diagnose
from robotctl.evaluation.protocol import Verdict
from robotctl.models.checkpoint import WEIGHTS
from robotctl.robot.messages import Sent


@pytest.fixture(scope="module")
def evaluation():
    return robotctl.evaluate("point", "flat-dev", "still", 1, seed=0)


@pytest.fixture
def runs(evaluation, monkeypatch, tmp_path):
    """The model of each controller that `eval` runs, on a rig where `servo` is ended early and `random` fails."""
    models = {}

    def evaluate(suite, objects, controller, trials, model, **options):
        if controller == "random":
            raise robotctl.ArmFault("It hit the table.")
        models[controller] = model
        done = trials - (controller == "servo")
        return dataclasses.replace(evaluation, controller=controller, objects="own", rig="own", trials=done)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(robotctl, "evaluate", evaluate)
    return models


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


def test_a_model_goes_to_the_controllers_that_it_suits(runs):
    policy = WEIGHTS / "policy.safetensors"
    for controller, compare in (("mpc", ["slq"]), ("policy", ["mpc-probability"])):
        with pytest.raises(robotctl.RobotctlError, match=r"predicts nothing|cannot use"):
            evaluating.evaluate(controller=controller, compare=compare, model=policy)
    assert not runs
    evaluating.evaluate(controller="mpc", compare=["policy", "dqn"], model=policy)
    assert runs == {"mpc": None, "policy": policy, "dqn": None}


def test_no_finished_run_is_lost_and_none_follows_one_that_was_ended(runs, capsys):
    with pytest.raises(robotctl.ArmFault):
        evaluating.evaluate(controller="still", compare=["random"], as_json=True)
    evaluating.evaluate(controller="still", compare=["servo", "to-goal"], as_json=True)
    summary = json.loads(capsys.readouterr().out)
    assert list(runs) == ["still", "servo"]
    assert summary["report"] == "robotctl-eval/point-own-still-2.html"
    assert "<th>servo<td>99" in Path(summary["report"]).read_text()
    assert Path("robotctl-eval/point-own-still.html").read_text().count("<polyline") == 1


def test_the_report_needs_no_package_whose_version_it_gives(evaluation, tmp_path, monkeypatch):
    monkeypatch.setattr(report, "PACKAGES", ("not-installed", "numpy"))
    robotctl.write_report([evaluation], tmp_path / "report.html")
    assert f"numpy {np.__version__}" in (tmp_path / "report.html").read_text()


def test_names_stay_text_and_tasks_must_match(evaluation, tmp_path):
    named = dataclasses.replace(evaluation, objects="<script>", rig_settings={"objects": "<script>"})
    robotctl.write_report([named], tmp_path / "report.html")
    assert "<script>" not in (tmp_path / "report.html").read_text()
    with pytest.raises(robotctl.RobotctlError, match="same tasks"):
        robotctl.write_report([evaluation, named], tmp_path / "report.html")

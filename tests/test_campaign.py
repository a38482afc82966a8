from pathlib import Path

import pytest
from million import small_rig
from recordings import counting, image_folder, pictures

import robotctl
from robotctl import RobotctlError
from robotctl.campaign import run as campaign
from robotctl.campaign.plan import load_plan
from robotctl.campaign.run import run_campaign
from robotctl.collect.ledger import Ledger

EXAMPLES = sorted(Path(__file__).parents[1].glob("launch/campaigns/*.toml"))
WHOLE = """
out = "results"
[collect.play]
robot = "rigs/rig.toml"
objects = ["flat-dev"]
episodes = 2
actions = 20
[train]
minutes = 0.01
[evaluate.point]
objects = "flat-dev"
controller = "still"
trials = 1
seed = 1
"""


@pytest.fixture
def file(tmp_path):
    small_rig(tmp_path / "rigs")
    return tmp_path / "campaign.toml"


def test_a_campaign_resumes_and_repeats_only_what_a_change_affects(file, monkeypatch):
    calls, folder = [], file.parent / "results"

    def spy(name, real):
        def called(*given, **named):
            calls.append(name)
            if calls == ["collect", "train", "evaluate"]:
                raise KeyboardInterrupt
            return real(*given, **named)

        return called

    monkeypatch.setattr(campaign, "collect_episodes", spy("collect", campaign.collect_episodes))
    monkeypatch.setattr("robotctl.models.training.train", spy("train", robotctl.train))
    monkeypatch.setattr(campaign, "evaluate", spy("evaluate", campaign.evaluate))
    file.write_text(WHOLE)
    with pytest.raises(KeyboardInterrupt):
        run_campaign(file, workers=1)
    results = run_campaign(file, workers=1)
    assert run_campaign(file, workers=1) == results
    assert calls == ["collect", "train", "evaluate", "evaluate"]
    assert (results["collect.play"]["frames"], results["train"]["episodes"]) == (42, 2)
    assert (results["evaluate.point"]["success_2cm"], (folder / "point.html").exists()) == (0, True)
    assert next(iter(robotctl.Dataset(folder / "play"))).rig.options["objects"] == ["flat-dev"]

    first_model = (folder / "model.safetensors").read_bytes()
    file.write_text(WHOLE.replace("episodes = 2", "episodes = 3"))
    run_campaign(file, workers=1)
    assert calls[4:] == ["collect", "train"]  # `still` uses no model.
    assert (folder / "model.safetensors").read_bytes() != first_model

    file.write_text(WHOLE.replace('["flat-dev"]', '["blobs"]'))
    with pytest.raises(RobotctlError, match=r"collect\.play .* give the step a new name"):
        run_campaign(file)


def test_hours_count_across_runs(file, monkeypatch):
    def spent_s(ledger):
        if ledger.done.episodes == 3 and not ledger.held:
            raise KeyboardInterrupt
        return 1000.0 * ledger.done.episodes + 1

    monkeypatch.setattr(Ledger, "spent_s", property(spent_s))
    file.write_text('[collect.a]\nrobot = "rigs/rig.toml"\nhours = 1\nactions = 1\nresets = false')
    with pytest.raises(KeyboardInterrupt):
        run_campaign(file)
    assert [run_campaign(file)["collect.a"]["episodes"] for _ in range(2)] == [5, 5]


def test_trials_use_the_model_that_was_trained_and_no_other_model_is_lost(file, monkeypatch):
    def evaluate(suite, objects, controller, trials, model, **_):
        raise RobotctlError(f"{controller} got {model.relative_to(file.parent)}")

    monkeypatch.setattr(campaign, "evaluate", evaluate)
    file.write_text(WHOLE.replace("still", "MPC"))
    (own := file.parent / "results" / "model.safetensors").parent.mkdir()
    own.write_text("mine")
    with pytest.raises(RobotctlError, match="would be lost"):
        run_campaign(file)
    own.unlink()
    with pytest.raises(RobotctlError, match=r"^evaluate.point: mpc got results/model.safetensors"):
        run_campaign(file, workers=1)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("trials", "trails", "evaluate.point.trails: unknown key"),
        ('"still"', '"stil"', "evaluate.point .* Unknown controller"),
        ("minutes = 0.01", 'arch = "big"', "train .* Unknown arch"),
        ("minutes = 0.01", 'size = "small"', "train .* Only video models"),
        ('"still"', '"mpc-probability"', "evaluate.point .* cannot use a rigid model"),
        ("minutes = 0.01", 'data = "nowhere"', "no episodes in"),
        ('["flat-dev"]', '"household"', "kept for testing"),
        ("episodes = 2", "", "Say when to stop"),
        ("rigs/rig", "rigs/gone", "no rig file"),
        ("[collect.play]", "[collect]", r"as in \[collect.first\]"),
        ("[collect.play]", '[collect."../up"]', "should match pattern"),
        ('"results"', '"s3://bucket"', "out must be a folder"),
        (WHOLE, "", "no steps"),
    ],
)
def test_a_mistake_in_any_step_is_named_before_the_first_begins(file, old, new, message):
    file.write_text(WHOLE.replace(old, new))
    with pytest.raises(RobotctlError, match=message):
        run_campaign(file)
    assert sorted(path.name for path in file.parent.iterdir()) == ["campaign.toml", "rigs"]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (WHOLE, {"device": "gpu"}, "Unknown device"),
        (WHOLE.replace("episodes = 2", "episodes = 2\nresets = false"), {"workers": 0}, "workers is 0"),
        (WHOLE, {"out": Path("s3://robots/results")}, "local folder"),
        (WHOLE.replace("minutes = 0.01", 'arch = "cdna"').replace("still", "slq"), {}, "slq cannot use a cdna"),
        (WHOLE.replace("minutes = 0.01", 'arch = "cdna"\ndata = "set"'), {}, "set was imported"),
        ('[train]\ndata = "set"', {}, "set was imported"),
    ],
    ids=["device", "workers", "out", "controller", "mixed data", "uncalibrated data"],
)
def test_steps_and_options_that_do_not_go_together_are_refused_at_once(file, text, options, message):
    robotctl.import_episodes(image_folder(file.parent / "run", pictures(3), counting(2)), file.parent / "set")
    file.write_text(text)
    with pytest.raises(RobotctlError, match=message):
        run_campaign(file, dry_run=True, **options)


def test_a_file_from_windows_in_capitals_means_the_same(file):
    file.write_text(WHOLE)
    plain = load_plan(file)
    file.write_text(WHOLE.replace("[train]\nminutes", "[Train]\nMINUTES"), encoding="utf-8-sig", newline="\r\n")
    assert load_plan(file) == plain


def test_the_examples_load_and_the_command_lists_their_steps_without_torch(cli, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    assert [bool(load_plan(path).train) for path in EXAMPLES] == [True] * 3
    done = cli("run", EXAMPLES[0].with_name("quick.toml"), "--dry-run", "--json")
    assert list(done.json()) == ["collect.play", "train", "evaluate.pose"]
    assert {"numpy", "torch"} & set(done.stderr.split()) == {"numpy"}

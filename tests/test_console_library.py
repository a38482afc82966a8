"""The console's folder."""

import shutil

import pytest
from consoles import DISC, FREE

import robotctl
from robotctl.errors import DataError
from robotctl.teleop.library import Library


def test_the_library_lists_damage_and_reads_nothing_else(tmp_path, dataset):
    library = Library(tmp_path / "out", "sim")
    (tmp_path / "secret.json").write_text("{}")
    goal = robotctl.Goal([(DISC, FREE)])
    assert [library.keep_goal(goal).name for _ in range(2)] == ["goal-1.json", "goal-2.json"]
    shutil.copytree(dataset, library.folder / "mine")
    (library.folder / "pushes").mkdir()
    (library.folder / "pushes/push-1.zip").write_bytes(b"PK")
    contents = library.contents()
    assert "damaged" in contents["pushes"][0]["error"]
    assert contents["datasets"][0]["episodes"] == 6
    assert len(library.replay_episode("mine", 5)["frames"]) == 21
    with pytest.raises(DataError, match="no such episode"):
        library.replay_episode("mine", 6)
    for name in ("../../secret.json", str(tmp_path / "secret.json"), ".lock"):
        with pytest.raises(DataError, match="There is no"):
            library.find("goals", name)

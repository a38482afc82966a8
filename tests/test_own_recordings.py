"""A user's own video or images, with a CSV file of actions."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from recordings import assert_looks_like, clips, counting, image_folder, mp4, pictures

from robotctl import Dataset
from robotctl.data import importing
from robotctl.data.exporting import export_lerobot
from robotctl.data.formats.steps import read_steps
from robotctl.data.importing import import_episodes
from robotctl.errors import DataError


@pytest.mark.parametrize("rows", [11, 12])
def test_images_are_taken_in_natural_order_with_or_without_a_last_action(tmp_path, rows):
    (clip,) = clips(image_folder(tmp_path / "run", pictures(12), counting(rows)), tmp_path / "set")
    assert_array_equal(clip.frames, pictures(12))
    assert (clip.actions.tolist(), clip.states.shape) == ([[row + 0.5, -row] for row in range(11)], (12, 0))


def test_a_csv_may_name_the_images_and_divide_them_into_episodes(tmp_path):
    rows = [f"{'ab'[row // 3]},Frame_{4 - row}.PNG,{row},{row * 2},fine\n" for row in range(5)]
    source = image_folder(tmp_path / "run", pictures(6), "episode,file,action,state_x,note\n" + "".join(rows))
    first, second = clips(source, tmp_path / "set")
    assert_array_equal(np.concatenate([first.frames, second.frames]), pictures(5)[::-1])
    assert (second.actions.tolist(), second.states.tolist()) == ([[3]], [[6], [8]])


def test_a_long_video_becomes_episodes_that_lose_no_action(tmp_path, monkeypatch):
    monkeypatch.setattr(importing, "MAX_ACTIONS", 5)
    (tmp_path / "run.mp4").write_bytes(mp4(pictures(12), fps=25))
    (tmp_path / "run.csv").write_text(counting(11))
    parts = clips(tmp_path / "run.mp4", tmp_path / "set")
    assert np.concatenate([clip.actions[:, 1] for clip in parts]).tolist() == [-row for row in range(11)]
    for clip, start in zip(parts, (0, 5, 10), strict=True):
        assert_looks_like(clip.frames, pictures(12)[start : start + 6])
    assert import_episodes(tmp_path / "run.mp4", tmp_path / "set").already_there == 3
    assert export_lerobot(tmp_path / "set", tmp_path / "out").fps == 25


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffdx,dy\r\n0.5,-1\r\n\r\n2e-1, 3 \r\n,\r\n",
        "sep=;\nRun of Monday\n\ndx;dy\n0,5;-1\n0,2;3\n",
        "Frame\tTime (s)\tdx\tdy\n7\t0.1\t0.5\t-1\n8\t0.2\t0.2\t3\n9\t0.3\t\t\n",
        ',dx,dy\n0,"0.5",-1\n1,.2,+3\n',
        "# dx dy\n5.0e-01 -1.0e+00\n2.0e-01  3.0e+00\n",
        "0.5,-1\n0.2,3",
        "dx,dy,Remarks\n0.5,-1,checked\n0.2,3,\n",
        "reward,Action X,Action Y\n9,0.5,-1\n9,0.2,3\n",
        "dx,dy,note\n0.5,-1,\n0.2,3,slow; careful\n",
        'dx,dy,note\n0.5,-1,"a; b"\n0.2,3,"a | b"\n',
        'dx,dy\n"0,500","\u22121,000"\n"0,200","3,000"\n',
    ],
)
def test_a_csv_reads_the_same_however_it_was_saved(tmp_path, text):
    (tmp_path / "a.csv").write_bytes(text.encode())
    (steps,) = read_steps(tmp_path / "a.csv")
    assert steps.actions.tolist() == [[0.5, -1], [0.2, 3]]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (counting(5), "3 frames, but steps.CSV has 5 rows"),
        (counting(2, "dx,state"), "3 frames, but steps.CSV has 2 rows"),
        ("", "no numbers"),
        ("dx,dy\n1,nan\n1,2\n", "line 2 has 'nan' under 'dy'"),
        ("dx,dy\n1,\n1,2\n", "line 2 has '' under 'dy'"),
        ("dx;dy\n1,234;0.5\n1;2\n", "line 2 has '1,234'"),
        ('dx,dy\n"1,234",5\n1,2\n', "line 2 has '1,234'"),
        ("file,dx\nFrame_0.PNG,1\nFrame_1.PNG,1\n,2\n", "line 4 names no image"),
        ("dx,dy\nm,m\n1,2\n1,2\n", "line 2 has 'm'"),
        ("dx,dy\n0,5,1,5\n1,2\n", "line 2 has 4 values for 2 columns"),
        ("step,dx\n0,1\n2,1\n", "line 3 does not follow"),
        ("0,1\n0.1,0.2\n0.1,0.2\n", "could be names or actions"),
        ("episode,dx\n1,1\n2,1\n1,1\n", "line 4 returns"),
        ("frame,time\n0,0.1\n1,0.2\n", "no column holds actions"),
    ],
)
def test_a_doubtful_csv_is_refused_with_its_cause(tmp_path, text, words):
    with pytest.raises(DataError, match=words):
        import_episodes(image_folder(tmp_path / "run", pictures(3), text), tmp_path / "set")
    assert not Dataset(tmp_path / "set", allow_empty=True).shards


def test_a_video_of_an_unknown_codec_is_refused_with_its_cause(tmp_path):
    (tmp_path / "run.mp4").write_bytes(mp4(pictures(3)).replace(b"avc1", b"zzzz"))
    (tmp_path / "run.csv").write_text(counting(2))
    with pytest.raises(DataError, match="codec is unknown"):
        import_episodes(tmp_path / "run.mp4", tmp_path / "set")

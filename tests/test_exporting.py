"""LeRobot's format, out and back in. benchmarks/lerobot_proof.py meets the real lerobot."""

import json

import numpy as np
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from recordings import assert_looks_like, clips, counting, image_folder, numbers, pictures

from robotctl import Dataset
from robotctl.data.exporting import export_lerobot
from robotctl.data.formats import lerobot_writer, statistics
from robotctl.data.importing import import_episodes
from robotctl.errors import DataError


def test_an_export_has_lerobots_layout_and_loses_nothing(dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(lerobot_writer, "FILE_EPISODES", 2)
    monkeypatch.setattr(lerobot_writer, "FILES_PER_CHUNK", 2)
    export_lerobot(dataset, out := tmp_path / "out", fps=5)
    ours, table = list(Dataset(dataset).clips()), pq.read_table(sorted(out.glob("data/*/*.parquet")))
    info, stats = (json.loads((out / f"meta/{name}.json").read_text()) for name in ("info", "stats"))
    assert (out / "data/chunk-001/file-000.parquet").exists()
    assert set(info["features"]) == set(table.column_names) == set(stats)
    assert (info["total_frames"], table["index"].to_pylist()) == (126, list(range(126)))
    assert table["is_last"].to_pylist() == ([False] * 20 + [True]) * 6
    assert_allclose(table["timestamp"], np.tile(np.arange(21) / 5, 6), atol=1e-6)
    actions = np.array(table["action"].to_pylist())
    assert_allclose([stats["action"][key] for key in ("std", "q10")], [actions.std(0), np.quantile(actions, 0.1, 0)])
    colours = np.mean([clip.frames.mean((0, 1, 2)) for clip in ours], 0)[:, None, None] / 255
    assert_allclose(stats["observation.images.camera"]["mean"], colours, atol=0.005)
    for clip, back in zip(ours, clips(out, tmp_path / "back"), strict=True):
        for name in ("frames", "actions", "states"):
            assert_array_equal(getattr(back, name), getattr(clip, name))
    with pytest.raises(DataError, match="would be overwritten"):
        export_lerobot(dataset, out)


def test_exported_videos_keep_each_frame_with_its_episode(tmp_path, monkeypatch):
    monkeypatch.setattr(lerobot_writer, "FILE_S", 1)
    for run, frames in enumerate(np.split(pictures(15), 3)):
        image_folder(tmp_path / f"runs/{run}", frames, counting(4))
    import_episodes(tmp_path / "runs", tmp_path / "set")
    export_lerobot(tmp_path / "set", tmp_path / "out", video=True)
    videos = sorted((tmp_path / "out").glob("videos/*/*/*.mp4"))
    assert_looks_like(np.concatenate([c.frames for c in clips(tmp_path / "out", tmp_path / "back")]), pictures(15))
    videos[0].write_bytes(videos[1].read_bytes())
    with pytest.raises(DataError, match=r"no frame at 0\.500 s"):
        import_episodes(tmp_path / "out", tmp_path / "short")


@pytest.mark.parametrize(
    ("entries", "words"),
    [
        ({"codebase_version": "v2.1"}, "v2.1"),
        ({"storage_format": "lance"}, "Lance"),
        ({"total_episodes": 2}, "1 of its 2 episodes"),
        ({"data_path": "../a.parquet"}, "outside the dataset"),
    ],
)
def test_other_lerobot_layouts_are_refused_by_name(tmp_path, entries, words):
    import_episodes(image_folder(tmp_path / "run", pictures(3), counting(2)), tmp_path / "set")
    export_lerobot(tmp_path / "set", tmp_path / "out")
    info = tmp_path / "out/meta/info.json"
    info.write_text(json.dumps(json.loads(info.read_text()) | entries))
    with pytest.raises(DataError, match=words):
        import_episodes(tmp_path / "out", tmp_path / "back")


def test_a_failed_export_leaves_nothing(tmp_path):
    import_episodes(image_folder(tmp_path / "run", pictures(3, 65), counting(2)), tmp_path / "set")
    with pytest.raises(DataError, match="leave out --video"):
        export_lerobot(tmp_path / "set", tmp_path / "out", video=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["run", "set"]


def test_statistics_of_more_rows_than_are_kept(monkeypatch):
    monkeypatch.setattr(statistics, "SAMPLE_ROWS", 2000)
    rows, gathered = np.sort(numbers(50_000, 2), 0).astype(float) + 1e6, statistics.Statistics()
    for part in np.split(rows, 100):
        gathered.add(part, len(part))
    summary = gathered.summary()
    assert_allclose([summary["std"], summary["max"]], [rows.std(0), rows.max(0)])
    assert_allclose(summary["q90"], np.quantile(rows, 0.9, 0), rtol=0, atol=0.1)

"""Fixtures are written with the formats' own libraries. benchmarks/lerobot_proof.py meets the real lerobot."""

import csv
import io
import json
import os
import sys
from pathlib import Path

import av
import cv2
import h5py
import numpy as np
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from tfrecord.reader import tfrecord_loader
from tfrecord.writer import TFRecordWriter

import robotctl
from robotctl import Dataset
from robotctl.data import importing
from robotctl.data.check import check_dataset
from robotctl.data.exporting import export_lerobot
from robotctl.data.formats import lerobot_writer, statistics
from robotctl.data.formats.steps import read_steps
from robotctl.data.importing import import_episodes
from robotctl.data.show import show_dataset
from robotctl.errors import DataError
from robotctl.models.windows import Windows

REAL = Path(os.environ.get("ROBOTCTL_REAL_DATA", Path(__file__).parents[2] / "shared" / "data"))
needs_real_files = pytest.mark.skipif(not REAL.is_dir(), reason="set ROBOTCTL_REAL_DATA to real recordings")


def pictures(count, width=64, height=64):
    """Reddish, and each with a bar of its own length, so that a swap of channels or of frames shows."""
    frames = np.full((count, height, width, 3), (200, 110, 30), np.uint8)
    for step, frame in enumerate(frames):
        frame[:16, : 4 * (step + 1)] = 250
    return frames


def numbers(rows, columns, seed=0):
    return np.random.default_rng(seed).normal(size=(rows, columns)).astype(np.float32)


def encoded(frame, kind="JPEG"):
    Image.fromarray(frame).save(content := io.BytesIO(), kind, quality=98, subsampling=0)
    return content.getvalue()


def mp4(frames, fps=10):
    with av.open(content := io.BytesIO(), "w", "mp4") as video:
        stream = video.add_stream("libx264", fps, {"crf": "5", "threads": "1"})
        stream.height, stream.width = frames.shape[1:3]
        for frame in [*(av.VideoFrame.from_ndarray(frame, "rgb24") for frame in frames), None]:
            video.mux(stream.encode(frame))
    return content.getvalue()


def assert_looks_like(frames, wanted):
    errors = np.abs(frames[:, None].astype(int) - wanted).mean((2, 3, 4))
    assert errors.argmin(1).tolist() == list(range(len(wanted)))
    assert errors.diagonal().max() < 5


def clips(source, out, **options):
    import_episodes(source, out, **options)
    return list(Dataset(out).clips())


def write_records(path, examples):
    path.parent.mkdir(exist_ok=True)
    writer = TFRecordWriter(str(path))
    for example in examples:
        writer.write({k: (v, "byte") if isinstance(v, bytes) else (v.tolist(), "float") for k, v in example.items()})
    writer.close()
    return path


def bair(seed):
    example = {}
    for step, frame in enumerate(pictures(12)):
        example[f"{step}/image_aux1/encoded"] = frame.tobytes()
        example[f"{step}/image_main/encoded"] = (~frame).tobytes()
        example[f"{step}/action"] = numbers(12, 4, seed)[step]
        example[f"{step}/endeffector_pos"] = numbers(12, 3, seed)[step]
    return example


def image_folder(folder, frames, table):
    folder.mkdir(parents=True)
    for step, frame in enumerate(frames):
        (folder / f"Frame_{step}.PNG").write_bytes(encoded(frame, "PNG"))
    (folder / "steps.CSV").write_text(table)
    return folder


def counting(rows, header="dx,dy"):
    return header + "\n" + "".join(f"{row}.5,-{row}\n" for row in range(rows))


def test_google_push_stops_at_the_first_missing_image(tmp_path):
    frames, poses, commands = pictures(12, 80, 64), numbers(12, 5), numbers(12, 5, 1)
    example = {f"move/{step}/image/encoded": encoded(frames[step]) for step in range(12)}
    example |= {f"move/{step}/endeffector/vec_pitch_yaw": poses[step] for step in range(12)}
    example |= {f"move/{step}/commanded_pose/vec_pitch_yaw": commands[step] for step in range(12)}
    cut = [{key: value for key, value in example.items() if key != f"move/{gap}/image/encoded"} for gap in (4, 1, 0)]
    source = write_records(tmp_path / "push_train.tfrecord-00000-of-00264", [example, *cut])
    assert import_episodes(source, tmp_path / "set", size=32).too_short == 2
    whole, short = Dataset(tmp_path / "set").clips()
    assert_looks_like(whole.frames[2:], frames[2:, :, 8:72].reshape(-1, 32, 2, 32, 2, 3).mean((2, 4)))
    assert_array_equal(whole.actions, commands[:11])
    assert_array_equal(short.states, poses[:4])


def test_bair_keeps_cameras_and_splits_apart(tmp_path):
    write_records(tmp_path / "train/traj_10_to_10.tfrecords", [bair(2)])
    write_records(tmp_path / "train/traj_8_to_9.tfrecords", [bair(0), bair(1)])
    for seed, clip in enumerate(clips(tmp_path / "train", tmp_path / "front")):
        assert_array_equal(clip.frames, pictures(12))
        assert_array_equal(clip.actions, numbers(12, 4, seed)[:11])
        assert_array_equal(clip.states, numbers(12, 3, seed))
    assert seed == 2
    assert_array_equal(clips(tmp_path / "train", tmp_path / "top", camera="Image_Main")[0].frames, ~pictures(12))
    with pytest.raises(DataError, match="choose --camera from image_aux1, image_main"):
        import_episodes(tmp_path / "train", tmp_path / "side", camera="side")
    write_records(tmp_path / "test/traj_0_to_0.tfrecords", [bair(3)])
    with pytest.raises(DataError, match="splits test, train"):
        import_episodes(tmp_path, tmp_path / "all")


@pytest.mark.parametrize("damage", [lambda b: b[:-2000], lambda b: b[:-2000] + b"junk" + b[-1996:]])
def test_a_damaged_record_is_named_and_the_import_resumes(tmp_path, damage):
    source = write_records(tmp_path / "a.tfrecords", [bair(0), bair(1), bair(2)])
    source.write_bytes(damage(whole := source.read_bytes()))
    with pytest.raises(DataError, match=r"a\.tfrecords: record 2"):
        import_episodes(source, tmp_path / "set")
    source.write_bytes(whole)
    done = import_episodes(source, tmp_path / "set")
    assert (done.already_there, done.added, done.episodes) == (2, 1, 3)
    assert [clip.index for clip in Dataset(tmp_path / "set").clips()] == [0, 1, 2]


@pytest.mark.parametrize("order", ["RGB", "BGR"])
@pytest.mark.parametrize("encoding", ["mp4", "jpg"])
def test_robonet_comes_out_as_rgb(tmp_path, encoding, order):
    stored = np.ascontiguousarray(pictures(12)[..., :: 1 if order == "RGB" else -1])
    with h5py.File(tmp_path / "traj0.hdf5", "w") as file:
        file["env/state"], file["policy/actions"] = numbers(12, 5), numbers(10, 4)
        file["env"].attrs.update(n_cams=2, cam_encoding=encoding)
        for camera, frames in enumerate([~stored, stored]):
            jpegs = {f"frame{step}": cv2.imencode(".jpg", frame)[1] for step, frame in enumerate(frames)}
            for key, array in (
                {"frames": np.frombuffer(mp4(frames), np.uint8)} if encoding == "mp4" else jpegs
            ).items():
                file.create_dataset(f"env/cam{camera}_video/{key}", data=array).attrs["image_format"] = order
    (clip,) = clips(tmp_path, tmp_path / "set", camera="cam1")
    assert_looks_like(clip.frames, pictures(11))
    assert_array_equal(clip.actions, np.c_[numbers(10, 4), np.zeros(10)])
    assert_array_equal(clip.states, numbers(12, 5)[:11])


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


@pytest.mark.parametrize("name", ["a.tfrecords", "a.hdf5", "a.mp4", "a/meta/info.json", "a.txt"])
@pytest.mark.parametrize("content", [b"", b"{}", b"[junk" * 99])
def test_junk_is_refused(tmp_path, name, content):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_bytes(content)
    (tmp_path / "a.csv").write_text(counting(3))
    with pytest.raises(DataError, match=r"Cannot import|nothing to import|no episode"):
        import_episodes(tmp_path, tmp_path / "set")


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    (tmp_path / "a.hdf5").touch()
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(DataError, match=r"\[formats\]"):
        import_episodes(tmp_path, tmp_path / "set")


def test_episodes_of_another_kind_do_not_join_a_dataset(tmp_path, dataset):
    import_episodes(first := image_folder(tmp_path / "a", pictures(3), counting(2)), tmp_path / "set")
    wide = image_folder(tmp_path / "b", pictures(3, 96), counting(2))
    for source in (wide, image_folder(tmp_path / "c", pictures(3), counting(2, "dy,dx"))):
        with pytest.raises(DataError, match="--size"):
            import_episodes(source, tmp_path / "set")
    assert import_episodes(wide, tmp_path / "set", size="64x64").episodes == 2
    with pytest.raises(DataError, match="holds collected episodes"):
        import_episodes(first, dataset)
    with pytest.raises(DataError, match="episodes of one kind"):
        Windows([dataset, tmp_path / "set"], 2)


def test_an_imported_set_serves_all_that_needs_no_calibration(tmp_path, cli):
    image_folder(tmp_path / "run", pictures(4), "push $\\oops$\n1\n2\n3\n")
    assert cli("data", "import", "run", "--out=set", "--json").json().items() >= {"episodes": 1, "frames": 4}.items()
    assert cli("data", "export", "set", "--out=out", "--json").json().items() >= {"episodes": 1, "frames": 4}.items()
    folder = tmp_path / "set"
    assert (Dataset(folder).info().imported_from, check_dataset(folder).ok) == (["images"], True)
    assert show_dataset(folder, tmp_path / "pictures").coverage.exists()
    assert Windows(folder, 3)[1]["actions"].tolist() == [[2], [3]]
    assert clips(tmp_path / "out", tmp_path / "back")[0].actions.tolist() == [[1], [2], [3]]
    for needs_one in (lambda: list(Dataset(folder)), lambda: robotctl.train(folder, tmp_path / "m.safetensors")):
        with pytest.raises(DataError, match="no calibration"):
            needs_one()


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


@needs_real_files
def test_a_tfrecord_that_tensorflow_wrote(tmp_path):
    (source,) = REAL.glob("bridge/*.tfrecord*")
    ours = clips(source.parent, tmp_path, camera="image_1")
    assert len(ours) == 25
    for clip, example in zip(ours, tfrecord_loader(str(source), None), strict=True):
        assert_array_equal(clip.actions.ravel(), example["steps/action"][:63])
        last = cv2.imdecode(np.frombuffer(example["steps/observation/image_1"][-1], np.uint8), cv2.IMREAD_COLOR_RGB)
        assert np.abs(clip.frames[-1].astype(int) - last).mean() < 1


@needs_real_files
def test_a_real_video_and_real_images(tmp_path):
    actions = json.loads((REAL / "language_table/example.json").read_text())["actions"]
    with (tmp_path / "a.csv").open("w", newline="") as file:
        csv.writer(file).writerows(actions)
    (clip,) = clips(REAL / "language_table", tmp_path / "video", actions=tmp_path / "a.csv")
    assert clip.frames.shape == (18, 360, 640, 3)
    assert_array_equal(clip.actions, np.float32(actions))
    np.savetxt(tmp_path / "a.csv", np.diff(np.load(next(REAL.glob("robonet/*.npy"))), axis=0))
    (clip,) = clips(REAL / "robonet", tmp_path / "images", actions=tmp_path / "a.csv")
    assert_array_equal(clip.frames[10], Image.open(REAL / "robonet/penn_baxter_left_traj14_10.png"))

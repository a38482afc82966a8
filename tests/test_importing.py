"""Published datasets' formats, and what all imports share."""

import csv
import json
import os
import sys
from pathlib import Path

import cv2
import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image
from recordings import assert_looks_like, clips, counting, encoded, image_folder, mp4, numbers, pictures
from tfrecord.reader import tfrecord_loader
from tfrecord.writer import TFRecordWriter

import robotctl
from robotctl import Dataset
from robotctl.data import importing
from robotctl.data.check import check_dataset
from robotctl.data.importing import import_episodes
from robotctl.data.show import show_dataset
from robotctl.errors import DataError
from robotctl.models.windows import Windows

REAL = Path(os.environ.get("ROBOTCTL_REAL_DATA", Path(__file__).parents[2] / "shared" / "data"))
needs_real_files = pytest.mark.skipif(not REAL.is_dir(), reason="set ROBOTCTL_REAL_DATA to real recordings")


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


def test_the_episodes_of_a_lost_shard_come_back_under_their_numbers(tmp_path, monkeypatch):
    monkeypatch.setattr(importing, "SHARD_EPISODES", 1)
    source = write_records(tmp_path / "a.tfrecords", [bair(0), bair(1), bair(2)])
    before = [(clip.index, clip.actions.tolist()) for clip in clips(source, tmp_path / "set")]
    (tmp_path / "set/episodes-00000001.parquet").unlink()
    assert [(clip.index, clip.actions.tolist()) for clip in clips(source, tmp_path / "set")] == before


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
    with pytest.raises(DataError, match=r"96×64 frames, .* 64×64 frames; .* --size"):
        import_episodes(wide, tmp_path / "set")
    with pytest.raises(DataError, match=r"actions \(dy, dx\) .* actions \(dx, dy\) .* another --out"):
        import_episodes(image_folder(tmp_path / "c", pictures(3), counting(2, "dy,dx")), tmp_path / "set")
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

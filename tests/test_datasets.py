import io
import itertools
import json
import zlib
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageSequence
from torch.utils.data import DataLoader

from robotctl import Dataset, Move
from robotctl.data.check import check_dataset
from robotctl.data.frames import decode_frames, encode_frame
from robotctl.data.shard import write_shard
from robotctl.data.show import coverage, show_dataset
from robotctl.errors import DataError
from robotctl.models.windows import Windows
from robotctl.perception.images import encode_png


@pytest.fixture(scope="module")
def episodes(dataset):
    """Of 5, 6, 7 and 8 frames."""
    return [
        replace(each, observations=each.observations[: 5 + each.index], commands=each.commands[: 4 + each.index])
        for each in itertools.islice(Dataset(dataset), 4)
    ]


@pytest.fixture
def folder(episodes, tmp_path):
    """Episodes 0 and 1 share a shard, and 2 and 3 have one each."""
    for part in (episodes[:2], episodes[2:3], episodes[3:]):
        write_shard(tmp_path / "set", part)
    return tmp_path / "set"


def shard(folder, first):
    return folder / f"episodes-{first:08d}.parquet"


def rewrite(path, change=lambda table: table, footer=lambda entries: entries):
    """Write a shard again, with nothing of ours."""
    with pq.ParquetFile(path) as file:
        tables = [change(file.read_row_group(group)) for group in range(file.num_row_groups)]
        entries = footer({key: file.metadata.metadata[key] for key in (b"robotctl", b"calibration")})
    with pq.ParquetWriter(path, tables[0].schema) as writer:
        for table in tables:
            writer.write_table(table)
        writer.add_key_value_metadata(entries)


def with_column(name, change):
    def changed(table):
        values = pa.array([change(value) for value in table[name].to_pylist()], table[name].type)
        return table.set_column(table.schema.get_field_index(name), name, values)

    return changed


@given(st.integers(1, 40), st.integers(1, 40), st.integers(1, 20), st.integers(0, 99))
def test_frames_are_valid_pngs_and_any_png_is_read(width, height, count, seed):
    frames = np.random.default_rng(seed).integers(256, size=(count, height, width, 3), dtype=np.uint8)
    ours, deflated = list(map(encode_frame, frames)), list(map(encode_png, frames))
    Image.open(io.BytesIO(ours[0])).verify()
    assert len(zlib.decompress(ours[0][41:-16])) == height * (1 + 3 * width)
    assert_array_equal(Image.open(io.BytesIO(ours[0])), frames[0])
    for pngs in (ours, deflated, ours[:1] + deflated[1:]):
        assert_array_equal(decode_frames(pa.chunked_array([[b"before", *pngs]])[1:], width, height), frames)


def test_shards_with_deflated_frames_and_no_footer_checksum_still_open(folder, episodes):
    rewrite(shard(folder, 0), with_column("frame_png", lambda png: encode_png(np.asarray(Image.open(io.BytesIO(png))))))
    assert check_dataset(folder).ok
    assert_array_equal(next(iter(Dataset(folder))).observations[3].frame, episodes[0].observations[3].frame)


def test_check_names_each_damaged_shard(folder, cli):
    assert cli("data", "check", folder, "--json").json().items() >= {"ok": True, "episodes": 4, "frames": 26}.items()
    content = shard(folder, 0).read_bytes()
    shard(folder, 0).write_bytes(content[:900] + b"junk" + content[904:])
    shard(folder, 2).write_bytes(shard(folder, 2).read_bytes()[:-9])
    shard(folder, 7).symlink_to("unmounted")
    done = cli("data", "check", folder)
    assert done.returncode == 1
    assert [shard(folder, first).name in done.stdout for first in (0, 2, 3, 7)] == [True, True, False, True]
    assert "1 episode and 8 frames are whole" in done.stdout


def test_no_flipped_bit_goes_unseen_unless_it_changes_nothing(episodes, tmp_path):
    def contents():
        (only,) = Dataset(tmp_path).shards
        return only.header, only.calibration(), [table.to_pylist() for table in only.tables()]

    write_shard(tmp_path, [replace(episodes[0], observations=episodes[0].observations[:2], commands=[Move(0, 0.01)])])
    path, rng = shard(tmp_path, 0), np.random.default_rng(0)
    whole, content = contents(), path.read_bytes()
    footer = len(content) - pq.read_metadata(path).serialized_size
    for place in [*rng.integers(len(content), size=30), *rng.integers(footer - 1000, footer + 2000, 120)]:
        path.write_bytes(content[:place] + bytes([content[place] ^ 1 << rng.integers(8)]) + content[place + 1 :])
        assert not check_dataset(tmp_path).ok or contents() == whole, place


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (with_column("frame_png", lambda png: png[:-500]), "an image is damaged"),
        (with_column("frame_png", lambda png: None), "damaged"),
        (with_column("frame_png", lambda png: encode_png(np.zeros((4, 4, 3), np.uint8))), "a frame is not"),
        (with_column("tip_table", lambda tip: [np.nan] * 3), "finite"),
        (with_column("episode", lambda index: 9), "another number"),
        (with_column("outcome", lambda outcome: "fine"), "Outcome"),
        (lambda table: table.drop_columns("contact"), "columns"),
    ],
)
def test_check_finds_wrong_content_under_good_checksums(folder, change, words):
    rewrite(shard(folder, 2), change)
    assert words in check_dataset(folder).damaged[shard(folder, 2).name]


def test_a_newer_format_is_refused_by_name(folder):
    rewrite(shard(folder, 2), footer=lambda entries: {"robotctl": json.dumps({"format_version": 2})})
    with pytest.raises(DataError, match=r"format_version is 2.*upgrade"):
        Dataset(folder)


def test_check_tells_duplicates_from_gaps_and_leftovers(folder, episodes):
    shard(folder, 2).rename(folder / ".episodes-00000002.parquet.0badf00d.partial")
    found = check_dataset(folder)
    assert (found.ok, found.missing, len(found.leftovers)) == (True, [(2, 2)], 1)
    write_shard(folder, episodes[1:3])
    found = check_dataset(folder)
    assert (found.ok, found.missing) == (False, [])
    assert found.duplicates == {1: [shard(folder, 0).name, shard(folder, 1).name]}


def test_windows_are_every_run_of_frames_once(folder, episodes):
    windows, clips = Windows(folder, 6), list(Dataset(folder).clips())
    wanted = [(1, 0), (2, 0), (2, 1), (3, 0), (3, 1), (3, 2)]
    assert [(window["episode"], window["start"]) for window in windows] == wanted
    streamed = list(itertools.islice(windows.stream(1, pool_bytes=2_000_000), 12))
    places = [(window["episode"], window["start"]) for window in streamed]
    assert sorted(places[:6]) == sorted(places[6:]) == wanted != places[:6]
    for window in [*windows, *streamed]:
        episode, start = window["episode"], window["start"]
        assert_array_equal(window["frames"], [seen.frame for seen in episodes[episode].observations[start:][:6]])
        assert_array_equal(window["actions"], clips[episode].actions[start:][:5])
        assert_array_equal(window["states"], clips[episode].states[start:][:6])
    chosen = Windows([folder], 3, stride=3, keep=lambda episode: episode % 2 == 0)
    assert [(window["episode"], window["start"]) for window in chosen] == [(0, 0), (2, 0), (2, 3)]
    with pytest.raises(DataError, match="No episode has 9 frames"):
        Windows(folder, 9)


def test_a_loader_never_skips_a_damaged_shard(folder):
    content = shard(folder, 2).read_bytes()
    shard(folder, 2).write_bytes(content[:900] + b"junk" + content[904:])
    for windows in (Windows(folder, 2), Windows(folder, 2).stream()):
        with pytest.raises(DataError, match=shard(folder, 2).name):
            list(itertools.islice(DataLoader(windows, 4), 100))


def test_loader_workers_read_from_s3_in_orders_of_their_own(s3, episodes):
    write_shard(s3, episodes)
    assert check_dataset(s3).frames == 26
    loader = DataLoader(Windows(s3, 2).stream(), 8, num_workers=2, timeout=300)
    first, second = itertools.islice(loader, 2)
    assert first["frames"].shape == (8, 2, 256, 256, 3)
    assert first["start"].tolist() != second["start"].tolist()


def test_show_draws_the_episodes_asked_for(folder, episodes, tmp_path):
    drawn = show_dataset(folder, tmp_path / "out", [3, 0])
    sheet = np.asarray(Image.open(drawn.sheet), float)
    assert sheet.shape == (2 * 194 - 2, 8 * 194 - 2, 3)
    last = np.asarray(Image.fromarray(episodes[3].observations[-1].frame).resize((192, 192), Image.Resampling.BOX))
    assert np.abs(sheet[20:192, -192:] - last[20:]).mean() < 2
    assert len(list(ImageSequence.Iterator(Image.open(drawn.animation)))) == 8
    assert Image.open(drawn.coverage).format == "PNG"
    with pytest.raises(DataError, match="no episode 4"):
        show_dataset(folder, tmp_path / "out", [4])


def test_coverage_counts_pushes_and_not_travels(dataset):
    pushes = [
        (*seen.arm.tip_table[:2], command.dx_m, command.dy_m)
        for episode in Dataset(dataset)
        for seen, command in zip(episode.observations, episode.commands, strict=False)
        if isinstance(command, Move) and seen.arm.tip_table[2] < 0.05
    ]
    states, actions = coverage(Dataset(dataset).shards)
    assert_allclose(np.c_[states[:, :2], actions[:, :2]], pushes, atol=1e-7)

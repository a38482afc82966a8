"""The half of lerobot_proof.py that runs in lerobot's environment, which has no robotctl."""

import sys
from pathlib import Path

import numpy as np
from lerobot.datasets import LeRobotDataset
from lerobot.datasets.dataset_tools import delete_episodes
from loader import frames_per_s, shuffled

CAMERA, FPS, WINDOW = "observation.images.camera", 10, 12


def as_bytes(image: object) -> np.ndarray:
    return np.moveaxis(np.round(np.asarray(image) * 255), -3, -1)


def check(root: Path, truth: dict[str, np.ndarray]) -> None:
    dataset = LeRobotDataset("local/proof", root)
    np.testing.assert_equal(
        (dataset.num_frames, dataset.num_episodes), (len(truth["actions"]), truth["episodes"][-1] + 1)
    )
    errors = []
    for index, frame in zip(truth["picks"].tolist(), truth["frames"], strict=True):
        item = dataset[index]
        np.testing.assert_array_equal(item["action"], truth["actions"][index])
        np.testing.assert_array_equal(item["observation.state"], truth["states"][index])
        np.testing.assert_equal(int(item["episode_index"]), truth["episodes"][index])
        np.testing.assert_equal(item["task"], "Push objects on a table.")
        errors.append(np.abs(as_bytes(item[CAMERA]) - frame).mean())
    np.testing.assert_array_less(errors, 5 if dataset.meta.video_keys else 1e-9)
    stats = dataset.meta.stats
    np.testing.assert_allclose(stats["action"]["std"], truth["actions"].astype(float).std(0))
    np.testing.assert_allclose(stats[CAMERA]["mean"].ravel(), truth["frames"].mean((0, 1, 2)) / 255, atol=0.01)
    print(f"{root.name}: lerobot reads {len(errors)} frames, off by at most {max(errors):.2f} of 255 on average")


def race(root: Path, seconds: float) -> None:
    times_s = [step / FPS for step in range(WINDOW)]
    deltas = {CAMERA: times_s, "observation.state": times_s, "action": times_s[:-1]}
    dataset = LeRobotDataset("local/proof", root, delta_timestamps=deltas, return_uint8=True)
    backend = dataset._video_backend if dataset.meta.video_keys else "PNG"
    print(f"{root.name}: lerobot ({backend}) {frames_per_s(shuffled(dataset), WINDOW, seconds):,.0f} frames/s")


def write(root: Path, truth: dict[str, np.ndarray], kind: str) -> None:
    """Three episodes of 8 frames, by lerobot's own writer."""
    features = {
        CAMERA: {"dtype": kind, "shape": truth["first"].shape[1:], "names": ["height", "width", "channels"]},
        "observation.state": {"dtype": "float32", "shape": (3,), "names": {"axes": ["x", "y", "z"]}},
        "action": {"dtype": "float32", "shape": (3,), "names": ["dx", "dy", "lifted"]},
    }
    dataset = LeRobotDataset.create("local/theirs", 30, features, root, use_videos=kind == "video")
    for index, frame in enumerate(truth["first"]):
        vectors = {"observation.state": truth["states"][index], "action": truth["actions"][index]}
        dataset.add_frame({CAMERA: frame, **vectors, "task": "Push."})
        if index % 8 == 7:
            dataset.save_episode()
    dataset.finalize()


if __name__ == "__main__":
    scratch, seconds = Path(sys.argv[1]), float(sys.argv[2])
    truth = dict(np.load(scratch / "truth.npz"))
    for kind in ("image", "video"):
        check(scratch / kind, truth)
        race(scratch / kind, seconds)
        write(scratch / f"their-{kind}", truth, kind)
        edited = delete_episodes(LeRobotDataset("local/proof", scratch / f"small-{kind}"), [0], scratch / f"cut-{kind}")
        np.testing.assert_equal(edited.num_episodes, 1)
        print(f"{kind}: lerobot's editing tools take the export", flush=True)

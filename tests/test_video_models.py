import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch.nn import functional

from robotctl.data.clip import Clip
from robotctl.errors import ModelError
from robotctl.models.checkpoint import load_model, save_model
from robotctl.models.video.config import ARCHS, video_config
from robotctl.models.video.course import true_share, unroll
from robotctl.models.video.frames import Frames
from robotctl.models.video.motion import Motion, convolve, warp
from robotctl.models.video.network import ConvLstm
from robotctl.models.video.predictor import VideoPredictor

SIDE = 16


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def network(arch, **fields):
    model = VideoPredictor(video_config(arch, **{"side_px": SIDE} | fields)).eval()
    model.mixed_precision = False
    return model


def clip(frames=2, width=48, height=32, actions=3, states=3):
    rng = np.random.default_rng(0)
    images = rng.integers(0, 256, (frames, height, width, 3), np.uint8)
    return Clip(images, rng.normal(size=(frames - 1, actions)), rng.normal(size=(frames, states)))


def shift_kernel(right, down):
    kernel = torch.zeros(5, 5)
    kernel[2 - down, 2 - right] = 1
    return kernel.flatten()


def only(layer, layers):
    return functional.one_hot(torch.full((1, SIDE, SIDE), layer), layers).permute(0, 3, 1, 2).float()


def shifts(right, down):
    """The same motion, made in each of the three ways."""
    kernel, scratch = shift_kernel(right, down), torch.zeros(1, 3, SIDE, SIDE)
    affine = torch.tensor([[1, 0, -2 * right / SIDE], [0, 1, -2 * down / SIDE]])
    return [
        Motion(only(3, 4), scratch, kernels=torch.stack([shift_kernel(0, 1), kernel])[None]),
        Motion(only(1, 2), kernels=kernel[None, :, None, None].expand(1, 25, SIDE, SIDE)),
        Motion(only(2, 3), scratch, affines=affine[None, None]),
    ]


@pytest.mark.parametrize("motion", shifts(2, -1), ids=["cdna", "dna", "stp"])
def test_a_shift_moves_the_image_and_the_designated_pixel_alike(motion):
    images, maps = torch.rand(1, 3, SIDE, SIDE), torch.zeros(1, 1, SIDE, SIDE)
    maps[..., 7, 4] = 1
    assert_allclose(motion.draw(images, images)[..., :-1, 2:], images[..., 1:, :-2], atol=1e-5)
    assert motion.carry(maps, maps)[0, 0, 6, 6] == pytest.approx(1, abs=1e-4)


def test_a_quarter_turn_is_numpys():
    images = torch.rand(2, 3, SIDE, SIDE)
    turned = warp(images, torch.tensor([[0.0, -1, 0], [1, 0, 0]]).expand(2, 1, 2, 3))[:, :, 0]
    assert_allclose(turned, np.rot90(images, axes=(2, 3)), atol=1e-5)


def test_blended_kernels_equal_convolving_with_each_and_masking():
    images, background, scratch = torch.rand(3, 1, 3, SIDE, SIDE)
    kernels, masks = torch.randn(1, 4, 25).softmax(2), torch.randn(1, 6, SIDE, SIDE).softmax(1)
    padded = functional.pad(images, (2,) * 4, "replicate").transpose(0, 1)
    layers = [background[0], scratch[0], *functional.conv2d(padded, kernels.view(4, 1, 5, 5)).transpose(0, 1)]
    expected = sum(layer * mask for layer, mask in zip(layers, masks[0], strict=True))
    assert_allclose(Motion(masks, scratch, kernels).draw(images, background)[0], expected, atol=1e-5)


def test_the_convolutions_own_gradient_matches_finite_differences():
    images, kernels = torch.rand(2, 2, 3, 4).double(), torch.rand(2, 9, 3, 4).double()
    assert torch.autograd.gradcheck(convolve, (images.requires_grad_(), kernels.requires_grad_()))


def test_a_pixel_that_is_copied_twice_or_painted_over_still_has_probability_one():
    maps = torch.zeros(1, 1, SIDE, SIDE)
    maps[..., 7, 7] = 1
    masks = torch.where(torch.arange(SIDE) < 8, only(0, 3), only(2, 3))
    copied = Motion(masks, torch.zeros(1, 3, SIDE, SIDE), shift_kernel(2, 0)[None, None]).carry(maps, maps)
    assert_allclose(copied[0, 0, 7, [7, 9]], 0.5, atol=1e-5)
    painted = Motion(only(1, 3), torch.zeros(1, 3, SIDE, SIDE), shift_kernel(2, 0)[None, None]).carry(maps, maps)
    assert_allclose(painted, maps)


def test_the_convolutional_lstm_on_one_pixel_is_torchs_cell():
    ours, theirs = ConvLstm(3, 4, 1), torch.nn.LSTMCell(3, 4)
    order = torch.arange(16).view(4, 4)[[0, 2, 1, 3]].flatten()
    with torch.no_grad():
        theirs.weight_ih[:], theirs.weight_hh[:] = ours.gates.weight[order, :, 0, 0].split([3, 4], 1)
        theirs.bias_ih[:], theirs.bias_hh[:] = ours.gates.bias[order], torch.tensor([0, 1, 0, 0]).repeat_interleave(4)
        memory, expected = None, None
        for inputs in torch.randn(3, 2, 3):
            memory, expected = ours(inputs[..., None, None], memory)[1], theirs(inputs, expected)
    assert_allclose(torch.stack(memory).flatten(2), torch.stack(expected[::-1]), atol=1e-6)


def test_the_published_cdna_has_the_papers_size():
    model = VideoPredictor(video_config("cdna", "published"))
    assert sum(weights.numel() for weights in model.parameters()) == pytest.approx(8.3e6, rel=0.01)
    assert [true_share(0), true_share(900 * np.log(900))] == pytest.approx([900 / 901, 0.5])


@pytest.mark.parametrize("size", ["small", "published"])
@pytest.mark.parametrize("arch", ARCHS)
def test_probability_is_conserved_and_futures_in_a_batch_are_independent(arch, size):
    model, actions = network(arch, size=size, side_px=8), torch.randn(2, 3, 3)
    with torch.inference_mode():
        together = alone = model.begin(clip(), np.array([[20.3, 11.0], [0, 31]]))
        for action in actions:
            together, alone = model.step(together, action), model.step(alone, action[1:2])
            assert_allclose(together.maps.sum((2, 3)), 1, atol=1e-5)
            assert together.maps.min() >= 0
            assert_allclose(together.motions[-1].masks.sum(1), 1, atol=1e-5)
    assert_allclose(together.images[1], alone.images[0], atol=1e-4)
    assert not torch.allclose(together.images[0], together.images[1], atol=1e-6)
    assert model.decode(together).shape == (3, 32, 48, 3)


@pytest.mark.parametrize("arch", ARCHS)
def test_flow_is_where_each_pixel_would_go_as_the_designated_one(arch):
    model, pixels = network(arch), np.array([[3, 12], [9, 5]])
    with torch.inference_mode():
        state = model.begin(clip(width=SIDE, height=SIDE), pixels)
        for action in torch.randn(3, 1, 3):
            state = model.step(state, action)
        flow_px = model.flow(state)[0]
    means = np.einsum("phw,chw->pc", state.maps[0], np.mgrid[:SIDE, :SIDE][::-1])
    assert_allclose(pixels + flow_px[pixels[:, 1], pixels[:, 0]], means, atol=0.03 if arch == "sna" else 1e-3)


@pytest.mark.parametrize("arch", ARCHS)
def test_training_sees_the_frames_that_planning_does_and_no_later_true_one(arch):
    model, episode = network(arch), clip(5, SIDE, SIDE)
    images = torch.tensor(episode.frames).permute(0, 3, 1, 2) / 255
    frames = Frames(images[None], *(model.tensor(values)[None] for values in (episode.actions, episode.states)))
    state = model.begin(episode.cut(0, 2))
    for action in frames.actions[0, 1:]:
        state = model.step(state, action[None])
    assert_allclose(unroll(model, frames)[:, -1].detach(), state.images.detach(), atol=1e-5)
    assert not torch.allclose(unroll(model, frames, torch.ones(1, 5, dtype=bool))[:, -1], state.images, atol=1e-2)


@pytest.mark.parametrize(("arch", "returns"), [("sna", True), ("cdna", False)])
def test_only_sna_brings_back_what_was_covered(arch, returns):
    model = network(arch)
    first = state = model.begin(clip(1))
    for layer in (1, 0):
        motion = Motion(only(layer, 3), torch.zeros(1, 3, SIDE, SIDE), shift_kernel(0, 0)[None, None])
        model.think = lambda images, robot, actions, memory, motion=motion: (motion, robot, memory)
        state = model.step(state, torch.zeros(1, 3))
    assert torch.equal(state.images, first.images) == returns


def test_bfloat16_stays_near_float32_and_gradients_reach_the_actions():
    model, actions, means = network("cdna"), torch.randn(4, 3, requires_grad=True), []
    for model.mixed_precision in (False, True):
        state = model.step(model.step(model.begin(clip(), np.array([[20.0, 11.0]])), actions), actions)
        means.append(state.maps.sum(2) @ torch.arange(float(SIDE)))
    assert_allclose(means[0].detach(), means[1].detach(), atol=0.02)
    assert torch.autograd.grad(means[1].sum(), actions)[0].abs().min() > 0


def test_the_state_model_is_fitted_exactly_and_survives_a_checkpoint(tmp_path):
    model, rng = network("stp", action_size=2, state_size=3), np.random.default_rng(0)
    actions, states = rng.normal(size=(50, 2)), np.c_[rng.normal(size=(50, 2)), np.full(50, 7.0)]
    model.adapt(actions, states, states + np.c_[0.5 * actions, np.zeros(50)])
    save_model(tmp_path / "stp.safetensors", model, {})
    loaded = load_model(tmp_path / "stp.safetensors", "cpu")
    start = Clip(clip(1).frames, np.empty((0, 2)), np.array([[1.0, 2, 7]]))
    state = loaded.step(loaded.begin(start), torch.tensor([[2.0, -2]]))
    assert_allclose(state.robot[0], [2, 1, 7], atol=1e-4)
    assert state.images.isfinite().all()
    with pytest.raises(ModelError, match="actions of 2 values and states of 3, but the clip has 3"):
        loaded.begin(clip())

"""The video networks as predictors. They read raw frames, and carry each designated pixel as a probability map."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from robotctl.arrays import Array, norm
from robotctl.data.clip import Clip
from robotctl.errors import ModelError
from robotctl.models.predictor import Points, Predictor
from robotctl.models.tensors import as_tensor, fast_dtype
from robotctl.models.video.config import CONTEXT, VideoConfig
from robotctl.models.video.motion import TRACE, Motion
from robotctl.models.video.network import Memory, Network
from robotctl.perception.mark import Spot
from robotctl.perception.scene import Scene
from robotctl.robot.rig import is_lowered

STATE_SIGMAS = 3.0
LONGEST_SLIDE_M = 0.03


@dataclass(frozen=True)
class Origin:
    """The last true frame, from which the futures start."""

    images: Tensor
    maps: Tensor
    size_px: tuple[int, int]
    """The width and height of the camera's frames."""
    cells_plane: Tensor | None = None
    """(side, side, 2): where in the plane each pixel of an image is, if there is a calibration."""


@dataclass(frozen=True)
class VideoState:
    origin: Origin
    images: Tensor
    """(N, 3, side, side), from 0 to 1."""
    maps: Tensor
    """(N, P, side, side), each summing to 1."""
    robot: Tensor
    """(N, S), the robot's state."""
    memory: Memory = ()
    motions: tuple[Motion, ...] = ()
    """Since the origin."""

    def take(self, rows: Array) -> VideoState:
        """Some of the futures, to go on from. Their flow is not kept."""

        def pick(values: Tensor) -> Tensor:
            return values[rows] if len(values) > 1 else values

        memory = tuple((pick(cell), pick(output)) for cell, output in self.memory)
        return VideoState(self.origin, pick(self.images), pick(self.maps), pick(self.robot), memory)


class VideoPredictor(Predictor[VideoState]):
    Config = VideoConfig
    action_range: Tensor
    state_range: Tensor
    """The middle and the spread of each value, (2, size)."""
    state_map: Tensor
    """From action, state and 1 to the next state."""

    def __init__(self, config: VideoConfig | None = None) -> None:
        super().__init__()
        self.config = config = config or VideoConfig()
        self.arch, actions, states = config.arch, config.action_size, config.state_size
        self.network = Network(config, actions + 2 * states)
        self.mixed_precision = True
        """Whether the network runs in bfloat16 where the device has it. Images and probabilities never do."""
        self.register_buffer("action_range", torch.tensor([[0.0], [1.0]]).repeat(1, actions))
        self.register_buffer("state_range", torch.tensor([[0.0], [1.0]]).repeat(1, states))
        self.register_buffer("state_map", functional.pad(torch.eye(states), (0, 0, actions, 1)))

    def adapt(self, actions: Array, states: Array, next_states: Array) -> None:
        """Take the scales of actions and states from transitions, and fit the linear model of the state to them."""
        middle = np.median(actions, 0)
        # Long travels must not shrink the slides to nothing.
        usual = np.quantile(np.abs(actions - middle), 0.75, 0)
        spreads = np.where(usual > 0.05 * actions.std(0), usual, actions.std(0)), states.std(0)
        action_spread, state_spread = (np.where(spread > 1e-6, spread, 1) for spread in spreads)
        inputs = np.c_[actions, states, np.ones(len(actions))]
        self.action_range.copy_(torch.tensor(np.stack([middle, action_spread])))
        self.state_range.copy_(torch.tensor(np.stack([states.mean(0), state_spread])))
        self.state_map.copy_(torch.tensor(np.linalg.lstsq(inputs, next_states, rcond=1e-6)[0]))

    def check_fits(self, action_size: int, state_size: int, source: object) -> None:
        if (action_size, state_size) != (own := (self.config.action_size, self.config.state_size)):
            raise ModelError(
                f"The model takes actions of {own[0]} values and states of {own[1]}, but {source} has {action_size} "
                f"and {state_size}; train a model on those episodes."
            )

    def check_pushes(self) -> None:
        if not self.config.pushes:
            raise ModelError(
                "This model learned from imported episodes, whose actions are not this robot's; "
                "train one on episodes from `robotctl collect`."
            )

    def begin(self, clip: Clip, pixels: Array | None = None) -> VideoState:
        """The present, from the last frames of a clip, with designated pixels (P, 2) of the last one."""
        self.check_fits(clip.actions.shape[1], clip.states.shape[1], "the clip")
        side, (height, width) = self.config.side_px, clip.frames.shape[1:3]
        clip = clip.cut(max(len(clip.frames) - CONTEXT, 0), len(clip.frames))
        images = self.tensor(shrink(clip.frames, side)).permute(0, 3, 1, 2)[:, None] / 255
        robots = self.tensor(clip.states)[:, None]
        memory: Memory = ()
        for image, robot, action in zip(images, robots, self.tensor(clip.actions)[:, None], strict=False):
            memory = self.think(image, robot, action, memory)[2]
        maps = self.designate(np.empty((0, 2)) if pixels is None else pixels, (width, height))[None]
        return VideoState(Origin(images[-1], maps, (width, height)), images[-1], maps, robots[-1], memory)

    def designate(self, pixels: Array, size_px: tuple[int, int]) -> Tensor:
        """Probability maps (P, side, side) whose means are at pixels (P, 2) of a frame of some width and height."""
        side = self.config.side_px
        cells = ((np.asarray(pixels) + 0.5) * side / size_px - 0.5).clip(0, side - 1)
        shares = self.tensor(1 - np.abs(cells[..., None] - np.arange(side))).relu()
        return shares[:, 1, :, None] * shares[:, 0, None]

    def encode(self, scene: Scene, spots: Sequence[Spot]) -> VideoState:
        self.check_pushes()
        calibration, recent = scene.calibration, list(scene.observations)[-CONTEXT:]
        tips = np.array([observation.arm.tip_table for observation in recent])
        lowered = np.array([is_lowered(calibration.workspace, calibration.tool, tip) for tip in tips])
        moves = np.diff(tips[:, :2], axis=0)
        lifted = ~(lowered[:-1] & lowered[1:]) | (norm(moves) > LONGEST_SLIDE_M)
        clip = Clip(np.stack([observation.frame for observation in recent]), np.c_[moves, lifted], tips)
        state = self.begin(clip, scene.top.to_pixels(np.reshape([spot.point_plane for spot in spots], (-1, 2))))
        side, known = self.config.side_px, scene.top.cells_plane
        pixels = (np.moveaxis(np.mgrid[:side, :side][::-1], 0, -1) + 0.5) * state.origin.size_px / side - 0.5
        # Pixels near the horizon are kilometres away, and a trace of probability there would outweigh the rest.
        cells_plane = scene.top.from_pixels(pixels).clip(known.min((0, 1)), known.max((0, 1)))
        return replace(state, origin=replace(state.origin, cells_plane=self.tensor(cells_plane)))

    def think(self, images: Tensor, robot: Tensor, actions: Tensor, memory: Memory) -> tuple[Motion, Tensor, Memory]:
        """Run the network once: the images' motion, and the robot's state and the memory after it."""
        robot = robot.expand(len(actions), -1)
        after = torch.cat([actions, robot], 1) @ self.state_map[:-1] + self.state_map[-1]
        states = (torch.stack([robot, after], 1) - self.state_range[0]) / self.state_range[1]
        pushed = ((actions - self.action_range[0]) / self.action_range[1]).asinh()
        cues = torch.cat([pushed, states.clamp(-STATE_SIGMAS, STATE_SIGMAS).flatten(1)], 1)
        is_fast = self.mixed_precision and fast_dtype(images.device) == torch.bfloat16
        with torch.autocast(images.device.type, torch.bfloat16, enabled=is_fast):
            motion, memory = self.network(images, cues, memory)
        return motion, after, memory

    def background(self, first: Tensor, last: Tensor) -> Tensor:
        """SNA keeps the first image, so that what the arm hid can come back. The others keep the last."""
        return first if self.arch == "sna" else last

    def step(self, state: VideoState, actions: Tensor) -> VideoState:
        origin, maps = state.origin, state.maps
        motion, robot, memory = self.think(state.images, state.robot, actions, state.memory)
        images = motion.draw(state.images, self.background(origin.images, state.images))
        if maps.shape[1]:
            maps = motion.carry(maps, self.background(origin.maps, maps))
        maps = maps.expand(len(images), -1, -1, -1)
        return VideoState(origin, images, maps, robot, memory, (*state.motions, motion))

    def points(self, state: VideoState) -> Points:
        if state.origin.cells_plane is None:
            raise ModelError("A clip has no calibration, so its points have no place on the table; read `state.maps`.")
        cells, shares = state.origin.cells_plane.flatten(0, 1), state.maps.flatten(2)
        mean = shares @ cells
        variance = (shares @ cells.square() - mean.square()).mean(-1)
        return Points(mean, variance.clamp(min=1e-10).sqrt())

    def flow(self, state: VideoState) -> Array:
        """Where each pixel would be expected if it were the designated one, found for all at once by the adjoint.

        With SNA the two differ a little, since this does not rescale a map before it meets the first one again.
        """
        side, count = self.config.side_px, len(state.images)
        with torch.inference_mode(False), torch.enable_grad():
            cells = self.tensor(np.r_[np.mgrid[:side, :side][::-1], np.ones((1, side, side))])
            maps = first = cells.new_zeros(count, 3, side, side, requires_grad=True)
            for motion in state.motions:
                maps = motion.detached().move(maps, self.background(first, maps)).add(maps, alpha=TRACE)
            sums = torch.autograd.grad(maps, first, cells.expand_as(maps))[0]
        moved = (sums[:, :2] / sums[:, 2:] - cells[:2]).nan_to_num(0, 0, 0)
        return self._enlarged(moved, state) * np.divide(state.origin.size_px, side, dtype=np.float32)

    def decode(self, state: VideoState) -> Array:
        return (255 * self._enlarged(state.images, state, "bicubic")).round().clip(0, 255).astype(np.uint8)

    def masks(self, state: VideoState) -> Array:
        """The last step's layers: the background, the scratch image if there is one, and each motion."""
        return self._enlarged(state.motions[-1].masks, state)

    def _enlarged(self, images: Tensor, state: VideoState, mode: str = "bilinear") -> Array:
        return functional.interpolate(images, state.origin.size_px[::-1], mode=mode).movedim(1, -1).numpy(force=True)

    def tensor(self, values: Array) -> Tensor:
        return as_tensor(values, self.device)


def shrink(frames: Array, side_px: int) -> Array:
    """Frames (T, height, width, 3) as squares. Nothing is cropped, so a wide frame is squeezed."""
    return np.stack([cv2.resize(frame, (side_px, side_px), interpolation=cv2.INTER_AREA) for frame in frames])

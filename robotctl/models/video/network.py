"""The stacked ConvLSTM that all four architectures share, and the heads that tell them apart."""

import itertools

import torch
from torch import Tensor, nn

from robotctl.models.video.config import VideoConfig
from robotctl.models.video.motion import Motion

Cell = tuple[Tensor, Tensor]
Memory = tuple[Cell, ...]
"""Each LSTM's cell and output. Empty before the first frame."""
FORGET_BIAS = 1.0
STP_HIDDEN, SHORTCUT_HIDDEN = 100, 64
STP_GAIN = 0.1
"""Shrinks the outputs for the affine maps, of which one unit would move pixels by half the image."""


class ConvLstm(nn.Module):
    def __init__(self, inputs: int, width: int, gate_px: int) -> None:
        super().__init__()
        self.width = width
        self.gates = nn.Conv2d(inputs + width, 4 * width, gate_px, padding=gate_px // 2)
        self.norm = _layer_norm(width)

    def forward(self, features: Tensor, before: Cell | None) -> tuple[Tensor, Cell]:
        cell, output = before or (_packed(features.new_zeros(1, self.width, *features.shape[2:])),) * 2
        admit, fresh, forget, emit = map(_packed, self.gates(_join(features, output)).chunk(4, 1))
        cell = torch.addcmul((forget + FORGET_BIAS).sigmoid() * cell, admit.sigmoid(), fresh.tanh())
        output = cell.tanh() * emit.sigmoid()
        return self.norm(output), (cell, output)


class Shortcuts(nn.Module):
    """Turns action and state into features of each place, so that a short run learns where in the image they act."""

    def __init__(self, cue_size: int, side: int, width: int, fine_width: int, outputs: int) -> None:
        super().__init__()
        self.splits = [SHORTCUT_HIDDEN, width, fine_width]
        self.embed = nn.Sequential(
            nn.Linear(cue_size, SHORTCUT_HIDDEN), nn.SiLU(), nn.Linear(SHORTCUT_HIDDEN, sum(self.splits))
        )
        ramp = torch.linspace(-1.7, 1.7, side)
        self.places = nn.Parameter(
            torch.cartesian_prod(ramp, ramp).view(side, side, 2) @ torch.randn(2, SHORTCUT_HIDDEN)
        )
        self.meet = nn.Linear(SHORTCUT_HIDDEN, width)
        self.steer = nn.Linear(cue_size, outputs)
        nn.init.zeros_(self.steer.weight)

    def forward(self, cues: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """What to add to the features at a quarter and at half of the image's side, and to the motions."""
        where, what, fine = self.embed(cues)[:, None, None].split(self.splits, 3)
        coarse = self.meet((self.places.to(where.dtype) + where).relu()) + what
        return coarse.permute(0, 3, 1, 2), fine.permute(0, 3, 1, 2), self.steer(cues).float()


class Network(nn.Module):
    """From an image, an action and a state to the motion that makes the next image. Layers have the paper's names."""

    def __init__(self, config: VideoConfig, cue_size: int) -> None:
        super().__init__()
        self.config, stem, arch = config, config.stem_width, config.arch
        self.stages = nn.ModuleList()

        def stage(width: int) -> int:
            widths = (width, *config.lstm_widths[len(self.stages)])
            self.stages.append(nn.ModuleList(ConvLstm(*pair, config.gate_px) for pair in itertools.pairwise(widths)))
            return widths[-1]

        self.enc0 = nn.Sequential(nn.Conv2d(3, stem, 5, 2, 2), nn.ReLU(), _layer_norm(stem))
        half = stage(stem)
        self.enc1 = nn.Conv2d(half, skip := 2 * half if config.shortcuts else half, 3, 2, 1)
        quarter = stage(skip)
        self.enc2 = nn.Conv2d(quarter, quarter, 3, 2, 1)
        self.enc3 = nn.Conv2d(quarter + cue_size, quarter, 1)
        eighth = stage(quarter)
        self.enc4 = _doubling(eighth, eighth)
        width = stage(eighth) + skip
        self.enc5 = _doubling(width, fine := stem if config.shortcuts else width)
        width = stage(fine) + stem

        taps, code = config.kernel_px**2, eighth * (config.side_px // 8) ** 2
        outputs = taps if arch == "dna" else config.motions * (6 if arch == "stp" else taps)
        self.splits = [2, taps] if arch == "dna" else [2 + config.motions, 3]
        if config.shortcuts:
            self.shortcuts = Shortcuts(cue_size, config.side_px // 4, skip, fine, outputs)
            self.enc6 = nn.Sequential(nn.Conv2d(width, 4 * sum(self.splits), 3, padding=1), nn.PixelShuffle(2))
        else:
            self.enc6 = nn.Sequential(
                _doubling(width, width), nn.ReLU(), _layer_norm(width), nn.Conv2d(width, sum(self.splits), 1)
            )
        if arch == "stp":
            self.head = nn.Sequential(nn.Linear(code, STP_HIDDEN), nn.ReLU(), nn.Linear(STP_HIDDEN, outputs))
        elif arch != "dna":
            self.head = nn.Sequential(nn.Linear(code, outputs))
        self.to(memory_format=torch.channels_last)

    def forward(self, images: Tensor, cues: Tensor, memory: Memory) -> tuple[Motion, Memory]:
        """`cues` (N, cue_size) are the action and the state. Images and memory may be a batch of one, shared by all."""
        before, after = iter(memory), []

        def stage(index: int, features: Tensor) -> Tensor:
            for lstm in self.stages[index].children():
                features, cell = lstm(features, next(before, None))
                after.append(cell)
            return features

        coarse, fine, steer = self.shortcuts(cues) if self.config.shortcuts else (0, 0, cues.new_zeros(1, 1))
        enc0 = self.enc0(_packed(images - 0.5))
        enc1 = (self.enc1(stage(0, enc0)) + coarse).relu()
        enc2 = self.enc2(stage(1, enc1)).relu()
        tiled = cues[..., None, None].expand(-1, -1, *enc2.shape[2:]).to(enc2.dtype)
        code = stage(2, self.enc3(_join(enc2, tiled)).relu())
        enc5 = (self.enc5(_join(stage(3, self.enc4(code).relu()), enc1)) + fine).relu()
        pixels = self.enc6(_join(stage(4, enc5), enc0)).to(torch.float32, memory_format=torch.contiguous_format)
        return self._motion(pixels, code, steer), tuple(after)

    def _motion(self, pixels: Tensor, code: Tensor, steer: Tensor) -> Motion:
        masks, rest = pixels.split(self.splits, 1)
        if self.config.arch == "dna":
            return Motion(masks.softmax(1), kernels=(rest + steer[..., None, None]).softmax(1))
        motions = (self.head(code.flatten(1)).float() + steer).unflatten(1, (self.config.motions, -1))
        if self.config.arch == "stp":
            affines = torch.eye(2, 3, device=code.device) + STP_GAIN * motions.unflatten(2, (2, 3))
            return Motion(masks.softmax(1), rest.sigmoid(), affines=affines)
        return Motion(masks.softmax(1), rest.sigmoid(), kernels=motions.softmax(2))


def _layer_norm(width: int) -> nn.Module:
    return nn.GroupNorm(1, width)


def _doubling(inputs: int, outputs: int) -> nn.Module:
    return nn.ConvTranspose2d(inputs, outputs, 3, 2, 1, 1)


def _packed(features: Tensor) -> Tensor:
    return features.contiguous(memory_format=torch.channels_last)


def _join(*parts: Tensor) -> Tensor:
    """Stack channels. A batch of one stands for all, so futures share the work until their actions tell them apart."""
    count = max(map(len, parts))
    return torch.cat([_packed(part.expand(count, -1, -1, -1)) for part in parts], 1)

"""One step's motion of an image: kernels or affine warps, and the masks that share the pixels among them.

Images are (N, C, H, W), and anything can be their channels: colours, or the probability of a designated pixel.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

TRACE = 1e-6
"""The share of a probability that stays where it was, so that some is left of a pixel that was painted over."""


@dataclass(frozen=True)
class Motion:
    """A new image, as a blend of a background, a painted scratch image, and moved copies of the last image."""

    masks: Tensor
    """(N, layers, H, W), summing to 1: the background, the scratch image if there is one, and each motion."""
    scratch: Tensor | None = None
    kernels: Tensor | None = None
    """(N, M, k * k), or (N, k * k, H, W) with one for each pixel. Entry (i, j) reads from (i, j) - k // 2 away."""
    affines: Tensor | None = None
    """(N, M, 2, 3): where each pixel reads from, with the image spanning -1 to 1."""

    @property
    def moving_masks(self) -> Tensor:
        return self.masks[:, 1 if self.scratch is None else 2 :]

    @cached_property
    def _blend(self) -> Tensor:
        """A kernel for each pixel, with the masks in it. Applying that costs the same for any number of kernels."""
        assert self.kernels is not None
        if self.kernels.ndim == 4:
            return self.kernels * self.moving_masks
        blend = self.kernels.mT.contiguous() @ self.moving_masks.flatten(2).contiguous()
        return blend.unflatten(2, self.masks.shape[2:])

    def detached(self) -> Motion:
        """A copy that autograd may use as a constant, even if this one was made in inference mode."""
        masks, *rest = self.masks, self.scratch, self.kernels, self.affines
        return Motion(masks.detach().clone(), *(None if part is None else part.detach().clone() for part in rest))

    def move(self, images: Tensor, background: Tensor) -> Tensor:
        """Everything but the scratch image, so linear in both arguments."""
        images = images.expand(len(self.masks), -1, -1, -1)
        if self.affines is None:
            moved = convolve(images, self._blend)
        else:
            moved = (warp(images, self.affines) * self.moving_masks[:, None]).sum(2)
        return moved.addcmul(background, self.masks[:, :1])

    def draw(self, images: Tensor, background: Tensor) -> Tensor:
        moved = self.move(images, background)
        return moved if self.scratch is None else moved.addcmul(self.scratch, self.masks[:, 1:2])

    def carry(self, maps: Tensor, background: Tensor) -> Tensor:
        """Move probability maps. Masks copy some pixels twice and others never, so each is scaled back to sum to 1."""
        moved = self.move(maps, background).add(maps, alpha=TRACE)
        return moved / moved.sum((2, 3), keepdim=True)


def warp(images: Tensor, affines: Tensor) -> Tensor:
    """Each image under each of its affine maps (N, M, 2, 3), as (N, C, M, H, W)."""
    height, width = images.shape[2:]
    across, down = ((2 * torch.arange(side, device=images.device) + 1) / side - 1 for side in (width, height))
    places = functional.pad(torch.cartesian_prod(down, across).flip(1), (0, 1), value=1.0)
    grid = places @ affines.mT
    return functional.grid_sample(images, grid, "bilinear", "border", False).unflatten(3, (height, width))


def convolve(images: Tensor, kernels: Tensor) -> Tensor:
    """Apply a kernel of its own to each pixel, (N, k * k, H, W). The image's border continues outwards."""
    reach = math.isqrt(kernels.shape[1]) // 2
    moved: Tensor = _Convolve.apply(functional.pad(images, (reach,) * 4, "replicate"), kernels)
    return moved


class _Convolve(torch.autograd.Function):
    """Sums shifted views in place. Unfolding the patches takes four times as long, and k * k times the memory."""

    @staticmethod
    def forward(context: Any, padded: Tensor, kernels: Tensor) -> Tensor:
        context.save_for_backward(padded, kernels)
        moved = padded.new_zeros(*padded.shape[:2], *kernels.shape[2:])
        for view, weights in _taps(padded, kernels):
            moved.addcmul_(view, weights)
        return moved

    @staticmethod
    def backward(context: Any, slope: Tensor) -> tuple[Tensor | None, Tensor | None]:
        padded, kernels = context.saved_tensors
        of_padded, of_kernels, slope = None, None, slope.contiguous()
        if context.needs_input_grad[0]:
            for view, weights in _taps(of_padded := torch.zeros_like(padded), kernels):
                view.addcmul_(slope, weights)
        if context.needs_input_grad[1]:
            of_kernels = torch.stack([(view * slope).sum(1) for view, _ in _taps(padded, kernels)], 1)
        return of_padded, of_kernels


def _taps(padded: Tensor, kernels: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """For each entry of the kernels, the view of the images that it weights, and its weights."""
    height, width = kernels.shape[2:]
    rows = padded.unfold(2, height, 1).unfold(3, width, 1).unbind(2)
    return zip(itertools.chain.from_iterable(row.unbind(2) for row in rows), kernels.split(1, 1), strict=True)

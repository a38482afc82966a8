"""How alike predicted and true frames are: PSNR and SSIM, over any part of them."""

from dataclasses import dataclass

import cv2
import numpy as np

from robotctl.arrays import Array

SSIM_WINDOW_PX, SSIM_SIGMA_PX = 11, 1.5
LEAST_SQUARED_ERROR = 1e-10
"""Equal frames score 100 dB, since JSON has no infinity."""


def ssim_map(image: Array, other: Array) -> Array:
    """Wang and others' structural similarity at each pixel of two uint8 images, averaged over the colours."""

    def mean(values: Array) -> Array:
        return cv2.GaussianBlur(values, (SSIM_WINDOW_PX,) * 2, SSIM_SIGMA_PX, borderType=cv2.BORDER_REFLECT)

    x, y = image / 255, other / 255
    mean_x, mean_y = mean(x), mean(y)
    product, squares = mean_x * mean_y, mean_x**2 + mean_y**2
    light = (2 * product + 0.01**2) / (squares + 0.01**2)
    structure = (2 * (mean(x * y) - product) + 0.03**2) / (mean(x * x + y * y) - squares + 0.03**2)
    return (light * structure).mean(-1)


@dataclass(frozen=True)
class Fidelity:
    """The model's scores, and those of repeating the last true frame."""

    psnr: float
    static_psnr: float
    ssim: float
    static_ssim: float
    psnr_by_step: list[float | None]
    static_psnr_by_step: list[float | None]
    pixel_share: float
    """Of all pixels, how many were scored."""


class Tally:
    """Sums over the pixels of one region. PSNR is that of the mean squared error, so each pixel counts the same."""

    def __init__(self, steps: int) -> None:
        self._sums, self._pixels = np.zeros((steps, 5)), 0

    @staticmethod
    def compare(truth: Array, predicted: Array, last: Array) -> Array:
        """What `add` sums, (height, width, 5): 1, the two squared errors, and the two similarities."""
        errors = [np.square(guess / 255 - truth / 255).mean(-1) for guess in (predicted, last)]
        return np.dstack([np.ones(truth.shape[:2]), *errors, ssim_map(predicted, truth), ssim_map(last, truth)])

    def add(self, step: int, compared: Array, region: Array) -> None:
        self._sums[step] += compared[region].sum(0)
        self._pixels += region.size

    def result(self) -> Fidelity | None:
        """None if the region was always empty."""
        count, *sums = self._sums.sum(0).tolist()
        if not count:
            return None
        error, static_error, ssim, static_ssim = (value / count for value in sums)
        model, static = ([_psnr(row[at] / row[0]) if row[0] else None for row in self._sums] for at in (1, 2))
        return Fidelity(_psnr(error), _psnr(static_error), ssim, static_ssim, model, static, count / self._pixels)


def _psnr(squared_error: float) -> float:
    return float(-10 * np.log10(max(squared_error, LEAST_SQUARED_ERROR)))

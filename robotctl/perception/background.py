"""The empty table: learning it from frames with the arm in them, and telling it from everything else."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from robotctl.arrays import Array
from robotctl.perception.images import differs, grow

MIN_THRESHOLD = 10.0
DEEPEST_SHADOW = 0.4
BRIGHTEST = 1.08
"""Light that is uneven across the table may exceed the frame's overall gain by this factor."""
_SUM = np.ones((1, 3), np.float32)
_NEAR = np.ones((5, 5), np.uint8)


@dataclass(frozen=True)
class Background:
    image: Array
    threshold: float
    """The change in a colour channel, out of 255, that is more than noise."""
    shadow: float
    """The brightness of the deepest shadow, as a share of full light. 1 on a rig without shadows."""

    def gain(self, frame: Array) -> float:
        """How much brighter the room is in `frame`."""
        ratios = np.sort((frame[::12, ::12, 1] + 1.0) / (self.image[::12, ::12, 1] + 1.0), axis=None)
        # The middle of the densest third, since shadows and the arm may cover half of the view.
        third = len(ratios) // 3
        return float(ratios[np.argmin(ratios[third:] / ratios[:-third]) + third // 2])

    def foreground(self, frame: Array, gain: float) -> Array:
        """255 where a frame shows something other than the table, lit or shaded."""
        lit = cv2.convertScaleAbs(self.image, alpha=gain)
        if self.shadow == 1:
            return differs(frame, lit, self.threshold)
        contrast = unexplained(frame, lit, self.shadow)[0]
        # Compression bleeds strong colours past their edges, so an edge is where the contrast halves.
        edge = np.maximum(0.42 * grow(contrast, 3), 1.7 * self.threshold)
        strong = (contrast > edge).view(np.uint8)
        filled = cv2.morphologyEx(strong, cv2.MORPH_CLOSE, _NEAR) & (contrast > self.threshold)
        return cv2.medianBlur(filled * np.uint8(255), 3)

    @classmethod
    def learn(cls, frames: Array) -> Self:
        """From frames (N, height, width, 3) in which the arm moves about over the empty table."""
        rough = cls(_median(frames[::4]), 0, 1)
        frames = np.stack([cv2.convertScaleAbs(frame, alpha=1 / rough.gain(frame)) for frame in frames])
        image = _median(frames[::2])
        strays = np.abs(frames[::4, ::3, ::3].astype(np.int16) - image[::3, ::3])
        threshold = max(MIN_THRESHOLD, 4 * float(np.sqrt(np.mean(strays[strays < 8] ** 2))))

        shaded = []
        for frame in frames[::6]:
            contrast, light = unexplained(frame, image, DEEPEST_SHADOW)
            is_shade = ((contrast < threshold / 2) & (light < 0.85)).view(np.uint8)
            shaded.append(light[cv2.erode(is_shade, _NEAR) > 0])
        # A grey arm over a grey floor can pass for shade, but only a true shadow does so in most frames.
        has_shadows = np.median([len(lights) for lights in shaded]) > 0.01 * image[..., 0].size
        shadow = 0.88 * float(np.median(np.concatenate(shaded))) if has_shadows else 1.0

        # Where the arm or its shadow is in view half of the time the median fails. The lit table is
        # then still the colour that explains the most frames.
        most = np.zeros(image.shape[:2], int)
        for candidate in [image.copy(), *frames[::7]]:
            tester = cls(candidate, threshold, shadow)
            votes = np.sum([tester._explains(frame) for frame in frames[1::3]], axis=0)
            image[votes > most + 1] = candidate[votes > most + 1]
            most = np.maximum(most, votes)
        total, count = image.astype(np.float32), np.ones(image.shape[:2], np.float32)
        for frame in frames:
            same = ~differs(frame, image, threshold)
            cv2.accumulate(frame, total, same)
            count += same > 0
        return cls((total / count[..., None]).round().astype(np.uint8), threshold, shadow)

    def _explains(self, frame: Array) -> Array:
        if self.shadow == 1:
            return differs(frame, self.image, self.threshold / 2) == 0
        return unexplained(frame, self.image, self.shadow)[0] < self.threshold


def _median(frames: Array) -> Array:
    return np.sort(frames, axis=0, kind="stable")[len(frames) // 2]


def unexplained(frame: Array, lit: Array, shadow: float) -> tuple[Array, Array]:
    """How far each pixel is from every shade of the table's colour, and the light of the nearest shade."""
    seen, table = frame.astype(np.float32), lit.astype(np.float32)
    light = (cv2.transform(seen * table, _SUM) / (cv2.transform(table * table, _SUM) + 1)).clip(shadow, BRIGHTEST)
    seen -= table * cv2.merge([light] * 3)
    return np.sqrt(cv2.transform(seen * seen, _SUM)), light

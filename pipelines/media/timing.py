"""Changing which picture is shown when."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from fractions import Fraction

import cv2
import numpy as np

from pipelines.media.frame import Frame


def at_frame_rate(pictures: Iterable[Frame], rate: int) -> Iterator[Frame]:
    """The same footage at a constant rate: for each tick, the picture nearest to it in time."""
    step = Fraction(1, rate)
    tick = Fraction(0)
    held = None
    for picture in pictures:
        while held and tick <= (held.time + picture.time) / 2:
            yield replace(held, time=tick, duration=step)
            tick += step
        held = picture
    while held and (tick == 0 or tick + step / 2 <= held.time + held.duration):
        yield replace(held, time=tick, duration=step)
        tick += step


def interpolate_rows(rows: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """A table's rows at fractional positions. Beyond its ends, the first and the last go on."""
    before, shares = np.divmod(positions, 1)
    first, second = (rows.take(before.astype(int) + step, axis=0, mode="clip") for step in (0, 1))
    return first + shares[:, None] * (second - first)


def smooth_rows(rows: np.ndarray, steps: float) -> np.ndarray:
    """Evenly spaced rows, averaged under a Gaussian of this width."""
    size = (1, round(6 * steps) | 1)
    return cv2.GaussianBlur(
        rows.reshape(len(rows), -1), size, 0, sigmaY=steps, borderType=cv2.BORDER_REFLECT
    ).reshape(rows.shape)


def bounce(count: int) -> Iterator[int]:
    """Indices that carry on after the last of `count` frames: backwards, forwards, and so on."""
    while True:
        yield from range(count - 2, 0, -1)
        yield from range(count)

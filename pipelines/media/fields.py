"""Splitting an interlaced picture into the two moments that it shows, and weaving them together again."""

from dataclasses import replace

import cv2
import numpy as np

from pipelines.media.frame import Frame

# This interpolates a row from the four nearest rows of the other field.
_CUBIC = np.array([-1, 0, 9, 0, 9, 0, -1], np.float32)[:, None] / 16


def split(picture: Frame, first_field: str) -> list[Frame]:
    """Return each field at the picture's full size, in the order of time. `first_field` is tff or bff."""
    duration, highest = picture.duration / 2, 2**picture.colour.bits - 1
    return [
        replace(
            picture,
            planes=tuple(_filled(plane, parity, highest) for plane in picture.planes),
            time=picture.time + number * duration,
            duration=duration,
        )
        for number, parity in enumerate(_parities(first_field))
    ]


def woven(like: Frame, fields: list[Frame], first_field: str) -> Frame:
    """Return a picture that has each field's own rows, and the time of `like`."""
    planes = tuple(np.empty_like(plane) for plane in like.planes)
    for field, parity in zip(fields, _parities(first_field), strict=True):
        for plane, source in zip(planes, field.planes, strict=True):
            plane[parity::2] = source[parity::2]
    return replace(like, planes=planes)


def _parities(first_field: str) -> tuple[int, int]:
    return (0, 1) if first_field == "tff" else (1, 0)


def _filled(plane: np.ndarray, parity: int, highest: int) -> np.ndarray:
    filled = cv2.filter2D(plane, -1, _CUBIC, borderType=cv2.BORDER_REFLECT_101).clip(max=highest)
    filled[parity::2] = plane[parity::2]
    return filled

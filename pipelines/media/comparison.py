"""Two pictures as one, for comparing."""

from dataclasses import replace

import cv2
import numpy as np

from pipelines.media.frame import Frame

_WIDEST = 1920  # of each half


def side_by_side(left: Frame, right: Frame) -> Frame:
    rows, columns = left.planes[0].shape
    scale = min(_WIDEST / max(rows, columns), 1)
    size = np.rint(np.array([columns, rows]) * scale / 2).astype(int) * 2
    planes = (
        np.hstack(
            [cv2.resize(plane, size // left.steps(plane), interpolation=cv2.INTER_AREA) for plane in pair]
        )
        for pair in zip(left.planes, right.planes, strict=True)
    )
    return replace(left, planes=tuple(planes))

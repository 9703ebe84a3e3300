"""Finding cuts."""

from collections import deque

import cv2
import numpy as np

from pipelines.media.frame import Frame

_THUMBNAIL = (32, 24)
_SMALLEST_CUT = 4.0  # mean change of a thumbnail, in 8-bit levels
_TIMES_RECENT_CHANGE = 3.0
_MOST_GAIN = 2.5


class CutDetector:
    """A cut is a change between two frames that is large, and far above those just before it."""

    def __init__(self) -> None:
        self._previous: np.ndarray | None = None
        self._changes: deque[float] = deque(maxlen=6)

    def starts_shot(self, picture: Frame) -> bool:
        previous, self._previous = self._previous, _thumbnail(picture)
        if previous is None:
            return True
        # A flash or a lamp changes how bright a scene is, and is no cut.
        gain = np.clip(self._previous[0].mean() / max(previous[0].mean(), 1), 1 / _MOST_GAIN, _MOST_GAIN)
        change = min(abs(self._previous - each * previous).sum() for each in (1, gain)) / previous[0].size
        # The second largest: repeated frames do not lower it, and one earlier cut does not raise it.
        recent = sorted(self._changes)[-2] if len(self._changes) > 1 else _SMALLEST_CUT
        self._changes.append(change)
        return bool(change > max(_SMALLEST_CUT, _TIMES_RECENT_CHANGE * recent))


def _thumbnail(picture: Frame) -> np.ndarray:
    """Return small planes in 8-bit levels, in which black is zero."""

    def shrink(plane: np.ndarray) -> np.ndarray:
        # Averaging a grid of samples is as steady as averaging all, at a fraction of the cost.
        grid = cv2.resize(plane, (4 * _THUMBNAIL[0], 4 * _THUMBNAIL[1]), interpolation=cv2.INTER_NEAREST)
        return cv2.resize(grid, _THUMBNAIL, interpolation=cv2.INTER_AREA)

    planes = np.array([shrink(plane) for plane in picture.planes], np.float32) / 2 ** (
        picture.colour.bits - 8
    )
    return planes - np.array([0 if picture.colour.full_range else 16, 128, 128], np.float32)[:, None, None]

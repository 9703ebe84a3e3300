"""A tracked face as the morph engine sees it.

Each frame has a view: the picture levelled, with its origin under the nose, in head sizes.
"""

import numpy as np

from pipelines.faces import mouths
from pipelines.faces.alignment import smooth
from pipelines.faces.landmarks import EYES
from pipelines.faces.mouths import HeadPoses
from pipelines.faces.tracking import Track

_POSITION_SECONDS, _TURN_SECONDS, _SIZE_SECONDS = 0.03, 0.08, 0.3


class Face:
    def __init__(self, track: Track) -> None:
        self.eyes = track.landmarks[:, EYES, :2]
        measured = HeadPoses.of(track.landmarks)
        sizes = np.linalg.norm(measured.axes[:, 0], axis=1)[:, None, None]
        turns = smooth(track.times, measured.axes / sizes, _TURN_SECONDS)
        sizes = smooth(track.times, sizes, _SIZE_SECONDS)
        steady = HeadPoses(smooth(track.times, measured.origins, _POSITION_SECONDS), turns * sizes)
        across = turns[:, 0, :2] / np.linalg.norm(turns[:, 0, :2], axis=1, keepdims=True)
        levelling = np.stack([across, across[:, ::-1] * (-1, 1)], axis=1)
        linear = levelling / sizes
        self.to_views = np.concatenate([linear, -linear @ steady.origins[:, :2, None]], axis=2)
        """(frames, 2, 3) maps from the picture."""
        self.projections = turns[:, :, :2] @ levelling.mT
        """(frames, 3, 2): points in the head's axes, times this, lie in the view."""
        self.outlines = steady.outlines(track.landmarks)
        self.shapes = mouths.measure(self.outlines)

    @property
    def turns(self) -> np.ndarray:
        """Yaw and pitch in each frame, roughly in radians."""
        return self.projections[:, 2]

    def outline_in_view(self, position: int) -> np.ndarray:
        return self.outlines[position] @ self.projections[position]

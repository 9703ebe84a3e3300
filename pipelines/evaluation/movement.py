"""How a dub's mouth moves, against the real mouth that said its sound and the mouth that it replaced."""

from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from lipsync_models.timing import FPS
from pipelines.faces.landmarks import head_size
from pipelines.faces.lip_mesh import LipMesh
from pipelines.faces.mouths import LOWER_EDGE, MIDDLE, UPPER_EDGE
from pipelines.faces.tracking import Track
from pipelines.media.video import Video
from pipelines.progress import pulsing

_LAGS = np.array([0, -1, 1, -2, 2]) / FPS  # real recordings are themselves a frame or two off
_NOISE = 0.005  # of an opening, in head sizes; without it, a still mouth's jitter would correlate at random
_LEAST_SPREAD = 0.02
_FEWEST_FRAMES = 15


class Openings(NamedTuple):
    times: np.ndarray
    values: np.ndarray
    """The gap between the lips, in head sizes."""

    def at(self, times: np.ndarray) -> np.ndarray:
        return np.interp(times, self.times, self.values)


def openings_of(video: Video, tracks: Sequence[Track], lip_mesh: LipMesh) -> Openings:
    """Of tracks that follow one another, by a close look: the face mesh takes teeth for lip."""
    faces = {
        frame: points for track in tracks for frame, points in zip(track.frames, track.landmarks, strict=True)
    }
    values = []
    for frame, picture in enumerate(pulsing(islice(video.pictures(), max(faces) + 1))):
        if frame in faces:
            upper, lower = lip_mesh.lips(picture, faces[frame])[[UPPER_EDGE, LOWER_EDGE], MIDDLE]
            values.append(np.linalg.norm(lower - upper, axis=-1).mean() / head_size(faces[frame]))
    return Openings(np.concatenate([track.times for track in tracks]), np.array(values))


def spread(dub: Openings, source: Openings) -> float:
    """How much the dub's mouth moves, as a share of the source's movement."""
    return float(dub.values.std() / max(source.at(dub.times).std(), _LEAST_SPREAD))


def against_truth(dub: Openings, source: Openings, truth: Openings) -> dict[str, float]:
    """`follow`, `lag_ms` and `leak`, if the true mouth is seen for long enough."""
    seen = (dub.times >= truth.times[0]) & (dub.times <= truth.times[-1])
    if seen.sum() < _FEWEST_FRAMES:
        return {}
    times, drawn = dub.times[seen], dub.values[seen]
    follows = [_correlation(drawn, truth.at(times - lag)) for lag in _LAGS]
    lag = float(_LAGS[np.argmax(follows)])
    # Two sentences are alike, so the source's movement counts only where the true one does not explain it.
    true = truth.at(times - lag)
    leak = _correlation(_unexplained(drawn, true), _unexplained(source.at(times), true))
    return {"follow": max(follows), "lag_ms": 1000 * lag, "leak": leak}


def _correlation(a: np.ndarray, b: np.ndarray) -> float:
    shared = np.mean((a - a.mean()) * (b - b.mean()))
    return float(shared / np.sqrt((a.var() + _NOISE**2) * (b.var() + _NOISE**2)))


def _unexplained(values: np.ndarray, cause: np.ndarray) -> np.ndarray:
    basis = np.column_stack([cause, np.ones_like(cause)])
    return values - basis @ np.linalg.lstsq(basis, values)[0]

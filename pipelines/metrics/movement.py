"""How a dub's mouth moves, against the real mouth that said its sound and the mouth that it replaced."""

from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from lipsync_models.timing import FPS
from pipelines.faces.landmarks import head_size
from pipelines.faces.lip_mesh import LipMesh
from pipelines.faces.mouths import EXPRESSION_SECONDS, LOWER_EDGE, MIDDLE, OUTLINE, TOP, UPPER_EDGE
from pipelines.faces.tracking import FaceTrack
from pipelines.media.timing import smooth_rows
from pipelines.media.video import Video
from pipelines.utils.progress import with_heartbeat

_LAGS = np.array([0, -1, 1, -2, 2]) / FPS  # real recordings are themselves a frame or two off
_NOISE = 0.005  # of an opening, in head sizes; without it, a still mouth's jitter would correlate at random
_LEAST_SPREAD = 0.02
_FEWEST_FRAMES = 15
_SAME_RECORDING = 0.97
_OPENING_SECONDS = np.array([2, 4, 8, 16])


class Openings(NamedTuple):
    times: np.ndarray
    values: np.ndarray
    """The gap between the lips, in head sizes."""
    widths: np.ndarray
    """The distance between the corners of the mouth, in head sizes."""

    def at(self, times: np.ndarray) -> np.ndarray:
        return np.interp(times, self.times, self.values)

    def rounding_at(self, times: np.ndarray) -> np.ndarray:
        """Return the changes of the width at the pace of speech. Slower ones are expression."""
        grid = np.arange(times[0], times[-1] + 1 / FPS, 1 / FPS)
        expression = smooth_rows(np.interp(grid, self.times, self.widths), EXPRESSION_SECONDS * FPS)
        return np.interp(times, self.times, self.widths) - np.interp(times, grid, expression)


def openings_of(video: Video, tracks: Sequence[FaceTrack], lip_mesh: LipMesh) -> Openings:
    """Of tracks that follow one another, by a close look: the face mesh takes teeth for lip."""
    faces = {
        frame: points for track in tracks for frame, points in zip(track.frames, track.landmarks, strict=True)
    }
    gaps, widths = [], []
    for frame, picture in enumerate(with_heartbeat(islice(video.frames(), max(faces) + 1))):
        if frame in faces:
            lips, size = lip_mesh.lips(picture, faces[frame]), head_size(faces[frame])
            gaps.append(
                np.linalg.norm(lips[LOWER_EDGE, MIDDLE] - lips[UPPER_EDGE, MIDDLE], axis=-1).mean() / size
            )
            # The corners' depths make the width independent of how far the head is turned.
            left, right = np.column_stack([lips[TOP, [0, -1]], faces[frame][OUTLINE[TOP, [0, -1]], 2]])
            widths.append(np.linalg.norm(right - left) / size)
    return Openings(np.concatenate([track.times for track in tracks]), np.array(gaps), np.array(widths))


def spread(dub: Openings, source: Openings) -> float | None:
    """How much the dub's mouth moves, as a share of the source's movement. A still one is no measure."""
    usual = source.at(dub.times).std()
    return float(dub.values.std() / usual) if usual >= _LEAST_SPREAD else None


def lively_opening(source: Openings) -> float:
    """A time, soon after a mouth is first seen, by which it has moved about as much as it usually does."""
    for end in source.times[0] + _OPENING_SECONDS:
        seen = source.values[source.times < end]
        if seen.std() > source.values.std() / 2 and len(seen) > _FEWEST_FRAMES:
            break
    return float(end)


def against_truth(dub: Openings, source: Openings, truth: Openings) -> dict[str, float]:
    """Return `follow`, `rounding`, `lag_ms` and `leak`.

    There are none unless the true mouth is seen for long enough, and is not the source's.
    """
    seen = (dub.times >= truth.times[0]) & (dub.times <= truth.times[-1])
    times, drawn = dub.times[seen], dub.values[seen]
    if len(times) < _FEWEST_FRAMES:
        return {}
    original, truths = source.at(times), [truth.at(times - lag) for lag in _LAGS]
    if max(_correlation(original, each) for each in truths) > _SAME_RECORDING:
        return {}
    follows = [_correlation(drawn, each) for each in truths]
    best = int(np.argmax(follows))
    # Two sentences are alike, so the source's movement counts only where the true one does not explain it.
    leak = _correlation(_unexplained(drawn, truths[best]), _unexplained(original, truths[best]))
    rounding = _correlation(dub.rounding_at(times), truth.rounding_at(times - _LAGS[best]))
    return {"follow": follows[best], "rounding": rounding, "lag_ms": 1000 * float(_LAGS[best]), "leak": leak}


def _correlation(a: np.ndarray, b: np.ndarray) -> float:
    shared = np.mean((a - a.mean()) * (b - b.mean()))
    return float(shared / np.sqrt((a.var() + _NOISE**2) * (b.var() + _NOISE**2)))


def _unexplained(values: np.ndarray, cause: np.ndarray) -> np.ndarray:
    basis = np.column_stack([cause, np.ones_like(cause)])
    return values - basis @ np.linalg.lstsq(basis, values)[0]

"""Choosing which faces to dub."""

import numpy as np

from pipelines.faces.landmarks import head_size, mouth_opening
from pipelines.faces.tracking import Track, TrackedVideo

_TALKING = 0.02  # the spread of a mouth's opening, in head sizes
_FEWEST_FRAMES = 4  # a shorter glimpse is usually not a face, and dubbing it would only flash


def tracks_to_dub(video: TrackedVideo) -> list[Track]:
    """One face at a time, in order: a moving mouth before a still one, then the most prominent."""
    taken = np.zeros(video.frames, bool)
    chosen = []
    for track in sorted(video.tracks, key=_claim, reverse=True):
        if len(track) >= min(_FEWEST_FRAMES, video.frames) and not taken[track.frames].any():
            taken[track.frames] = True
            chosen.append(track)
    return sorted(chosen, key=lambda track: track.first)


def _claim(track: Track) -> tuple[bool, float]:
    return bool(mouth_opening(track.landmarks).std() > _TALKING), float(head_size(track.landmarks).sum())

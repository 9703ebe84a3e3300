"""Choosing which faces to dub."""

import numpy as np

from pipelines.faces.landmarks import head_size, mouth_opening
from pipelines.faces.tracking import Track, TrackedVideo

_TALKING = 0.02  # the spread of a mouth's opening, in head sizes
_FEWEST_FRAMES = 4  # a shorter glimpse is usually not a face, and dubbing it would only flash


def tracks_to_dub(video: TrackedVideo) -> list[Track]:
    """One face at a time, in order: a moving mouth before a still one, then the most prominent.

    A face keeps the frames that no better one takes, unless it is still while another talks.
    """
    taken, talked_in = np.zeros((2, video.frames), bool)
    talks = {track: _talks(track) for track in video.tracks}
    chosen = []
    for track in sorted(video.tracks, key=lambda t: (talks[t], head_size(t.landmarks).sum()), reverse=True):
        if talked_in[track.frames].any() and not talks[track]:
            continue
        edges = np.flatnonzero(np.diff(taken[track.frames], prepend=True, append=True))
        for start, stop in edges.reshape(-1, 2).tolist():
            if stop - start >= min(_FEWEST_FRAMES, video.frames):
                part = Track(track.first + start, track.times[start:stop], track.landmarks[start:stop])
                taken[part.frames], talked_in[part.frames] = True, talks[track]
                chosen.append(part)
    return sorted(chosen, key=lambda track: track.first)


def _talks(track: Track) -> bool:
    return bool(mouth_opening(track.landmarks).std() > _TALKING)

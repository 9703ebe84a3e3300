"""Scoring every face of a video against the video's own sound."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lipsync_models.audio import SAMPLE_RATE
from pipelines import storage
from pipelines.errors import UnusableFile
from pipelines.faces.landmarks import usual_box
from pipelines.faces.networks import FaceNetworks
from pipelines.faces.tracking import FaceTrack, track_faces
from pipelines.media.audio import AudioTrack
from pipelines.media.container import open_media
from pipelines.media.video import Video
from pipelines.metrics.lse import Lse, LseScorer
from pipelines.metrics.sync_scorers import ExpertSyncScorer, SyncScorer
from pipelines.model_store.references import lineage_in
from pipelines.sync.agreement import Agreement, agreement
from pipelines.utils.progress import progress_bar, with_progress

_LARGEST_CENTRED = 256  # LRS2's frames are 160 px square, LRS3's 224 and LRW's 256


@dataclass(frozen=True)
class FaceScore:
    start: float
    end: float
    box: list[int]
    """Left, top, right and bottom, where the face usually is."""
    agreement: Agreement
    lse: Lse | None


@dataclass(frozen=True)
class Scores:
    faces: list[FaceScore]
    """Of each face in each shot. The first is the main speaker's."""
    independent: bool | None
    """Whether the critic had no part in making the video, as far as its tags tell."""


def score_video(
    location: str,
    critic: SyncScorer,
    networks: FaceNetworks,
    syncnet: LseScorer | None = None,
    shown: bool = False,
) -> Scores:
    with storage.local_copy(location) as path:
        video = Video.open(path)
        speech = own_sound(video)
        with progress_bar("Tracking", video.expected_frames, "frames", shown) as bar:
            tracks = track_faces(with_progress(video.frames(), bar), networks).tracks
        if not tracks:
            raise UnusableFile(location, "no face found")
        tracks, agreements = map(
            list, zip(*speakers_first(video, tracks, critic, critic.prepare_audio(speech)), strict=True)
        )
        lses = lse_of(video, tracks, speech, syncnet) if syncnet else [None] * len(tracks)
        return Scores(list(map(_score, tracks, agreements, lses)), _is_independent(critic, video))


def own_sound(video: Video) -> np.ndarray:
    return AudioTrack.open(video.path, video.start).mono(SAMPLE_RATE)


def speakers_first(
    video: Video, tracks: Sequence[FaceTrack], critic: SyncScorer, heard: np.ndarray
) -> list[tuple[FaceTrack, Agreement]]:
    """The first is the longest in agreement with the sound."""
    faces = [
        (track, agreement(track.times, seen, heard, critic.stillness))
        for track, seen in zip(tracks, critic.watch(video, tracks), strict=True)
    ]
    return sorted(faces, key=lambda face: _prominence(*face), reverse=True)


def lse_of(
    video: Video, tracks: Sequence[FaceTrack], speech: np.ndarray, syncnet: LseScorer
) -> list[Lse | None]:
    """For each track. As published, a clip like those of LRS and LRW is not cropped, and scored once."""
    width, height = video.layout.stored_size
    if width == height <= _LARGEST_CENTRED:
        return [syncnet.of_whole_frame(video, speech), *[None] * (len(tracks) - 1)]
    return syncnet.of_faces(video, tracks, speech)


def _is_independent(critic: SyncScorer, video: Video) -> bool | None:
    with open_media(video.path) as container:
        comment = next((text for name, text in container.metadata.items() if name.lower() == "comment"), "")
    if critic.lineage & lineage_in(comment):
        return False
    is_untraceable = (
        isinstance(critic, ExpertSyncScorer) and "(wav2lip " in comment and "; lineage " not in comment
    )
    return None if is_untraceable else True


def _score(track: FaceTrack, found: Agreement, lse: Lse | None) -> FaceScore:
    start, end = track.times[[0, -1]].round(3).tolist()
    return FaceScore(start, end, usual_box(track.landmarks).round().astype(int).tolist(), found, lse)


def _prominence(track: FaceTrack, found: Agreement) -> tuple[float, bool, float]:
    seconds, (_, top, _, bottom) = float(np.ptp(track.times)), usual_box(track.landmarks)
    return found.confidence * seconds, found.offset_ms is not None, seconds * (bottom - top)

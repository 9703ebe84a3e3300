"""Scoring every face of a video against the video's own sound."""

from dataclasses import dataclass

from lipsync_models.audio import SAMPLE_RATE
from pipelines import storage
from pipelines.errors import UnusableFile
from pipelines.evaluation.agreement import Agreement, agreement
from pipelines.evaluation.critics import Critic
from pipelines.faces.landmarks import usual_box
from pipelines.faces.networks import FaceNetworks
from pipelines.faces.tracking import Track, track_faces
from pipelines.media.sound import Sound
from pipelines.media.video import Video
from pipelines.progress import counted, progress_bar


@dataclass(frozen=True)
class FaceScore:
    start: float
    end: float
    box: list[int]
    """Left, top, right and bottom, where the face usually is."""
    agreement: Agreement


def score_video(
    location: str, critic: Critic, networks: FaceNetworks, shown: bool = False
) -> list[FaceScore]:
    """A score for each face in each shot. The first is the main speaker's: the longest in agreement."""
    with storage.local_copy(location) as path:
        video = Video.open(path)
        heard = critic.listen(Sound.open(path, video.start).mono(SAMPLE_RATE))
        with progress_bar("Tracking", video.expected_frames, "frames", shown) as bar:
            tracks = track_faces(counted(video.pictures(), bar), networks).tracks
        if not tracks:
            raise UnusableFile(location, "no face found")
        scores = [
            _score(track, agreement(track.times, seen, heard, critic.stillness))
            for track, seen in zip(tracks, critic.watch(video, tracks), strict=True)
        ]
    return sorted(scores, key=_prominence, reverse=True)


def _score(track: Track, found: Agreement) -> FaceScore:
    box = usual_box(track.landmarks).round().astype(int)
    return FaceScore(round(float(track.times[0]), 3), round(float(track.times[-1]), 3), box.tolist(), found)


def _prominence(face: FaceScore) -> tuple[float, bool, float]:
    seconds, found = face.end - face.start, face.agreement
    return found.confidence * seconds, found.offset_ms is not None, seconds * (face.box[3] - face.box[1])

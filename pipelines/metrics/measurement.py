"""All the figures of one dub, or of one real video, as its file shows them."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

import numpy as np

from lipsync_models.crops import CropSpec
from pipelines.errors import LipsyncError, UnusableFile
from pipelines.faces.alignment import crop_transforms
from pipelines.faces.lip_mesh import LipMesh
from pipelines.faces.model_files import FaceModels
from pipelines.faces.networks import FaceNetworks, Region
from pipelines.faces.tracking import FaceTrack, follow_faces, track_faces
from pipelines.media.video import Video
from pipelines.metrics import movement
from pipelines.metrics.feature_extractors import FeatureExtractor
from pipelines.metrics.fidelity import Fidelity
from pipelines.metrics.frame_sampling import FrameSampling
from pipelines.metrics.lse import LseScorer
from pipelines.metrics.movement import Openings
from pipelines.metrics.scoring import lse_of, own_sound, speakers_first
from pipelines.metrics.sync_scorers import LipsSyncScorer, SyncScorer
from pipelines.sync.agreement import MIN_OFFSET_CONFIDENCE, pooled_agreement, pooled_in_step
from pipelines.utils.progress import with_heartbeat

SHORTEST_TRACK = 10  # frames

_LEAST_FOUND = 0.5
_SAYS_IT = 0.3  # the agreement under which a face may be a listener's, or out of step


@dataclass(frozen=True)
class Scorers:
    """The networks that a judge consults."""

    face_models: FaceModels
    lip_mesh: bytes
    lips: LipsSyncScorer
    expert: SyncScorer | None = None
    syncnet: LseScorer | None = None
    feature_extractors: Sequence[FeatureExtractor] = ()


@dataclass(frozen=True)
class SpeakerVideo:
    """A video, and the stretches in which its speaker is seen, in order."""

    video: Video
    tracks: list[FaceTrack]
    openings: Openings

    def within(self, frames: int) -> "SpeakerVideo":
        cuts = ((track, max(frames - track.first, 0)) for track in self.tracks)
        tracks = (FaceTrack(track.times[:cut], track.landmarks[:cut], track.first) for track, cut in cuts)
        return replace(self, tracks=[track for track in tracks if len(track) >= SHORTEST_TRACK])


@dataclass(frozen=True)
class Measurements:
    figures: dict[str, float] = field(default_factory=dict)
    """Those that do not apply are left out."""
    features: dict[str, np.ndarray] = field(default_factory=dict)
    """A row for each of some frames, by the key of the lens."""


class VideoMeasurer:
    def __init__(self, panel: Scorers) -> None:
        self._panel, self._networks = panel, FaceNetworks(panel.face_models)
        self._lip_mesh = LipMesh(panel.lip_mesh)

    def speaker(self, video: Video, tracks: list[FaceTrack]) -> SpeakerVideo:
        return SpeakerVideo(video, tracks, movement.openings_of(video, tracks, self._lip_mesh))

    def of_real(self, source: SpeakerVideo) -> Measurements:
        return Measurements(self._sync(source))

    def of_dub(
        self, path: Path, source: SpeakerVideo, truth: Openings | None, views: FrameSampling
    ) -> Measurements:
        """The dub has the source's frames, at least as far as its tracks go."""
        dub, found = self._find(Video.open(path), source, fidelity := Fidelity())
        figures = {"face_found": found, **fidelity.figures(), **self._sync(dub)}
        if (spread := movement.spread(dub.openings, source.openings)) is None:
            del figures["flicker"]  # against a still mouth, all speech would be flicker
        else:
            figures["range"] = spread
        figures |= movement.against_truth(dub.openings, source.openings, truth) if truth else {}
        return Measurements(figures, self.features(replace(source, video=dub.video), views))

    def of_silent_dub(self, path: Path, source: SpeakerVideo) -> Measurements:
        spread = movement.spread(self._find(Video.open(path), source)[0].openings, source.openings)
        return Measurements({} if spread is None else {"silence": spread})

    def truth(self, path: Path) -> Openings | None:
        """The mouth that says a file's sound, if the file shows it."""
        with suppress(UnusableFile):
            video, critic = Video.open(path), self._panel.lips
            if tracks := track_faces(with_heartbeat(video.frames()), self._networks).tracks:
                heard = critic.prepare_audio(own_sound(video))
                (track, _), *_ = speakers_first(video, tracks, critic, heard)
                mouth = track.times, critic.watch(video, [track])[0]
                if pooled_in_step([mouth], heard, critic.stillness) > _SAYS_IT:
                    return self.speaker(video, [track]).openings
        return None

    def features(self, speaker: SpeakerVideo, views: FrameSampling) -> dict[str, np.ndarray]:
        frames = np.concatenate([track.frames for track in speaker.tracks])
        transforms = np.concatenate([crop_transforms(track, CropSpec()) for track in speaker.tracks])
        features = {}
        for lens in (lens for lens in self._panel.feature_extractors if lens.key in views.counts):
            chosen = {frames[at]: transforms[at] for at in views.among(len(frames), lens.key)}
            pictures = enumerate(with_heartbeat(islice(speaker.video.frames(), max(chosen) + 1)))
            seen = [lens.view(picture, chosen[frame]) for frame, picture in pictures if frame in chosen]
            features[lens.key] = lens.features(np.stack(seen))
        return features

    def _find(
        self, video: Video, source: SpeakerVideo, fidelity: Fidelity | None = None
    ) -> tuple[SpeakerVideo, float]:
        """The speaker in a dub, and the share of frames that show a face there.

        The dub is tracked afresh: where the source's mesh lay would tell of the source's mouth.
        """
        places = {frame: (track, at) for track in source.tracks for at, frame in enumerate(track.frames)}
        seen: dict[FaceTrack, dict[int, np.ndarray]] = {track: {} for track in source.tracks}
        moments = follow_faces(with_heartbeat(video.frames()), self._networks)
        for frame, moment, picture in zip(
            range(max(places) + 1), moments, source.video.frames(), strict=False
        ):
            if frame in places:
                track, at = places[frame]
                expected = Region.around(track.landmarks[at])
                for landmarks in moment.faces.values():
                    if expected.holds_same_face(Region.around(landmarks)):
                        seen[track][at] = landmarks
                if fidelity:
                    fidelity.see(picture, moment.frame, track, at)
        if (found := sum(map(len, seen.values())) / len(places)) < _LEAST_FOUND:
            raise LipsyncError(f"the dub shows a face in only {found:.0%} of the frames that had one")
        return self.speaker(video, [_filled(track, faces) for track, faces in seen.items() if faces]), found

    def _sync(self, speaker: SpeakerVideo) -> dict[str, float]:
        panel, video, tracks, figures = self._panel, speaker.video, speaker.tracks, dict[str, float]()
        try:
            speech = own_sound(video)
        except UnusableFile:  # a source need not have sound
            return {}
        for prefix, critic in (("", panel.lips), ("expert_", panel.expert)):
            if critic:
                heard, seen = critic.prepare_audio(speech), critic.watch(video, tracks)
                mouths = [(track.times, rows) for track, rows in zip(tracks, seen, strict=True)]
                figures[f"{prefix}sync"] = pooled_in_step(mouths, heard, critic.stillness)
                best = pooled_agreement(mouths, heard, critic.stillness)
                if best.offset_ms is not None and best.confidence >= MIN_OFFSET_CONFIDENCE:
                    figures[f"{prefix}offset_ms"] = best.offset_ms
        if panel.syncnet and (scores := list(filter(None, lse_of(video, tracks, speech, panel.syncnet)))):
            means = np.mean([(each.distance, each.confidence, each.offset_ms) for each in scores], axis=0)
            figures |= dict(zip(("lse_d", "lse_c", "lse_offset_ms"), means.tolist(), strict=True))
        return figures


def _filled(track: FaceTrack, faces: Mapping[int, np.ndarray]) -> FaceTrack:
    """Where the face is lost, the nearest sighting stands in."""
    nearest = np.interp(np.arange(len(track)), list(faces), np.arange(len(faces))).round().astype(int)
    return replace(track, landmarks=np.stack(list(faces.values()))[nearest])

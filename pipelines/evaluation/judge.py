"""All the figures of one dub, or of one real video, as its file shows them."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from lipsync_models.audio import SAMPLE_RATE
from lipsync_models.crops import CropSpec
from pipelines.errors import LipsyncError, UnusableFile
from pipelines.evaluation import movement
from pipelines.evaluation.agreement import SURE_OF_OFFSET, pooled_agreement, pooled_in_step
from pipelines.evaluation.critics import Critic
from pipelines.evaluation.fidelity import Fidelity
from pipelines.evaluation.lenses import Lens
from pipelines.evaluation.lse import LseScorer
from pipelines.evaluation.movement import Openings
from pipelines.evaluation.scoring import lse_of, speakers_first
from pipelines.faces.alignment import crop_transforms
from pipelines.faces.lip_mesh import LipMesh
from pipelines.faces.model_files import FaceModels
from pipelines.faces.networks import FaceNetworks, Region
from pipelines.faces.tracking import Track, follow_faces, track_faces
from pipelines.media.sound import Sound
from pipelines.media.video import Video
from pipelines.progress import pulsing

SHORTEST_TRACK = 10  # frames

_LEAST_FOUND = 0.5


@dataclass(frozen=True)
class Panel:
    """The networks that a judge consults."""

    face_models: FaceModels
    lip_mesh: bytes
    lips: Critic
    expert: Critic | None = None
    syncnet: LseScorer | None = None
    lenses: Sequence[Lens] = ()


@dataclass(frozen=True)
class Speaker:
    """A video, and the stretches in which its speaker is seen, in order."""

    video: Video
    tracks: list[Track]
    openings: Openings

    def within(self, frames: int) -> "Speaker":
        cuts = ((track, max(frames - track.first, 0)) for track in self.tracks)
        tracks = (Track(track.times[:cut], track.landmarks[:cut], track.first) for track, cut in cuts)
        return replace(self, tracks=[track for track in tracks if len(track) >= SHORTEST_TRACK])


@dataclass(frozen=True)
class Findings:
    figures: dict[str, float] = field(default_factory=dict)
    """Those that do not apply are left out."""
    features: dict[str, np.ndarray] = field(default_factory=dict)
    """A row for each of some frames, by the key of the lens."""


class Judge:
    def __init__(self, panel: Panel) -> None:
        self._panel, self._networks = panel, FaceNetworks(panel.face_models)
        self._lip_mesh = LipMesh(panel.lip_mesh)

    def speaker(self, video: Video, tracks: list[Track]) -> Speaker:
        return Speaker(video, tracks, movement.openings_of(video, tracks, self._lip_mesh))

    def of_real(self, source: Speaker, views: Mapping[str, int]) -> Findings:
        """`views` says how many frames each lens is to see."""
        return Findings(self._sync(source), self._features(source, views))

    def of_dub(
        self, path: Path, source: Speaker, truth: Openings | None, views: Mapping[str, int]
    ) -> Findings:
        """The dub has the source's frames, at least as far as its tracks go."""
        dub, found = self._find(Video.open(path), source, fidelity := Fidelity())
        drawn, original = dub.openings, source.openings
        figures = {"face_found": found, "range": movement.spread(drawn, original), **fidelity.figures()}
        figures |= movement.against_truth(drawn, original, truth) if truth else {}
        return Findings(figures | self._sync(dub), self._features(replace(source, video=dub.video), views))

    def of_silent_dub(self, path: Path, source: Speaker) -> Findings:
        dub, _ = self._find(Video.open(path), source)
        return Findings({"silence": movement.spread(dub.openings, source.openings)})

    def truth(self, path: Path) -> Openings | None:
        """The mouth that says a file's sound, if the file shows it."""
        with suppress(UnusableFile):
            video = Video.open(path)
            tracks = track_faces(pulsing(video.pictures()), self._networks).tracks
            if len(tracks) > 1:
                tracks = [speakers_first(video, tracks, self._panel.lips, _speech(video))[0][0]]
            return self.speaker(video, tracks).openings if tracks else None
        return None

    def _find(self, video: Video, source: Speaker, fidelity: Fidelity | None = None) -> tuple[Speaker, float]:
        """The speaker in a dub, and the share of frames that show a face there.

        The dub is tracked afresh: where the source's mesh lay would tell of the source's mouth.
        """
        places = {frame: (track, at) for track in source.tracks for at, frame in enumerate(track.frames)}
        seen: dict[Track, dict[int, np.ndarray]] = {track: {} for track in source.tracks}
        moments = follow_faces(pulsing(video.pictures()), self._networks)
        for frame, moment, picture in zip(
            range(max(places) + 1), moments, source.video.pictures(), strict=False
        ):
            if frame in places:
                track, at = places[frame]
                expected = Region.around(track.landmarks[at])
                for landmarks in moment.faces.values():
                    if expected.holds_same_face(Region.around(landmarks)):
                        seen[track][at] = landmarks
                if fidelity:
                    fidelity.see(picture, moment.picture, track, at)
        if (found := sum(map(len, seen.values())) / len(places)) < _LEAST_FOUND:
            raise LipsyncError(f"the dub shows a face in only {found:.0%} of the frames that had one")
        return self.speaker(video, [_filled(track, faces) for track, faces in seen.items() if faces]), found

    def _sync(self, speaker: Speaker) -> dict[str, float]:
        panel, video, tracks, figures = self._panel, speaker.video, speaker.tracks, dict[str, float]()
        try:
            speech = _speech(video)
        except UnusableFile:  # a source need not have sound
            return {}
        for prefix, critic in (("", panel.lips), ("expert_", panel.expert)):
            if critic:
                heard, seen = critic.listen(speech), critic.watch(video, tracks)
                mouths = [(track.times, rows) for track, rows in zip(tracks, seen, strict=True)]
                figures[f"{prefix}sync"] = pooled_in_step(mouths, heard, critic.stillness)
                best = pooled_agreement(mouths, heard, critic.stillness)
                if best.offset_ms is not None and best.confidence >= SURE_OF_OFFSET:
                    figures[f"{prefix}offset_ms"] = best.offset_ms
        if panel.syncnet and (scores := list(filter(None, lse_of(video, tracks, speech, panel.syncnet)))):
            means = np.mean([(each.distance, each.confidence, each.offset_ms) for each in scores], axis=0)
            figures |= dict(zip(("lse_d", "lse_c", "lse_offset_ms"), means.tolist(), strict=True))
        return figures

    def _features(self, speaker: Speaker, counts: Mapping[str, int]) -> dict[str, np.ndarray]:
        lenses = [lens for lens in self._panel.lenses if counts.get(lens.key)]
        if not lenses:
            return {}
        frames = np.concatenate([track.frames for track in speaker.tracks]).tolist()
        transforms = np.concatenate([crop_transforms(track, CropSpec()) for track in speaker.tracks])
        chosen = [
            {frames[at]: transforms[at] for at in _spread(len(frames), counts[lens.key])} for lens in lenses
        ]
        views: list[list[np.ndarray]] = [[] for _ in lenses]
        for frame, picture in zip(range(frames[-1] + 1), pulsing(speaker.video.pictures()), strict=False):
            for lens, to_crops, seen in zip(lenses, chosen, views, strict=True):
                if frame in to_crops:
                    seen.append(lens.view(picture, to_crops[frame]))
        return {lens.key: lens.features(np.stack(seen)) for lens, seen in zip(lenses, views, strict=True)}


def _speech(video: Video) -> np.ndarray:
    return Sound.open(video.path, video.start).mono(SAMPLE_RATE)


def _filled(track: Track, faces: Mapping[int, np.ndarray]) -> Track:
    """Where the face is lost, the nearest sighting stands in."""
    nearest = np.interp(np.arange(len(track)), list(faces), np.arange(len(faces))).round().astype(int)
    return replace(track, landmarks=np.stack(list(faces.values()))[nearest])


def _spread(length: int, count: int) -> np.ndarray:
    return ((np.arange(count) + 0.5) / count * length).astype(int)

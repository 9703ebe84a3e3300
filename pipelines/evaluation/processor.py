"""All of a benchmark's work that decodes users' files. It runs in a process that may be lost."""

import wave
from collections.abc import Callable, Mapping
from functools import lru_cache
from pathlib import Path

import numpy as np

from lipsync_models.audio import SAMPLE_RATE
from pipelines.dubbing import report
from pipelines.dubbing.dubber import Dubber
from pipelines.dubbing.engine import Engine, RendererFactory
from pipelines.dubbing.options import Options
from pipelines.dubbing.speaker_activity import PredictMovements
from pipelines.errors import UnusableFile
from pipelines.evaluation.records import OF_SOURCE, Trial, record_bytes
from pipelines.evaluation.systems import UNDUBBED
from pipelines.faces.tracking import FaceTrack
from pipelines.media.video import Video
from pipelines.metrics.measurement import SHORTEST_TRACK, Measurements, Scorers, SpeakerVideo, VideoMeasurer
from pipelines.metrics.movement import lively_opening
from pipelines.speech.track import SpeechTrack
from pipelines.utils.scratch import temporary_files_beside

_NEEDED = f"{SHORTEST_TRACK} frames of the speaker in a row are needed"


class IdleEngine(Engine):
    """Draws nothing. Its dubs pass through the same encoder as the others, and so show what that costs."""

    name, lineage = UNDUBBED, frozenset[str]()

    def prepare_audio(self, speech: SpeechTrack) -> RendererFactory:
        return lambda take, look_ahead: lambda cues: [cue.frame for cue in cues]


class EvaluationProcessor:
    def __init__(
        self, engines: Mapping[str, Callable[[], Engine]], panel: Scorers, hear: PredictMovements
    ) -> None:
        self._dubbers = {key: Dubber(load, panel.face_models, hear=hear) for key, load in engines.items()}
        self._judge = VideoMeasurer(panel)
        # A video's trials come together, and so do those of one sound.
        self._speaker, self._truth = lru_cache(1)(self._find_speaker), lru_cache(1)(self._judge.truth)

    def examine(self, trial: Trial, video: Path, audio: Path | None, tracks: Path, dub: Path) -> bytes:
        """The trial's record. It writes `dub`, and `tracks` if they are not there."""
        with temporary_files_beside(dub):
            return record_bytes(self._findings(trial, self._speaker(video, tracks), audio, tracks, dub))

    def _findings(
        self, trial: Trial, speaker: SpeakerVideo, audio: Path | None, tracks: Path, dub: Path
    ) -> Measurements:
        if not trial.system:
            return self._judge.of_real(speaker)
        sound = audio or _silence(dub.with_suffix(".wav"), lively_opening(speaker.openings))
        # Cut, so that every frame of a dub is the source's frame of the same number.
        options = Options(length="cut", tracks=tracks, subtitles=False)
        source = speaker.within(
            self._dubbers[trial.system].dub(speaker.video.path, sound, dub, options).frames
        )
        if not audio:
            return self._judge.of_silent_dub(dub, source) if source.tracks else Measurements()
        if not source.tracks:
            raise UnusableFile(str(audio), "ends too soon", _NEEDED)
        findings = self._judge.of_dub(dub, source, self._truth(audio), trial.views)
        if trial.system == UNDUBBED:
            findings.features.update(
                (OF_SOURCE + key, rows) for key, rows in self._judge.features(source, trial.views).items()
            )
        return findings

    def _find_speaker(self, video: Path, tracks: Path) -> SpeakerVideo:
        """Whoever a dub would change, which no engine has a say in. Covered moments in a take count too."""
        with next(iter(self._dubbers.values())).selecting_speakers(video, Options(tracks=tracks)) as (
            survey,
            cast,
        ):
            if not cast.takes:
                raise UnusableFile(str(video), "no face to dub", report.why_nothing(cast))
            found = []
            for take in cast.takes:
                frames = np.arange(take["frame"][0], take["frame"][-1] + 1)
                landmarks = survey.tracks.landmarks(take["track"][0], frames)
                found.append(FaceTrack(survey.tracks.times[frames], landmarks, int(frames[0])))
        if not (found := [track for track in found if len(track) >= SHORTEST_TRACK]):
            raise UnusableFile(str(video), "shows no speaker for long enough", _NEEDED)
        return self._judge.speaker(Video.open(video).scanned(), found)


def _silence(path: Path, seconds: float) -> Path:
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
        file.writeframes(bytes(2 * round(seconds * SAMPLE_RATE)))
    return path

"""Dubbing one video: a pass to track its faces, and a pass to paint and encode."""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pipelines import storage
from pipelines.dubbing import framing, input_checks, report
from pipelines.dubbing.engine import Engine
from pipelines.dubbing.options import Location, Options, report_location
from pipelines.dubbing.output import OutputWriter
from pipelines.dubbing.rendering import Pace, painted
from pipelines.dubbing.report import FaceSummary, Report
from pipelines.dubbing.speaker_activity import PredictMovements
from pipelines.dubbing.speaker_selection import FrameStatus, SpeakerSelection, select_speakers
from pipelines.dubbing.timeline import Timeline
from pipelines.dubbing.tracking_pass import TrackingResult, surveying
from pipelines.dubbing.voiceover import Voiceover, check_script, check_start, speaking
from pipelines.errors import LipsyncError, UnusableFile
from pipelines.faces.detectors import Detector, load_detector
from pipelines.faces.model_files import FaceModels
from pipelines.faces.networks import FaceNetworks
from pipelines.faces.track_file import FaceTracks
from pipelines.faces.tracking import follow_faces
from pipelines.media.audio import AudioTrack
from pipelines.media.video import Video
from pipelines.speech.script import Script
from pipelines.speech.track import SpeechTrack
from pipelines.speech.tts.voices import Voice, load_voice
from pipelines.utils.progress import progress_bar, with_progress
from pipelines.utils.threads import prefetch

if TYPE_CHECKING:  # it imports torch
    from pipelines.faces.occlusion_finder import OcclusionFinder

_DEFAULTS = Options()
_SECONDS_TRACKED_PAST_THE_CUT = 1  # smoothing and fades look ahead


def predict_movements_lazily(speech: SpeechTrack, face_models: str | None = None) -> np.ndarray:
    from pipelines.sync.lip_predictor import load_lip_predictor

    return load_lip_predictor(face_models).predict_movements(speech)


def _load_occlusion_finder() -> "OcclusionFinder":
    from pipelines.faces.occlusion_finder import OcclusionFinder

    return OcclusionFinder()


class Draft(NamedTuple):
    """A finished dub that is not yet in its place."""

    path: Path
    report: Report
    frames: np.ndarray
    """The index in the source of each of its frames."""
    tracks: FaceTracks
    cast: SpeakerSelection
    speech: SpeechTrack
    """What drove the lips."""


class Dubber:
    """Holds the models, so that many videos cost one loading. Use it from one thread at a time."""

    def __init__(
        self,
        load_engine: Callable[[], Engine],
        face_models: FaceModels,
        show_progress: bool = False,
        hear: PredictMovements = predict_movements_lazily,
        load_detector: Callable[[str], Detector | None] = load_detector,
    ) -> None:
        """The engine is loaded during the first tracking, which hides the import of torch."""
        self._engine, self._hear = cache(load_engine), hear
        self._default_voice, self._occlusion_finder = cache(load_voice), cache(_load_occlusion_finder)
        self._progress = partial(progress_bar, unit="frames", shown=show_progress)
        self._networks, self._detector = FaceNetworks(face_models), cache(load_detector)

    def dub(
        self, face: Location, audio: Location | Script, outfile: Location, options: Options = _DEFAULTS
    ) -> Report:
        """Write `outfile`, and its report beside it. On any error, nothing is written."""
        with self.drafting(face, audio, outfile, options) as draft:
            return draft.report

    def faces(
        self, face: Location, tracks: Location | None = None, options: Options = _DEFAULTS
    ) -> list[FaceSummary]:
        """The faces in a video, and how much of each a dub would change if no speaker is named."""
        with self.selecting_speakers(face, replace(options, tracks=tracks or options.tracks)) as (
            survey,
            chosen,
        ):
            return report.faces(survey, chosen)

    def track(self, face: Path, options: Options) -> None:
        """Only save the tracks that the options name."""
        with self._surveying(_framed(Video.open(face), options), options) as survey:
            survey()

    @contextmanager
    def selecting_speakers(
        self, face: Location, options: Options
    ) -> Iterator[tuple[TrackingResult, SpeakerSelection]]:
        """Who is in a video, and who would be dubbed."""
        input_checks.check_outputs([options.tracks], inputs=[face])
        with ExitStack() as stack:
            video = _framed(Video.open(stack.enter_context(storage.local_copy(os.fspath(face)))), options)
            await_survey = stack.enter_context(self._surveying(video, options))
            voice, survey = _own_voice(video, stack), await_survey()
            yield survey, select_speakers(survey.people, survey.tracks, voice, None, self._hear)

    @contextmanager
    def drafting(
        self, face: Location, audio: Location | Script, outfile: Location, options: Options = _DEFAULTS
    ) -> Iterator[Draft]:
        """Gives the finished video as a draft, which becomes `outfile` when the block ends."""
        report_file = report_location(outfile)
        inputs = [face, options.speech, *(audio.locations if isinstance(audio, Script) else [audio])]
        input_checks.check_outputs([outfile, report_file, options.compare, options.tracks], inputs)
        if options.speech and isinstance(audio, Script):
            raise LipsyncError(
                "a track that drives the lips (--speech) goes with a sound file, not with text"
            )
        with (
            OutputWriter(outfile, options) as delivery,
            ExitStack() as stack,
        ):

            def fetched(location: Location) -> Path:
                return stack.enter_context(storage.local_copy(os.fspath(location)))

            source = Video.open(fetched(face))
            delivery.plan(video := _framed(source, options))
            given = [each for each in (audio, options.speech) if each and not isinstance(each, Script)]
            sounds = [input_checks.check_sound(AudioTrack.open(fetched(each))) for each in given]
            voiceover = self._speak(audio, video, stack) if isinstance(audio, Script) else None
            sound = voiceover.sound if voiceover else sounds[0]
            driver = sounds[-1] if options.speech else sound
            delivery.put_first(sound)
            draft = self._dub(video, sound, driver, voiceover, options, delivery, stack)
            finished = replace(
                draft.report,
                options_ignored=framing.ignored(source, options, self._engine().crops_boxes),
                notes=report.notes_on(video, sounds, [storage.name_of(os.fspath(each)) for each in given]),
            )
            delivery.report_draft.write_text(finished.to_json())
            yield draft._replace(report=finished)
            delivery.refuse_foreign_files()  # hours may have passed

    def _surveying(
        self, video: Video, options: Options, until: float = math.inf
    ) -> AbstractContextManager[Callable[[], TrackingResult]]:
        box = framing.boxing(video, options).fixed
        assumed = box if box and self._engine().crops_boxes else None
        detector = None if assumed else self._detector(options.detector)
        batch_size = options.face_det_batch_size
        follow = partial(follow_faces, networks=self._networks, detector=detector, batch_size=batch_size)
        return surveying(video, options, follow, self._progress, assumed, until)

    def _speak(self, script: Script, video: Video, stack: ExitStack) -> Voiceover:
        voice = self._voice(script)
        reading = check_script(script, voice, voice_is_chosen=bool(script.voice))
        check_start(script, reading, video)
        self._engine()  # a wrong model fails now, and not after an hour of speech
        return stack.enter_context(speaking(reading, voice, self._progress))

    def _voice(self, script: Script) -> Voice:
        if isinstance(script.voice, str | os.PathLike):
            return load_voice(script.voice)
        return script.voice or self._default_voice()

    def _dub(
        self,
        video: Video,
        sound: AudioTrack,
        driver: AudioTrack,
        voiceover: Voiceover | None,
        options: Options,
        delivery: OutputWriter,
        stack: ExitStack,
    ) -> Draft:
        started = monotonic()
        await_survey = stack.enter_context(self._surveying(video, options, _worth_tracking(sound, options)))
        speech = stack.enter_context(
            closing(SpeechTrack(driver, only_speech=bool(options.speech or voiceover)))
        )
        seconds = speech.seconds if driver is sound else sound.measured_seconds()
        input_checks.check_duration(sound.path, seconds)
        prepare, voice = self._engine().prepare_audio(speech), _own_voice(video, stack)
        finder = self._occlusion_finder()
        survey = await_survey()
        tracks, boxing = survey.tracks, framing.boxing(video, options)
        speaker = survey.faces_in(boxing.fixed) if boxing.fixed else options.speaker
        chosen = select_speakers(survey.people, tracks, voice, speaker, self._hear)
        if not chosen.takes:
            raise UnusableFile(str(video.path), "no face to dub", report.why_nothing(chosen))
        timeline = Timeline.plan(
            tracks.times,
            tracks.seconds,
            survey.last_shot(),
            video.layout.frame_bytes,
            seconds,
            options.length,
        )
        if chosen.takes[0]["frame"][0] >= timeline.kept:
            raise UnusableFile(
                str(video.path), "no face to dub", f"before the sound ends, at {seconds:.1f} s"
            )
        surveyed, pace = monotonic(), Pace.of(video, self._engine(), options.wav2lip_batch_size)
        with (
            self._progress("Dubbing", round(timeline.kept * timeline.seconds / tracks.seconds)) as bar,
            closing(painted(video, tracks, chosen, timeline, prepare, finder, boxing, pace)) as painting,
            closing(prefetch(painting, pace.frames)) as shown,
        ):
            makers = self._engine(), voiceover.voice if voiceover else None
            written = delivery.write(with_progress(shown, bar), timeline.seconds, *makers)
        frames, times = np.array(written.frames), np.array(written.times)
        chosen = chosen.with_covered(written.covered)
        stages = {
            **({"speaking": voiceover.seconds_taken} if voiceover else {}),
            "tracking_and_listening": surveyed - started,
            "painting_and_encoding": monotonic() - surveyed,
        }
        result = Report(
            model=self._engine().name,
            frames=len(frames),
            frames_dubbed=int((chosen.fates[frames] == FrameStatus.DUBBED).sum()),
            frames_passed=report.passed(chosen.fates[frames]),
            frames_added=len(frames) - timeline.kept,
            frames_cut=survey.frames - timeline.kept,
            video_seconds=round(survey.seconds, 3) if len(tracks.times) > 1 else None,
            sound_seconds=round(seconds, 3),
            review=report.reviews(frames, times, chosen, timeline, speech, voice, written.doubts),
            faces=report.faces(survey, chosen),
            seconds=round(sum(stages.values()), 2),
            stage_seconds={stage: round(spent, 2) for stage, spent in stages.items()},
            tracks_reused=survey.reused,
            not_carried=delivery.not_carried(written),
        )
        result = voiceover.added_to(result) if voiceover else result
        return Draft(delivery.draft, result, frames, tracks, chosen, speech)


def _framed(source: Video, options: Options) -> Video:
    input_checks.check_video(framing.reframed(source, options))  # before hours of video are read through
    return input_checks.check_video(framing.reframed(source if options.static else source.scanned(), options))


def _worth_tracking(sound: AudioTrack, options: Options) -> float:
    """In seconds. Saved tracks, and the numbers of faces, are those of a whole video."""
    if options.length != "sound" or options.tracks or options.speaker:
        return math.inf
    return sound.measured_seconds() + _SECONDS_TRACKED_PAST_THE_CUT


def _own_voice(video: Video, stack: ExitStack) -> SpeechTrack | None:
    """A source's sound only helps to tell who talks, so one that is missing or broken is no obstacle."""
    if video.still:
        return None
    with suppress(UnusableFile):
        return stack.enter_context(closing(SpeechTrack(AudioTrack.open(video.path, video.start))))
    return None

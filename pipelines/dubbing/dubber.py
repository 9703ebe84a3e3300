"""Dubbing one video, from the user's files to the finished video and its report.

`Dubber.drafting` lists the steps. There are two passes over the video, which is never held in memory:

1. The planning pass tracks the faces (`tracking_pass`), decides which one to dub in each frame
   (`speaker_selection`) and fits the video's length to the audio's (`timeline`).
2. The rendering pass sends the frames through the engine (`rendering`) and encodes them (`output`).
"""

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
from pipelines.dubbing import framing, input_checks
from pipelines.dubbing.engine import Engine
from pipelines.dubbing.options import Location, Options
from pipelines.dubbing.output import OutputWriter, WrittenFrames, check_output_options
from pipelines.dubbing.overwriting import refuse_foreign_dub_files
from pipelines.dubbing.plan import DubAudio, DubPlan, plan_timeline
from pipelines.dubbing.rendering import render_in_background
from pipelines.dubbing.report import FaceSummary, Report, summarise_faces
from pipelines.dubbing.report_builder import build_report
from pipelines.dubbing.speaker_activity import PredictMovements
from pipelines.dubbing.speaker_selection import SpeakerSelection, select_speakers
from pipelines.dubbing.tracking_pass import TrackingResult, track_in_background
from pipelines.dubbing.voiceover import Voiceover, check_script, check_subtitle_times, synthesise_voiceover
from pipelines.errors import UnusableFile
from pipelines.faces.detectors import Detector, load_detector
from pipelines.faces.model_files import FaceModels
from pipelines.faces.networks import FaceNetworks
from pipelines.faces.track_file import TrackFile
from pipelines.faces.tracking import follow_faces
from pipelines.media.audio import AudioTrack
from pipelines.media.video import Video
from pipelines.speech.script import Script
from pipelines.speech.track import SpeechTrack
from pipelines.speech.tts.voices import Voice, load_voice
from pipelines.utils.progress import progress_bar, with_progress

if TYPE_CHECKING:  # it imports torch
    from pipelines.faces.occlusion_finder import OcclusionFinder

_DEFAULT_OPTIONS = Options()
_SECONDS_TRACKED_PAST_THE_CUT = 1  # smoothing and fades look ahead


def predict_movements_lazily(speech: SpeechTrack, face_models: str | None = None) -> np.ndarray:
    """Predict with the built-in lips model. It is loaded only now, because few dubs need it."""
    from pipelines.sync.lip_predictor import load_lip_predictor

    return load_lip_predictor(face_models).predict_movements(speech)


class Draft(NamedTuple):
    """A finished dub that has not yet been moved to its output location."""

    path: Path
    report: Report
    source_indices: np.ndarray
    """For each frame of the dub, the index of the source frame that it was made from."""
    tracks: TrackFile
    selection: SpeakerSelection
    speech: SpeechTrack
    """The speech that drove the lips."""


class Dubber:
    """Dubs videos with one engine, and keeps the models loaded between them. It is not thread-safe."""

    def __init__(
        self,
        load_engine: Callable[[], Engine],
        face_models: FaceModels,
        show_progress: bool = False,
        predict_movements: PredictMovements = predict_movements_lazily,
        load_detector: Callable[[str], Detector | None] = load_detector,
    ) -> None:
        # Each cached loader runs on first use. That is mostly during tracking, which hides torch's import.
        self._engine = cache(load_engine)
        self._occlusion_finder = cache(_load_occlusion_finder)
        self._default_voice = cache(load_voice)
        self._detector = cache(load_detector)
        self._predict_movements = predict_movements
        self._networks = FaceNetworks(face_models)
        self._progress = partial(progress_bar, unit="frames", shown=show_progress)

    def dub(
        self, face: Location, audio: Location | Script, outfile: Location, options: Options = _DEFAULT_OPTIONS
    ) -> Report:
        """Make the speaker in `face` say `audio`, and write `outfile` with its report beside it.

        Nothing is written unless the whole dub succeeds. The video is then stored, and after it the report.
        """
        with self.drafting(face, audio, outfile, options) as draft:
            return draft.report

    @contextmanager
    def drafting(
        self, face: Location, audio: Location | Script, outfile: Location, options: Options = _DEFAULT_OPTIONS
    ) -> Iterator[Draft]:
        """Dub a video and yield it as a draft, which becomes `outfile` if the block ends without an error."""
        input_checks.check_arguments(face, audio, outfile, options)
        check_output_options(outfile, options)
        refuse_foreign_dub_files(outfile, options)
        # The inputs close first. That checks that none has changed, before any output is published.
        with ExitStack() as outputs, ExitStack() as inputs:
            source = Video.open(_fetch(face, inputs))
            video = _reframe_and_check(source, options)
            writer = OutputWriter(video, outfile, options, outputs)
            dub_audio = self._load_audio(audio, video, options, inputs)
            writer.prepend_audio(dub_audio.output)

            plan = self._plan(video, dub_audio, options, inputs)
            written = self._render(plan, writer, options)

            selection = plan.selection.with_occluded(written.occluded)
            report = build_report(plan, selection, written, self._engine(), source, options)
            writer.report_draft.write_text(report.to_json())
            indices = np.array(written.source_indices)
            yield Draft(writer.video_draft, report, indices, plan.tracking.tracks, selection, plan.speech)
            refuse_foreign_dub_files(outfile, options)  # again, since hours may have passed

    def faces(
        self, face: Location, tracks: Location | None = None, options: Options = _DEFAULT_OPTIONS
    ) -> list[FaceSummary]:
        """List the faces in a video, and how much of each a dub would change if no speaker is named."""
        options = replace(options, tracks=tracks or options.tracks)
        with self.selecting_speakers(face, options) as (tracking, selection):
            return summarise_faces(tracking, selection)

    def track(self, face: Path, options: Options) -> None:
        """Track the faces in a video and save them in `options.tracks`, without dubbing."""
        video = _reframe_and_check(Video.open(face), options)
        with self._start_tracking(video, options) as wait_for_tracking:
            wait_for_tracking()

    @contextmanager
    def selecting_speakers(
        self, face: Location, options: Options
    ) -> Iterator[tuple[TrackingResult, SpeakerSelection]]:
        """Yield who is in a video and who would be dubbed. The tracks can be read until the block ends."""
        input_checks.check_outputs([options.tracks], inputs=[face])
        with ExitStack() as inputs:
            video = _reframe_and_check(Video.open(_fetch(face, inputs)), options)
            wait_for_tracking = inputs.enter_context(self._start_tracking(video, options))
            source_speech = _open_source_speech(video, inputs)
            tracking = wait_for_tracking()
            yield tracking, self._select_speakers(tracking, source_speech, speaker=None)

    def _load_audio(
        self, audio: Location | Script, video: Video, options: Options, inputs: ExitStack
    ) -> DubAudio:
        """Open the user's audio files, or synthesise speech from a script."""
        if isinstance(audio, Script):
            voiceover = self._speak(audio, video, inputs)
            return DubAudio(voiceover.audio, voiceover.audio, voiceover=voiceover)
        locations = [location for location in (audio, options.speech) if location]
        opened = [input_checks.check_audio(AudioTrack.open(_fetch(each, inputs))) for each in locations]
        return DubAudio(output=opened[0], driving=opened[-1], files=list(zip(locations, opened, strict=True)))

    def _speak(self, script: Script, video: Video, inputs: ExitStack) -> Voiceover:
        voice = self._load_voice(script)
        voice_is_chosen = bool(script.voice)
        parsed = check_script(script, voice, voice_is_chosen)
        check_subtitle_times(script, parsed, video)
        self._engine()  # a wrong model fails now, and not after an hour of speech
        return inputs.enter_context(synthesise_voiceover(parsed, voice, voice_is_chosen, self._progress))

    def _load_voice(self, script: Script) -> Voice:
        if isinstance(script.voice, str | os.PathLike):
            return load_voice(script.voice)
        return script.voice or self._default_voice()

    def _plan(self, video: Video, audio: DubAudio, options: Options, inputs: ExitStack) -> DubPlan:
        """Run the first pass: decide which frames are shown, and which face is dubbed in each."""
        started_at = monotonic()
        wait_for_tracking = inputs.enter_context(
            self._start_tracking(video, options, _seconds_to_track(audio.output, options))
        )

        # While the faces are tracked on another thread, this one loads the models and analyses the audio.
        only_speech = bool(options.speech or audio.voiceover)
        speech = inputs.enter_context(closing(SpeechTrack(audio.driving, only_speech=only_speech)))
        audio_seconds = speech.seconds if audio.driving is audio.output else audio.output.measured_seconds()
        input_checks.check_duration(audio.output.path, audio_seconds)
        make_renderer = self._engine().prepare_audio(speech)
        source_speech = _open_source_speech(video, inputs)
        self._occlusion_finder()
        tracking = wait_for_tracking()

        box_options = framing.make_box_options(video, options)
        speaker = tracking.speaker_in_box(box_options.fixed) if box_options.fixed else options.speaker
        selection = self._select_speakers(tracking, source_speech, speaker)
        return DubPlan(
            video=video,
            audio=audio,
            audio_seconds=audio_seconds,
            speech=speech,
            source_speech=source_speech,
            tracking=tracking,
            selection=selection,
            timeline=plan_timeline(video, tracking, selection, audio_seconds, options.length),
            box_options=box_options,
            make_renderer=make_renderer,
            seconds_taken=monotonic() - started_at,
        )

    def _start_tracking(
        self, video: Video, options: Options, until_seconds: float = math.inf
    ) -> AbstractContextManager[Callable[[], TrackingResult]]:
        # An engine that crops by a box needs no landmarks, so the user's `--box` can stand in for the face.
        box = framing.make_box_options(video, options).fixed
        assumed_box = box if box and self._engine().crops_by_box else None
        detector = None if assumed_box else self._detector(options.detector)
        follow = partial(
            follow_faces, networks=self._networks, detector=detector, batch_size=options.face_det_batch_size
        )
        return track_in_background(video, options, follow, self._progress, assumed_box, until_seconds)

    def _select_speakers(
        self, tracking: TrackingResult, source_speech: SpeechTrack | None, speaker: str | int | None
    ) -> SpeakerSelection:
        return select_speakers(
            tracking.people, tracking.tracks, source_speech, speaker, self._predict_movements
        )

    def _render(self, plan: DubPlan, writer: OutputWriter, options: Options) -> WrittenFrames:
        """Run the second pass: render every frame, and encode it."""
        engine = self._engine()
        voice_name = plan.audio.voiceover.voice_name if plan.audio.voiceover else None
        with (
            self._progress("Dubbing", plan.expected_frames) as bar,
            render_in_background(
                plan, engine, self._occlusion_finder(), options.wav2lip_batch_size
            ) as frames,
        ):
            return writer.write(with_progress(frames, bar), plan.timeline.seconds, engine, voice_name)


def _fetch(location: Location, inputs: ExitStack) -> Path:
    """Return a local path for an input, which is valid until `inputs` closes."""
    return inputs.enter_context(storage.local_copy(os.fspath(location)))


def _reframe_and_check(source: Video, options: Options) -> Video:
    # Scanning reads through what may be hours of video, so first check what the header states.
    input_checks.check_video(framing.reframe(source, options))
    scanned = source if options.static else source.after_full_scan()
    return input_checks.check_video(framing.reframe(scanned, options))


def _seconds_to_track(audio: AudioTrack, options: Options) -> float:
    """Return how much of the video must be tracked. Saved tracks and face numbers need all of it."""
    if options.length != "sound" or options.tracks or options.speaker:
        return math.inf
    return audio.measured_seconds() + _SECONDS_TRACKED_PAST_THE_CUT


def _open_source_speech(video: Video, inputs: ExitStack) -> SpeechTrack | None:
    """Open the video's own audio. It only helps to tell who talks, so it may be missing or broken."""
    if not video.still:
        with suppress(UnusableFile):
            return inputs.enter_context(closing(SpeechTrack(AudioTrack.open(video.path, video.start))))
    return None


def _load_occlusion_finder() -> "OcclusionFinder":
    from pipelines.faces.occlusion_finder import OcclusionFinder

    return OcclusionFinder()

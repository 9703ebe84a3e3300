"""What a dub came to, and where in it a person should look."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field

import numpy as np

from pipelines.dubbing.speaker_selection import FrameStatus, SpeakerSelection
from pipelines.dubbing.timeline import Timeline
from pipelines.dubbing.tracking_pass import TrackingResult
from pipelines.media.audio import AudioTrack
from pipelines.media.video import Video
from pipelines.speech.track import SpeechTrack
from pipelines.utils.spans import true_runs

REASONS = {
    FrameStatus.NO_FACE: "no face",
    FrameStatus.NOT_SPEAKING: "nobody in view speaks",
    FrameStatus.NOT_CHOSEN: "not the chosen face",
    FrameStatus.COVERED: "mouth covered",
    FrameStatus.PROFILE: "face in profile",
}
REPEATING = {False: "the video bounces", True: "the video loops"}
UNFIT, ANNOTATION = "a line does not fit its time", "a sound annotation is not read out"
"""The beginnings of two reasons for a review."""
NOT_CARRIED = "not carried over from the source"
_LONG_SECONDS = 1.0
_UNSPOKEN_SECONDS = 3.0


@dataclass(frozen=True)
class FaceSummary:
    number: int
    start: float
    end: float
    """On the source's clock."""
    box: list[int]
    frames_dubbed: int
    """Of the source's frames."""


@dataclass(frozen=True)
class Review:
    """A stretch of the output that is worth a look."""

    start: float
    end: float
    reason: str


@dataclass(frozen=True)
class Report:
    model: str
    frames: int
    frames_dubbed: int
    frames_passed: dict[str, int]
    """By the reason that they were left as they are."""
    frames_added: int
    frames_cut: int
    video_seconds: float | None
    """The source's. A still picture has none."""
    sound_seconds: float
    review: list[Review]
    faces: list[FaceSummary]
    seconds: float
    stage_seconds: dict[str, float]
    tracks_reused: bool
    voice: str | None = None
    """This and the next two are of a dub that was given a script."""
    unfit_lines: list[float] = field(default_factory=list)
    """The times of the subtitles that are heard late."""
    annotations_skipped: int = 0
    options_ignored: dict[str, str] = field(default_factory=dict)
    """Those that changed nothing, each with the reason."""
    notes: list[str] = field(default_factory=list)
    """Choices that were made for the user, such as that of a sound track."""
    not_carried: list[str] = field(default_factory=list)
    """What the source holds and the output does not."""

    def to_json(self) -> str:
        return json.dumps(asdict(self), indent=2) + "\n"


def faces(survey: TrackingResult, cast: SpeakerSelection) -> list[FaceSummary]:
    times = survey.tracks.times.round(3)
    return [
        FaceSummary(
            person.number,
            start=times[person.frames[0]].item(),
            end=times[person.frames[-1]].item(),
            box=person.box,
            frames_dubbed=int((cast.speakers[person.frames] == person.number).sum()),
        )
        for person in survey.people
    ]


def notes_on(video: Video, sounds: Sequence[AudioTrack], names: Sequence[str]) -> list[str]:
    """Say what was decided about the inputs. `names` are those that the user gave the `sounds`."""
    notes = []
    if video.layout.sizes:
        width, height = video.layout.stored_size
        notes.append(f"the source changes size, and all of it is shown at {width} x {height}")
    for sound, name in zip(sounds, names, strict=True):
        if len(sound.languages) > 1:
            track = f"track {sound.track + 1}"
            notes.append(f"{name} has {len(sound.languages)} sound tracks, and {track}, its default, is used")
        if len(sound.parts) > 1:
            notes.append(f"{name} is {len(sound.parts)} WAV files joined together, and all are used")
    return notes


def passed(fates: np.ndarray) -> dict[str, int]:
    return {reason: int((fates == fate).sum()) for fate, reason in REASONS.items() if fate in fates}


def why_nothing(cast: SpeakerSelection) -> str:
    for fate in (FrameStatus.COVERED, FrameStatus.PROFILE):
        if fate in cast.fates:
            return f"{REASONS[fate]} throughout"
    return "the source's voice moves no mouth in view; name a face with --speaker"


def reviews(
    frames: np.ndarray,
    times: np.ndarray,
    cast: SpeakerSelection,
    timeline: Timeline,
    speech: SpeechTrack,
    voice: SpeechTrack | None,
    doubts: Mapping[str, set[int]],
) -> list[Review]:
    """`frames` are the source's, as they are shown at these `times`; `voice` is the source's own sound.

    `doubts` has the source's frames for each reason that the engine has given to doubt its own result.
    """
    edges, fates, spoken = np.append(times, timeline.seconds), cast.fates[frames], speech.voiced_at(times)
    found = []

    def add(span: slice, reason: str, longer_than: float = -1) -> None:
        start, end = edges[[span.start, span.stop]].round(3).tolist()
        if end - start > longer_than:
            found.append(Review(start, end, reason))

    for fate, reason in REASONS.items():
        for span in true_runs(fates == fate):
            if spoken[span].any():
                add(span, f"speech is not dubbed: {reason}")
    for span in true_runs(cast.contested[frames]):
        add(span, "several people talk at once, and one is dubbed", _LONG_SECONDS)
    for reason, doubted in doubts.items():
        for span in true_runs(np.isin(frames, list(doubted))):
            add(span, reason)
    if cast.guessed:
        add(slice(0, len(times)), "the source's voice moves no mouth in view, so the main face is dubbed")
    if speech.voiced_at(np.arange(timeline.seconds + _LONG_SECONDS / 2, speech.seconds, 0.1)).any():
        add(slice(len(times) - 1, len(times)), "the speech goes on after the video ends")
    if not spoken.any():
        add(slice(0, len(times)), "no speech is heard in the sound, so the lips rest")
    elif voice:
        first_showing = np.arange(len(times)) < timeline.kept
        for span in true_runs((fates == FrameStatus.DUBBED) & first_showing & ~spoken):
            if voice.voiced_at(times[span]).mean() > 0.5:
                add(span, "the source speaks and the dub does not", _UNSPOKEN_SECONDS)
    if len(times) > timeline.kept > 1:
        add(slice(timeline.kept, len(times)), REPEATING[timeline.looped])
    return sorted(found, key=lambda review: review.start)

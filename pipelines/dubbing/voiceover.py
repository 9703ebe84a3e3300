"""The sound of a dub that is given a script."""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from textwrap import shorten
from time import monotonic

from tqdm import tqdm

from pipelines.dubbing import input_checks
from pipelines.dubbing.report import ANNOTATION, UNFIT, Report, Review
from pipelines.errors import UnusableFile
from pipelines.media.audio import AudioTrack
from pipelines.media.cues import SubtitleLine
from pipelines.media.video import Video
from pipelines.speech.narration import narrate
from pipelines.speech.script import ParsedScript, Script, read_script
from pipelines.speech.text.language import LANGUAGES, name_of, other_language
from pipelines.speech.text.sentences import sentences
from pipelines.speech.tts.voices import DEFAULT_VOICE, Voice
from pipelines.utils.progress import format_time
from pipelines.utils.scratch import scratch_folder

_QUOTED_CHARACTERS = 60
_MOST_CHARACTERS_A_SECOND = 25
_LONGEST_WAIT_AFTER_THE_VIDEO = 600  # seconds


@dataclass(frozen=True)
class Voiceover:
    sound: AudioTrack
    voice: str
    unfit: list[Review]
    """Each starts at its line's own time."""
    annotations: list[Review]
    doubts: list[Review]
    seconds_taken: float

    def added_to(self, report: Report) -> Report:
        return replace(
            report,
            voice=self.voice,
            review=sorted(
                [*self.unfit, *self.annotations, *self.doubts, *report.review],
                key=lambda review: review.start,
            ),
            unfit_lines=[review.start for review in self.unfit],
            annotations_skipped=len(self.annotations),
        )


def check_script(script: Script, voice: Voice, voice_is_chosen: bool = True) -> ParsedScript:
    """The default voice refuses another language. One that was chosen speaks it, and the report says so."""
    reading = read_script(script, voice)
    if not voice_is_chosen and (code := _other_language(reading, voice)):
        example = f", such as --voice {LANGUAGES[code].voice}" if code in LANGUAGES else " with --voice"
        raise UnusableFile(
            os.fspath(script.file or "the text"),
            f"is in {name_of(code)}, and the default voice speaks {name_of(voice.language)}",
            f"name a voice for it{example}; or insist, with --voice {DEFAULT_VOICE}",
        )
    at_least = sum(len(line.text) for line in reading.lines) / _MOST_CHARACTERS_A_SECOND
    ends = [line.end for line in reading.lines if line.end < math.inf]
    input_checks.check_duration(os.fspath(script.file or "the text"), max([at_least, *ends]))
    return reading


def check_start(script: Script, reading: ParsedScript, video: Video) -> None:
    """Broadcast subtitles often count from 1 or 10 hours, and would give hours of silence before a word."""
    silent_since = 0.0
    for number, line in enumerate(line for line in reading.lines if line.end < math.inf):
        is_after_a_gap = line.start - silent_since >= _LONGEST_WAIT_AFTER_THE_VIDEO
        if line.start >= video.seconds and (
            is_after_a_gap or (number == 0 and video.seconds and not video.still)
        ):
            which = "a line" if number else "its first line"  # a title card may stand at zero
            after = (
                "after a long silence"
                if video.still
                else f"after the video's end at {format_time(video.seconds)}"
            )
            shift = line.start // 3600 * 3600 or math.floor(line.start)
            raise UnusableFile(
                os.fspath(script.file or ""),
                f"{which} is at {format_time(line.start)}, {after}",
                f"shift its times, as with `ffmpeg -itsoffset -{shift:.0f} -i OLD.srt NEW.srt`",
            )
        silent_since = line.end


def _other_language(reading: ParsedScript, voice: Voice) -> str | None:
    return other_language(" ".join(line.text for line in reading.lines), voice.language)


@contextmanager
def speaking(reading: ParsedScript, voice: Voice, progress: Callable[..., tqdm]) -> Iterator[Voiceover]:
    started, total = monotonic(), sum(1 for line in reading.lines for _ in sentences(line.text))
    with scratch_folder() as folder:
        with progress("Speaking", total, unit="sentences") as bar:
            spoken = narrate(reading.lines, voice, path := folder / "speech.wav", bar.update)
        input_checks.check_duration("the speech", spoken[-1].end)
        unfit = [
            _review(each.line._replace(end=each.end), f"{UNFIT}, and {each.misfit}")
            for each in spoken
            if each.misfit
        ]
        annotations = [_review(line, ANNOTATION) for line in reading.annotations]
        doubts = []
        if code := _other_language(reading, voice):
            reason = (
                f"the text seems to be in {name_of(code)}, but the voice speaks {name_of(voice.language)}"
            )
            doubts.append(Review(round(spoken[0].start, 3), round(spoken[-1].end, 3), reason))
        yield Voiceover(AudioTrack.open(path), voice.name, unfit, annotations, doubts, monotonic() - started)


def _review(line: SubtitleLine, reason: str) -> Review:
    words = shorten(line.text, _QUOTED_CHARACTERS, placeholder="...")
    return Review(round(line.start, 3), round(line.end, 3), f"{reason}: {words!r}")

"""Speaking timed lines into a WAV file, each at its time and, where it must be, faster."""

import math
import wave
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, NamedTuple

import numpy as np

from pipelines.errors import LipsyncError
from pipelines.media.subtitle_files import SubtitleLine
from pipelines.speech.text.sentences import split_sentences
from pipelines.speech.tts.voices import Voice
from pipelines.utils.progress import heartbeat

MAX_PACE = 1.3
"""A line is never spoken more than this many times faster than usual."""

_BYTES_PER_SAMPLE = 2
_COPY_BLOCK_BYTES = 2**20
_SILENCE_THRESHOLD = 0.02  # a share of the sentence's peak
_TRIM_MARGIN_SECONDS = 0.04
_SENTENCE_PAUSE_SECONDS = 0.3
_FINAL_SILENCE_SECONDS = 0.2
_LATENESS_TOLERANCE_SECONDS = 0.1


class NarratedLine(NamedTuple):
    """A line, and the times in seconds at which it was really spoken."""

    line: SubtitleLine
    start: float
    end: float

    @property
    def timing_problem(self) -> str | None:
        """Words for how late the line starts or ends, or None if it keeps to its times."""
        delays = {"starts": self.start - self.line.start, "ends": self.end - self.line.end}
        problems = [
            f"{verb} {delay:.1f} s late"
            for verb, delay in delays.items()
            if delay > _LATENESS_TOLERANCE_SECONDS
        ]
        return " and ".join(problems) or None


def narrate(
    lines: list[SubtitleLine], voice: Voice, path: Path, on_sentence: Callable[[], object]
) -> list[NarratedLine]:
    """Speak lines into a 16-bit mono WAV file, and return when each was spoken.

    No word is dropped: a line that runs over delays the next one. The file is written as it goes, and
    `on_sentence` is called once for each sentence.
    """
    rate = voice.sample_rate
    narrated = []
    with wave.open(str(path), "wb") as file:
        file.setparams((1, _BYTES_PER_SAMPLE, rate, 0, "NONE", ""))

        def write_silence_until(time: float) -> None:
            while (missing := round(time * rate) - file.tell()) > 0:
                file.writeframesraw(bytes(_BYTES_PER_SAMPLE * min(missing, rate)))

        next_starts = [*(line.start for line in lines[1:]), math.inf]
        for line, next_start in zip(lines, next_starts, strict=True):
            write_silence_until(line.start)
            start = file.tell() / rate
            with _speak_within(line.text, voice, min(line.end, next_start) - start, on_sentence) as pcm:
                while block := pcm.read(_COPY_BLOCK_BYTES):
                    file.writeframesraw(block)
            narrated.append(NarratedLine(line, start, file.tell() / rate))
        write_silence_until(line.end if line.end < math.inf else narrated[-1].end + _FINAL_SILENCE_SECONDS)
    return narrated


@contextmanager
def _speak_within(
    text: str, voice: Voice, seconds: float, on_sentence: Callable[[], object]
) -> Iterator[IO[bytes]]:
    """Give a temporary file of the text's PCM, sped up until it fits in `seconds` or reaches `MAX_PACE`."""
    pace = 1.0
    with TemporaryFile(prefix="lipsync-") as pcm:
        while True:
            pcm.writelines(_speak(text, voice, pace, on_sentence if pace == 1 else lambda: None))
            duration = pcm.tell() / _BYTES_PER_SAMPLE / voice.sample_rate
            pcm.seek(0)
            if duration <= seconds or pace == MAX_PACE:
                break
            pcm.truncate()
            # Aim a little too fast, because not every phoneme gets shorter.
            pace = min(1.08 * pace * duration / max(seconds, _TRIM_MARGIN_SECONDS), MAX_PACE)
        yield pcm


def _speak(text: str, voice: Voice, pace: float, on_sentence: Callable[[], object]) -> Iterator[bytes]:
    """Yield the PCM of each sentence with the silence at its ends trimmed, and of the pauses between them."""
    margin = round(_TRIM_MARGIN_SECONDS * voice.sample_rate)
    for index, sentence in enumerate(split_sentences(text)):
        samples = voice.say(sentence, pace)
        audible = np.flatnonzero(abs(samples) > _SILENCE_THRESHOLD * abs(samples).max(initial=0))
        if not len(audible):
            raise LipsyncError(f"the voice {voice.name} makes no sound for {sentence!r}")
        if index > 0:
            yield bytes(_BYTES_PER_SAMPLE * round(_SENTENCE_PAUSE_SECONDS / pace * voice.sample_rate))
        yield (samples[max(audible[0] - margin, 0) : audible[-1] + margin] * 32767).astype(np.int16).tobytes()
        on_sentence()
        heartbeat()

"""Speaking lines into a sound file, each at its time."""

import math
import wave
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, NamedTuple

import numpy as np

from pipelines.errors import LipsyncError
from pipelines.media.cues import SubtitleLine
from pipelines.speech.text.sentences import sentences
from pipelines.speech.tts.voices import Voice
from pipelines.utils.progress import heartbeat

FASTEST_PACE = 1.3

Advance = Callable[[], object]
"""Called once for each sentence."""

_SAMPLE_BYTES, _BLOCK_BYTES = 2, 2**20
_QUIET = 0.02  # of a sentence's peak
# In seconds.
_FADING, _BETWEEN_SENTENCES, _CLOSING, _UNNOTICED = 0.04, 0.3, 0.2, 0.1


class Spoken(NamedTuple):
    """When a line is heard."""

    line: SubtitleLine
    start: float
    end: float

    @property
    def misfit(self) -> str | None:
        late, over = self.start - self.line.start, self.end - self.line.end
        faults = [f"starts {late:.1f} s late"] * (late > _UNNOTICED)
        faults += [f"ends {over:.1f} s late"] * (over > _UNNOTICED)
        return " and ".join(faults) or None


def narrate(lines: list[SubtitleLine], voice: Voice, path: Path, advance: Advance) -> list[Spoken]:
    """Writes a WAV file as it goes. No word is lost: a line that runs over holds the next one up."""
    rate, spoken = voice.sample_rate, []
    with wave.open(str(path), "wb") as file:
        file.setparams((1, _SAMPLE_BYTES, rate, 0, "NONE", ""))

        def rest_until(time: float) -> float:
            while (missing := round(time * rate) - file.tell()) > 0:
                file.writeframesraw(bytes(_SAMPLE_BYTES * min(missing, rate)))
            return file.tell() / rate

        for line, following in zip(lines, [*(line.start for line in lines[1:]), math.inf], strict=True):
            start = rest_until(line.start)
            with _fitted(line.text, voice, min(line.end, following) - start, advance) as take:
                while block := take.read(_BLOCK_BYTES):
                    file.writeframesraw(block)
            spoken.append(Spoken(line, start, file.tell() / rate))
        rest_until(line.end if line.end < math.inf else spoken[-1].end + _CLOSING)
    return spoken


@contextmanager
def _fitted(text: str, voice: Voice, seconds: float, advance: Advance) -> Iterator[IO[bytes]]:
    """The samples at the slowest pace that fits, or else at the fastest."""
    pace = 1.0
    with TemporaryFile(prefix="lipsync-") as take:
        while True:
            take.writelines(_said(text, voice, pace, advance if pace == 1 else lambda: None))
            took = take.tell() / _SAMPLE_BYTES / voice.sample_rate
            take.seek(0)
            if took <= seconds or pace == FASTEST_PACE:
                break
            take.truncate()
            pace = min(1.08 * pace * took / max(seconds, _FADING), FASTEST_PACE)  # not every sound shortens
        yield take


def _said(text: str, voice: Voice, pace: float, advance: Advance) -> Iterator[bytes]:
    for number, sentence in enumerate(sentences(text)):
        samples = voice.say(sentence, pace)
        if not len(loud := np.flatnonzero(abs(samples) > _QUIET * abs(samples).max(initial=0))):
            raise LipsyncError(f"the voice {voice.name} makes no sound for {sentence!r}")
        if number:
            yield bytes(_SAMPLE_BYTES * round(_BETWEEN_SENTENCES / pace * voice.sample_rate))
        margin = round(_FADING * voice.sample_rate)
        yield (samples[max(loud[0] - margin, 0) : loud[-1] + margin] * 32767).astype(np.int16).tobytes()
        advance()
        heartbeat()

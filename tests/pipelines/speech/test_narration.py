import math
import tracemalloc
import wave
from itertools import accumulate

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipelines.media.subtitle_files import SubtitleLine
from pipelines.speech.narration import MAX_PACE, narrate
from tests.hum import SECONDS_PER_CHARACTER, Hum

RATE = Hum.sample_rate


@pytest.fixture(scope="module")
def speak(tmp_path_factory):
    path = tmp_path_factory.mktemp("narration") / "speech.wav"

    def speak(*lines):
        narrated = narrate(list(lines), Hum(), path, lambda: None)
        with wave.open(str(path)) as file:
            return narrated, np.frombuffer(file.readframes(file.getnframes()), np.int16) != 0

    return speak


@given(st.lists(st.tuples(st.floats(0, 3), st.floats(0, 3), st.integers(1, 60)), min_size=1, max_size=6))
def test_each_line_is_spoken_whole_and_at_its_time_or_else_says_so(speak, cues):
    starts = accumulate(gap for gap, _, _ in cues)
    lines = [
        SubtitleLine(at, at + duration, "a" * size)
        for at, (_, duration, size) in zip(starts, cues, strict=True)
    ]
    narrated, audible = speak(*lines)
    edges = np.flatnonzero(np.diff(audible, prepend=False, append=False)).reshape(-1, 2) / RATE
    previous_end = 0
    for line, result, (start, end) in zip(lines, narrated, edges, strict=True):
        assert start == pytest.approx(max(line.start, previous_end), abs=0.05)
        assert 0.99 <= len(line.text) * SECONDS_PER_CHARACTER / (end - start) <= MAX_PACE + 0.01
        lateness = max(start - line.start, end - line.end)
        if lateness > 0.15:
            assert result.timing_problem
        elif lateness <= 0.05:
            assert not result.timing_problem
        previous_end = result.end


def test_a_line_is_sped_up_only_if_it_must_be_and_the_next_catches_up(speak):
    easy, tight, over, held_up = speak(
        *(SubtitleLine(*times, "a" * 40) for times in ((0, 3), (3, 4.9), (5, 6), (6, 9)))
    )[0]
    assert (easy.end, easy.timing_problem) == (pytest.approx(2.08, abs=0.01), None)
    assert (4.6 < tight.end <= 4.9, tight.timing_problem) == (True, None)
    assert (over.timing_problem, held_up.timing_problem) == ("ends 0.6 s late", "starts 0.6 s late")


def test_an_hour_goes_to_its_file_as_it_is_made(tmp_path):
    tracemalloc.start()
    lines = [SubtitleLine(0, 1, "Hi"), SubtitleLine(3000, math.inf, "no stop " * 1500)]
    narrated = narrate(lines, Hum(), tmp_path / "hour.wav", lambda: None)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (narrated[-1].end > 3590, narrated[-1].timing_problem) == (True, None)
    assert 10 * peak < (tmp_path / "hour.wav").stat().st_size

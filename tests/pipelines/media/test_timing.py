from fractions import Fraction
from itertools import accumulate, islice, pairwise

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from pipelines.media.timing import at_frame_rate, bounce_indices
from tests.support import picture


@given(st.lists(st.integers(5, 200), min_size=1, max_size=60))
def test_each_tick_shows_the_nearest_frame_and_the_length_is_kept(milliseconds):
    durations = [Fraction(ms, 1000) for ms in milliseconds]
    times = [0, *accumulate(durations)]
    source = [
        picture(np.full((2, 2), i, np.uint8), times[i], duration) for i, duration in enumerate(durations)
    ]
    resampled = list(at_frame_rate(source, 25))
    assert [p.time for p in resampled] == [Fraction(i, 25) for i in range(len(resampled))]
    assert abs(Fraction(len(resampled), 25) - times[-1]) < Fraction(1, 25)
    for tick in resampled:
        assert abs(times[tick.planes[0][0, 0]] - tick.time) == min(abs(t - tick.time) for t in times[:-1])


@given(st.integers(1, 40))
def test_a_bounce_never_jumps_and_visits_every_frame(count):
    indices = [count - 1, *islice(bounce_indices(count), 3 * count)]
    assert {abs(a - b) for a, b in pairwise(indices)} == {min(1, count - 1)}
    assert set(indices) == set(range(count))

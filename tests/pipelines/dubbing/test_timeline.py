from fractions import Fraction

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from pipelines.dubbing.timeline import covering
from tests.support import picture


@given(st.integers(2, 40), st.integers(10, 60), st.floats(0.01, 8))
def test_every_frame_and_all_the_sound_are_kept_at_the_real_rate(frames, fps, seconds):
    stated = Fraction(1, 1000)
    source = [picture(np.zeros((2, 2), np.uint8), Fraction(i, fps), stated) for i in range(frames)]
    indices, shown = zip(*covering(source, seconds, 0, stated), strict=True)
    assert indices[:frames] == tuple(range(frames))
    assert [p.time for p in shown] == [Fraction(i, fps) for i in range(len(shown))]
    assert seconds * fps - 2.001 <= len(shown) <= max(frames, seconds * fps + 1)

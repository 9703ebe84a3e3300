"""Picking the frames that donors are cut from."""

import numpy as np
import pytest

from pipelines.dubbing.morph.bank import pick_representatives


@pytest.mark.parametrize("spread", [1, 0])
def test_a_long_take_gives_a_bounded_bank_that_has_its_rare_mouths(spread):
    frames = spread * np.random.default_rng(0).normal(size=(50_000, 6))
    frames[30_000:30_040, 0] = 20
    chosen = pick_representatives(frames, 16)
    assert len(chosen) <= 16
    assert (np.diff(chosen) > 0).all()
    assert frames[chosen, 0].max() == 20

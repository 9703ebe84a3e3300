"""Fitting predicted movements to one person, and choosing donors for them."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lipsync_models.lip_prediction import BITE
from pipelines.dubbing.morph.appearance import Appearance
from pipelines.dubbing.morph.selection import DonorSelector
from pipelines.dubbing.morph.style import Expressions, PredictedTrack, SpeakingStyle
from pipelines.faces.mouths import FULLNESS, OPENING, SHUT, WIDTH

FRAMES = np.arange(200)
NEUTRAL = Expressions(np.zeros(200), np.zeros(200))


def syllables(height, rate=25):
    return height * np.sin(np.pi * 4 * np.arange(8 * rate) / rate) ** 2


def own_shapes(opening):
    return np.outer(opening, [1, 0, 0.7, 0]) + np.array([0, 1.1, 1.6, 0.4])


def dubbed(opening, expressions=NEUTRAL, rate=25, width=0.0, bite=0.0):
    articulation = np.outer(syllables(0.2), [1, 0, 1, 0, 0]) + np.array([0, width, 0, 0, bite])
    style = SpeakingStyle(own_shapes(opening), expressions, rate)
    return style.shapes(articulation, PredictedTrack(articulation), FRAMES)


@given(st.floats(0.1, 0.3))
def test_a_dub_opens_a_mouth_about_as_far_as_its_owner_does(height):
    assert dubbed(syllables(height))[:, OPENING].max() == pytest.approx(height, rel=0.25)


@given(st.floats(0.3, 0.7), st.floats(0.5, 4), st.sampled_from([25, 30, 60]))
def test_a_laugh_in_the_source_does_not_widen_the_dubs_vowels(height, seconds, rate):
    speech, calm = syllables(0.15, rate), Expressions(*np.zeros((2, 8 * rate)))
    laughing, length = speech.copy(), round(seconds * rate)
    laughing[:length] = height * np.sin(np.linspace(0, np.pi, length)) ** 0.3
    with_laugh, without = (dubbed(opening, calm, rate)[:, OPENING].max() for opening in (laughing, speech))
    assert with_laugh == pytest.approx(without, rel=0.15)


def test_width_follows_the_sound_and_keeps_the_smile_of_each_frame():
    speech, smile = syllables(0.2), 0.2 * (FRAMES > 150)
    rounded, spread = (dubbed(speech, width=width)[:, WIDTH] for width in (-0.05, 0.04))
    assert (spread / rounded > 1.2).all()
    smiling = own_shapes(speech) + np.outer(smile, [0, 1, 0, 0])
    articulation = np.zeros((200, BITE + 1))
    style = SpeakingStyle(smiling, Expressions(smile, smile), 25)
    assert style.shapes(articulation, PredictedTrack(articulation), FRAMES)[:, WIDTH] == pytest.approx(
        1.1 + smile
    )


def test_an_f_parts_the_lips_a_little_and_thins_them():
    plain, bitten = dubbed(syllables(0.2)), dubbed(syllables(0.2), bite=1.0)
    assert (bitten[:, OPENING] > 2 * SHUT).all() and (bitten[:, OPENING] < 0.1).all()
    assert (bitten[:, FULLNESS] < plain[:, FULLNESS]).all()


def donor(position, opening, lips=0.0, detail=1.0, teeth=0.5):
    noise = np.random.default_rng(position).normal(0, 0.02, (2, 400))
    looks = Appearance(noise[0] + lips, noise[1] + teeth, detail, teeth, np.ones(3))
    return SimpleNamespace(
        position=position, shape=own_shapes([opening])[0], appearance=looks, hidden_share=0
    )


def chosen(donors, opening, bite=0.0, expressions=NEUTRAL, width=0.0):
    selector = DonorSelector(SimpleNamespace(donors=donors), np.zeros((200, 2)), expressions, 25)
    shapes, articulation = own_shapes(opening), np.tile([0, width, 0, 0, bite], (200, 1))
    return [
        choice
        for first in range(0, 200, 10)
        for choice in selector.choose(*(rows[first:][:30] for rows in (shapes, articulation, FRAMES)), 10)
    ]


def test_the_inside_follows_each_syllable_while_the_lips_keep_one_surface():
    opening = syllables(0.2)
    choices = chosen([donor(7 * step, 0.025 * step) for step in range(9)], opening)
    assert np.corrcoef([choice.inside.shape[OPENING] for choice in choices], opening)[0, 1] > 0.9
    assert len({choice.surface.position for choice in choices}) == 1


@pytest.mark.parametrize("flaw", [{"detail": 0.3}, {"lips": 0.1}])
def test_a_smeared_or_odd_donor_is_passed_over_for_one_that_fits_less_well(flaw):
    donors = [donor(0, 0.1, **flaw), *(donor(10 * step, 0.12) for step in range(1, 5))]
    choices = chosen(donors, np.full(200, 0.1))
    assert all(each.position for choice in choices for each in choice)


def test_a_take_that_is_mostly_frozen_still_uses_its_talking_frames():
    frozen = [SimpleNamespace(**vars(donor(0, 0.0)) | {"position": at}) for at in range(60)]
    talking = [donor(60 + step, 0.025 * step, lips=0.1) for step in range(1, 9)]
    opening = syllables(0.2)
    shown = [choice.inside.shape[OPENING] for choice in chosen(frozen + talking, opening)]
    assert np.corrcoef(shown, opening)[0, 1] > 0.9


def test_an_f_takes_a_donor_that_shows_its_upper_teeth():
    donors = [donor(0, 0.08, teeth=0.3), donor(10, 0.11, teeth=1.2), donor(20, 0.0)]
    plain, bitten = (chosen(donors, np.full(200, 0.07), bites)[-1].inside.position for bites in (0, 1))
    assert (plain, bitten) == (0, 10)


def test_rounded_lips_do_not_bare_the_teeth():
    donors = [donor(0, 0.1, teeth=1.2), donor(10, 0.13, teeth=0.3)]
    plain, rounded = (chosen(donors, np.full(200, 0.1), width=width)[-1] for width in (0, -0.05))
    assert (plain.inside.position, rounded.inside.position) == (0, 10)


def test_a_smiling_frame_takes_its_lips_from_a_smiling_donor():
    smile = 0.2 * (FRAMES >= 100)
    choices = chosen([donor(10, 0.1), donor(150, 0.1)], np.full(200, 0.1), 0, Expressions(smile, smile / 3))
    assert (choices[50].surface.position, choices[180].surface.position) == (10, 150)

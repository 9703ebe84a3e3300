import sys

import numpy as np
import pytest

from lipsync_models.visemes import REST, SHUT, VISEME_BY_SYMBOL
from pipelines.errors import LipsyncError
from pipelines.speech.tts.visemes import FEMALE_VOICE, VisemeVoice, viseme_labels
from tests.support import tone


def test_a_phoneme_ends_at_its_token_and_a_pause_is_rest_until_the_lips_close():
    samples = np.concatenate([tone(0.2)[0], np.zeros(8000), tone(0.2)[0]])
    labels = viseme_labels(
        samples, ["a", " ", "b", "i"], np.array([0.4, 0, 0, 0.28, 0.04, 0, 0.36, 0]) - 1e-6
    )
    assert labels[[5, 15, 30, 55, 65, 68, 75, 85]].tolist() == [
        *(VISEME_BY_SYMBOL["a"], VISEME_BY_SYMBOL["a"], REST, REST),
        *(SHUT, SHUT, VISEME_BY_SYMBOL["i"], VISEME_BY_SYMBOL["i"]),
    ]


def test_without_the_extra_the_error_names_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "piper", None)
    with pytest.raises(LipsyncError, match=r"pip install '.\[speech\]'"):
        VisemeVoice(FEMALE_VOICE)

from contextlib import closing

import numpy as np

from lipsync_models import audio
from pipelines.dubbing.wav2lip import mel_windows, reference_position
from pipelines.media.sound import Sound
from pipelines.speech.spoken import Speech
from tests.support import head


def test_the_reference_is_a_shut_mouth_in_the_usual_pose():
    turned = head(0)[:, [2, 1, 0]] * (1, 1, -1)
    assert reference_position(np.stack([head(9), turned, head(5), head(0.5), head(7)])) == 3


def test_windows_made_in_batches_are_those_of_the_whole_track(speech):
    starts = 0.1 + np.arange(75) * 1001 / 30_000
    with closing(Speech(Sound.open(speech))) as spoken:
        whole = audio.mel_windows(audio.mel_spectrogram(spoken[0 : len(spoken)]), starts)
        batches = [mel_windows(spoken, part) for part in np.array_split(starts, 7)]
    assert np.abs(np.concatenate(batches) - whole).max() < 1e-3

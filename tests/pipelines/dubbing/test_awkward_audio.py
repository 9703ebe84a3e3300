"""Audio as people bring it, dubbed onto one plain video."""

import numpy as np
import pytest

from lipsync_models.audio import resample
from pipelines.api import Options
from pipelines.errors import UnusableFile
from tests.support import music, psnr, read_frames, read_sound, write_media

MAX_SHUT_OPENING = 0.08  # the face mesh sees up to this much between lips that touch

NO_SPEECH = {
    "silence.wav": np.zeros(48_000),
    "room-tone.wav": np.convolve(np.random.default_rng(0).normal(0, 0.001, 48_000), np.hanning(9), "same"),
    "music.wav": music(3),
}
# Each gives (channels, samples), and their rate.
SPEECH = {
    "speech-over-music.wav": lambda speech_samples: ((speech_samples + music(3))[None] / 2, 16_000),
    "quiet.flac": lambda speech_samples: (speech_samples[None] / 32, 16_000),
    "right-channel-only.wav": lambda speech_samples: (
        np.outer([0, 0.9], resample(speech_samples, 3)),
        48_000,
    ),
    "out-of-phase.wav": lambda speech_samples: (np.outer([0.9, -0.9], speech_samples), 16_000),
    "telephone.mp3": lambda speech_samples: (0.9 * resample(speech_samples, 0.5)[None], 8_000),
}


@pytest.fixture(scope="module")
def dub_and_measure(morph, plain, shapes, tmp_path_factory):
    """A function that dubs `plain`, and returns the mouth's opening in each frame and the output's path."""
    folder = tmp_path_factory.mktemp("dubs")

    def dub_and_measure(audio, **options):
        morph.dub(plain, audio, folder / "out.mp4", Options(tracks=folder / "tracks.npz", **options))
        return shapes(folder / "out.mp4")[:, 0], folder / "out.mp4"

    return dub_and_measure


@pytest.fixture(scope="module")
def clean_opening(dub_and_measure, speech):
    return dub_and_measure(speech)[0]


@pytest.fixture(scope="module")
def speech_samples(speech):
    return read_sound(speech)[1][0]


@pytest.mark.parametrize("name", NO_SPEECH)
def test_without_speech_the_mouth_rests_shut(name, dub_and_measure, shapes, plain, tmp_path):
    dubbed, _ = dub_and_measure(write_media(tmp_path / name, sound=NO_SPEECH[name][None]))
    assert dubbed.max() < MAX_SHUT_OPENING
    assert dubbed.std() < 0.25 * shapes(plain)[:, 0].std()


@pytest.mark.parametrize("name", SPEECH)
def test_lips_move_as_for_clean_speech_and_the_audio_is_kept(
    name, dub_and_measure, clean_opening, speech_samples, tmp_path
):
    samples, rate = SPEECH[name](speech_samples)
    audio = write_media(tmp_path / name, sound=samples, rate=rate)
    dubbed, out = dub_and_measure(audio)
    assert np.corrcoef(dubbed, clean_opening)[0, 1] > 0.8
    assert dubbed.std() == pytest.approx(clean_opening.std(), rel=0.25)
    assert read_sound(out)[0] == rate
    assert read_sound(out)[1].std(axis=1) == pytest.approx(
        read_sound(audio)[1].std(axis=1), rel=0.03, abs=1e-4
    )


def test_a_speech_track_drives_the_lips_while_the_mix_is_heard(
    dub_and_measure, clean_opening, speech, tmp_path
):
    dubbed, out = dub_and_measure(write_media(tmp_path / "mix.wav", sound=music(3)[None]), speech=speech)
    assert np.corrcoef(dubbed, clean_opening)[0, 1] > 0.95
    assert np.abs(read_sound(out)[1][0, :47_000] - music(3)[:47_000]).mean() < 0.003


def test_long_audio_is_said_to_its_end_by_a_video_that_bounces(
    dub_and_measure, clean_opening, speech_samples, talker, tmp_path
):
    dubbed, out = dub_and_measure(write_media(tmp_path / "long.m4a", sound=np.tile(speech_samples, 3)[None]))
    times, after = read_frames(out)
    assert times[:225] == pytest.approx(np.arange(225) / 25)
    assert np.corrcoef(dubbed[150:225], clean_opening)[0, 1] > 0.85
    assert np.abs(read_sound(out)[1][0, 96_000:143_000] - speech_samples[:47_000]).mean() < 0.01
    assert min(psnr(after[74 + step, :170], talker[74 - step, :170]) for step in range(75)) > 38


def test_very_short_audio_loses_no_frame_and_the_mouth_then_rests(dub_and_measure, speech_samples, tmp_path):
    dubbed, out = dub_and_measure(
        write_media(tmp_path / "blip.wav", sound=speech_samples[None, 16_000:17_600])
    )
    assert len(dubbed) == 75
    assert dubbed[10:].max() < MAX_SHUT_OPENING
    assert read_sound(out)[1].shape[1] == pytest.approx(48_000, abs=1024)


def test_an_empty_file_is_refused(morph, plain, tmp_path):
    (tmp_path / "empty.wav").touch()
    with pytest.raises(UnusableFile, match=r"empty.wav: .*it is empty"):
        morph.dub(plain, tmp_path / "empty.wav", tmp_path / "out.mp4")

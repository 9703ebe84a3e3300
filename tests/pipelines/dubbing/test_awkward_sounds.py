"""Sound as people bring it, dubbed onto one plain video."""

import numpy as np
import pytest

from lipsync_models.audio import stretched
from pipelines.api import Options
from pipelines.errors import UnusableFile
from tests.support import music, psnr, read_frames, read_sound, write_media

SHUT = 0.08  # the face mesh sees up to this much between lips that touch

NO_SPEECH = {
    "silence.wav": np.zeros(48_000),
    "room-tone.wav": np.convolve(np.random.default_rng(0).normal(0, 0.001, 48_000), np.hanning(9), "same"),
    "music.wav": music(3),
}
# Each gives (channels, samples), and their rate.
SPEECH = {
    "speech-over-music.wav": lambda said: ((said + music(3))[None] / 2, 16_000),
    "quiet.flac": lambda said: (said[None] / 32, 16_000),
    "right-channel-only.wav": lambda said: (np.outer([0, 0.9], stretched(said, 3)), 48_000),
    "out-of-phase.wav": lambda said: (np.outer([0.9, -0.9], said), 16_000),
    "telephone.mp3": lambda said: (0.9 * stretched(said, 0.5)[None], 8_000),
}


@pytest.fixture(scope="module")
def opening(morph, plain, shapes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dubs")

    def opening(sound, **options):
        morph.dub(plain, sound, folder / "out.mp4", Options(tracks=folder / "tracks.npz", **options))
        return shapes(folder / "out.mp4")[:, 0], folder / "out.mp4"

    return opening


@pytest.fixture(scope="module")
def clean(opening, speech):
    return opening(speech)[0]


@pytest.fixture(scope="module")
def said(speech):
    return read_sound(speech)[1][0]


@pytest.mark.parametrize("name", NO_SPEECH)
def test_without_speech_the_mouth_rests_shut(name, opening, shapes, plain, tmp_path):
    dubbed, _ = opening(write_media(tmp_path / name, sound=NO_SPEECH[name][None]))
    assert dubbed.max() < SHUT
    assert dubbed.std() < 0.25 * shapes(plain)[:, 0].std()


@pytest.mark.parametrize("name", SPEECH)
def test_lips_move_as_for_clean_speech_and_the_sound_is_kept(name, opening, clean, said, tmp_path):
    samples, rate = SPEECH[name](said)
    dubbed, out = opening(sound := write_media(tmp_path / name, sound=samples, rate=rate))
    assert np.corrcoef(dubbed, clean)[0, 1] > 0.8
    assert dubbed.std() == pytest.approx(clean.std(), rel=0.25)
    assert read_sound(out)[0] == rate
    assert read_sound(out)[1].std(axis=1) == pytest.approx(
        read_sound(sound)[1].std(axis=1), rel=0.03, abs=1e-4
    )


def test_a_speech_track_drives_the_lips_while_the_mix_is_heard(opening, clean, speech, tmp_path):
    dubbed, out = opening(write_media(tmp_path / "mix.wav", sound=music(3)[None]), speech=speech)
    assert np.corrcoef(dubbed, clean)[0, 1] > 0.95
    assert np.abs(read_sound(out)[1][0, :47_000] - music(3)[:47_000]).mean() < 0.003


def test_long_sound_is_said_to_its_end_by_a_video_that_bounces(opening, clean, said, talker, tmp_path):
    dubbed, out = opening(write_media(tmp_path / "long.m4a", sound=np.tile(said, 3)[None]))
    times, after = read_frames(out)
    assert times[:225] == pytest.approx(np.arange(225) / 25)
    assert np.corrcoef(dubbed[150:225], clean)[0, 1] > 0.85
    assert np.abs(read_sound(out)[1][0, 96_000:143_000] - said[:47_000]).mean() < 0.01
    assert min(psnr(after[74 + step, :170], talker[74 - step, :170]) for step in range(75)) > 38


def test_a_blip_loses_no_picture_and_the_mouth_then_rests(opening, said, tmp_path):
    dubbed, out = opening(write_media(tmp_path / "blip.wav", sound=said[None, 16_000:17_600]))
    assert len(dubbed) == 75
    assert dubbed[10:].max() < SHUT
    assert read_sound(out)[1].shape[1] == pytest.approx(48_000, abs=1024)


def test_an_empty_file_is_refused(morph, plain, tmp_path):
    (tmp_path / "empty.wav").touch()
    with pytest.raises(UnusableFile, match=r"empty.wav: .*it is empty"):
        morph.dub(plain, tmp_path / "empty.wav", tmp_path / "out.mp4")

from fractions import Fraction

import av
import cv2
import numpy as np
import pytest

from pipelines.dubbing.engines import load_dubbing_model
from pipelines.dubbing.video import Dubber
from pipelines.dubbing.wav2lip import reference_position
from pipelines.errors import UnusableFile
from tests.support import head, psnr, read_frames, read_sound, tone, untrained, write_media

MOUTH, ABOVE_THE_NOSE = np.s_[..., 200:220, 145:175, :], np.s_[..., :170, :, :]


@pytest.fixture(scope="module")
def dubber(tmp_path_factory, face_models):
    model = load_dubbing_model(
        str(untrained(tmp_path_factory.mktemp("model") / "generator.safetensors").parent)
    )
    return Dubber(model.engine, face_models)


@pytest.fixture
def dub(dubber, tmp_path):
    def dub(face, seconds, **sound):
        speech = write_media(
            tmp_path / "speech.wav", sound=tone(seconds, **sound), rate=sound.get("rate", 16_000)
        )
        return dubber.dub(str(face), str(speech), str(tmp_path / "new/out.mp4")), tmp_path / "new/out.mp4"

    return dub


@pytest.mark.parametrize(
    "settings",
    [
        {"fps": Fraction(30_000, 1001)},
        {"times": [0.03 * i + 0.02 * (i // 4) for i in range(20)]},
        {"colorspace": 1, "color_range": 2},
        {"pix_fmt": "yuv420p10le"},
    ],
)
def test_only_the_mouth_and_jaw_change(dub, talker, tmp_path, settings):
    source = write_media(tmp_path / "-é; $(x) [1].mp4", talker[:20], **settings)
    result, out = dub(source, 0.5)
    (times, before), (new_times, after) = read_frames(source), read_frames(out)
    assert (result.frames, result.frames_dubbed, result.frames_added) == (20, 20, 0)
    assert new_times == pytest.approx(times, abs=1e-4)
    assert psnr(before[ABOVE_THE_NOSE], after[ABOVE_THE_NOSE]) > 39
    assert max(map(psnr, before[MOUTH], after[MOUTH])) < 28
    with av.open(str(out)) as container:
        assert container.metadata["comment"].startswith("Synthetic")
        assert container.streams.video[0].pix_fmt.endswith("10le") == ("pix_fmt" in settings)


def test_short_sound_is_padded_and_keeps_its_rate_channels_and_level(dub, talker, tmp_path):
    _, out = dub(write_media(tmp_path / "v.mp4", talker[:25]), 0.5, rate=44_100, channels=2)
    rate, samples = read_sound(out)
    assert (rate, len(samples)) == (44_100, 2)
    assert samples.shape[1] == pytest.approx(44_100, abs=1024)
    assert (
        np.abs(samples - np.pad(tone(0.5, 44_100), ((0, 0), (0, samples.shape[1] - 22_050)))).mean() < 0.005
    )


def test_long_sound_bounces_the_last_shot_and_faceless_frames_pass_through(
    dub, talker, other_talker, tmp_path
):
    frames = [np.zeros_like(talker[0])] * 3 + [*other_talker[:10], *talker[:10]]
    result, out = dub(write_media(tmp_path / "v.mp4", frames), 2)
    times, after = read_frames(out)
    assert (result.frames, result.frames_dubbed, result.frames_added) == (50, 47, 27)
    assert times == pytest.approx(np.arange(50) / 25)
    assert after[:3].max() < 4
    assert min(psnr(frame[ABOVE_THE_NOSE], talker[5][ABOVE_THE_NOSE]) for frame in after[13:]) > 25


def test_a_picture_of_odd_size_becomes_a_video_as_long_as_the_sound(dub, talker, tmp_path):
    cv2.imwrite(str(tmp_path / "100%d.png"), talker[0, :287, :359, ::-1])
    _, after = read_frames(dub(tmp_path / "100%d.png", 1)[1])
    assert after.shape == (25, 287, 359, 3)
    assert psnr(after[-1, :170], talker[0, :170, :359]) > 39


def test_the_talker_is_dubbed_and_not_a_larger_still_face(dub, talker, other_talker, tmp_path):
    frames = [np.hstack([frame, other_talker[0]]) for frame in talker[:50]]
    _, after = read_frames(dub(write_media(tmp_path / "v.mp4", frames), 2)[1])
    assert psnr(after[MOUTH], talker[:50][MOUTH]) < 28
    assert psnr(after[:, :, 360:], other_talker[:1]) > 36


def test_a_failed_dub_leaves_the_earlier_output_and_nothing_else(dub, talker, tmp_path):
    _, out = dub(write_media(tmp_path / "v.mp4", talker[:5]), 0.2)
    earlier = out.read_bytes()
    with pytest.raises(UnusableFile, match=r"blank.mp4: no face found"):
        dub(write_media(tmp_path / "blank.mp4", np.zeros_like(talker[:5])), 0.2)
    with pytest.raises(UnusableFile, match="is also an input"):
        dub(out, 0.2)
    assert [path.read_bytes() for path in out.parent.iterdir()] == [earlier]


def test_the_reference_is_a_shut_mouth_in_the_usual_pose():
    turned = head(0)[:, [2, 1, 0]] * (1, 1, -1)
    assert reference_position(np.stack([head(9), turned, head(5), head(0.5), head(7)])) == 3

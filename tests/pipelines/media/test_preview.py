from fractions import Fraction

import av
import numpy as np
import pytest

from pipelines.media.preview import write_preview
from tests.support import read_frames, read_sound, tone, write_media

ORANGE, BLUE = (230, 120, 20), (30, 60, 200)


def flat_frames(colour, frames=10, width=96, height=64):
    return np.full((frames, height, width, 3), colour, np.uint8)


@pytest.mark.parametrize(
    ("stored", "channels", "options", "size"),
    [
        ((97, 65), 1, {"pix_fmt": "yuv444p"}, (96, 64)),
        ((96, 64), 6, {"codec": "libx265", "pix_fmt": "yuv420p10le", "colorspace": 1}, (96, 64)),
        ((96, 64), 2, {"color_range": 2, "sample_aspect_ratio": Fraction(4, 3)}, (128, 64)),
        ((96, 64), 3, {"rotation": 90}, (48, 72)),
        ((96, 64), 1, {"options": {"flags": "+ildct"}}, (96, 64)),
        ((512, 64), 1, {}, (128, 16)),
    ],
)
def test_any_video_becomes_plain_h264_and_aac(stored, channels, options, size, tmp_path):
    source = write_media(
        tmp_path / "a.mp4", flat_frames(ORANGE, 10, *stored), tone(0.4, channels=channels), **options
    )
    write_preview([source], tmp_path / "b", "A mark", height=72)
    with av.open(str(tmp_path / "b")) as output:
        video, audio = output.streams
        assert (video.name, video.pix_fmt, (video.width, video.height)) == ("h264", "yuv420p", size)
        assert (audio.name, audio.rate, audio.channels) == ("aac", 48_000, 2)
        assert output.metadata["comment"] == "A mark"
    frames = read_frames(tmp_path / "b")[1]
    assert len(frames) == 10 and np.abs(frames.mean(axis=(0, 1, 2)) - ORANGE).max() < 5


def test_untagged_hd_keeps_the_matrix_that_players_gave_it(tmp_path):
    source = write_media(tmp_path / "a.mp4", flat_frames(ORANGE, 2, 64, 720), tone(0.1))
    write_preview([source], tmp_path / "b.mp4", "", height=90)
    with av.open(str(tmp_path / "b.mp4")) as output:
        assert next(output.decode(video=0)).colorspace == 1


def test_videos_stand_side_by_side_in_step_with_the_first_ones_audio(tmp_path):
    times, late_tone = [0, 0.04, 0.12, 0.2, 0.24, 0.4, 0.44, 0.6], np.pad(tone(0.5), ((0, 0), (3200, 0)))
    left = write_media(tmp_path / "left.mp4", flat_frames(ORANGE, 8), late_tone, times=times)
    right = write_media(tmp_path / "right.mp4", flat_frames(BLUE, 7), times=times)
    write_preview([left, right], tmp_path / "both.mp4", "", seconds=0.44)
    shown, frames = read_frames(tmp_path / "both.mp4")
    assert shown == pytest.approx(times[:6]) and frames.shape[1:3] == (64, 192)
    assert np.abs(frames[:, 32, [48, 144]] - np.array([ORANGE, BLUE])).max() < 5
    rate, samples = read_sound(tmp_path / "both.mp4")
    assert np.argmax(samples[0] > 0.1) / rate == pytest.approx(0.2, abs=0.003)
    assert samples.shape[1] / rate == pytest.approx(0.44, abs=0.03)

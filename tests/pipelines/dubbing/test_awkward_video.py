"""Footage as people bring it, dubbed with no options, and checked by the output's pixels, times and audio."""

from fractions import Fraction

import av
import cv2
import numpy as np
import pytest

from pipelines.api import Options
from pipelines.errors import UnusableFile
from pipelines.faces.mouths import mouth_shapes
from tests.support import MOUTH, psnr, read_frames, read_sound, write_media

pytestmark = pytest.mark.slow

LOSSLESS = Options(codec="ffv1")
BT709 = {"colorspace": 1, "color_primaries": 1, "color_trc": 1}
TILT = cv2.getRotationMatrix2D((180, 144), -35, 1)
UNEVEN_FRAMES = [index for index in range(75) if index < 30 or index % 3 == 0]

# Each takes the frames of `talker`, and returns new frames with the arguments for storing them.
VIDEOS = {
    "small-face.mp4": lambda f: (np.pad(f, ((0, 0), (100, 332), (800, 120), (0, 0))), {}),
    "tilted.mp4": lambda f: ([cv2.warpAffine(frame, TILT, (360, 288)) for frame in f], {}),
    "face-at-edge.mp4": lambda f: (f[:, :250, :212], {}),
    "rotated.mp4": lambda f: (np.rot90(f, -1, (1, 2)), {"rotation": 90}),
    "anamorphic.mp4": lambda f: (
        [cv2.resize(x, (270, 288)) for x in f],
        {"sample_aspect_ratio": Fraction(4, 3)},
    ),
    "ntsc.mp4": lambda f: (f[np.arange(90) * 5 // 6], {"fps": Fraction(30_000, 1001)}),
    "variable-rate.mp4": lambda f: (f[UNEVEN_FRAMES], {"times": [index / 25 for index in UNEVEN_FRAMES]}),
    "trimmed-by-copy.mp4": lambda f: ([*f[12:0:-1], *f], {"times": [i / 25 for i in range(-12, 75)]}),
    "starts-late.ts": lambda f: (f, {"times": [10 + index / 25 for index in range(75)]}),
    "hevc-10bit.mov": lambda f: (f, {"codec": "libx265", "pix_fmt": "yuv420p10le", **BT709}),
    "full-range.avi": lambda f: (f, {"codec": "mjpeg", "pix_fmt": "yuvj422p", "color_range": 2}),
    "-épisode 1; $(final) [v2].MP4": lambda f: (f, {}),
}


@pytest.fixture
def sync_with_real(tracks_of, real):
    """A function that correlates the mouth in a video with the one that really said the speech."""

    def sync_with_real(path):
        tracks = tracks_of(path)
        times = np.concatenate([track.times for track in tracks])
        opening = np.concatenate([mouth_shapes(track.landmarks)[:, 0] for track in tracks])
        return np.corrcoef(opening, np.interp(times, np.arange(75) / 25, real[:, 0]))[0, 1]

    return sync_with_real


def mouth_changed(before, after):
    return (before[MOUTH] != after[MOUTH]).any(axis=(1, 2, 3))


def stream_properties(path):
    with av.open(str(path)) as container:
        stream = container.streams.video[0]
        codec = stream.codec_context
        tags = codec.colorspace, codec.color_primaries, codec.color_trc, codec.color_range == 2
        return stream.sample_aspect_ratio or 1, codec.format.components[0].bits, *tags


@pytest.mark.parametrize("name", VIDEOS)
def test_it_is_dubbed_and_all_else_is_as_it_was(name, morph, talker, speech, sync_with_real, tmp_path):
    frames, storage = VIDEOS[name](talker)
    source, out = write_media(tmp_path / name, frames, **storage), tmp_path / "new" / f"{name}.mp4"
    report = morph.dub(source, speech, out)
    (times, before), (new_times, after) = read_frames(source), read_frames(out)
    assert report.frames_dubbed == report.frames == len(times) <= 90
    assert new_times == pytest.approx(times, abs=1e-4)
    assert (after.shape, stream_properties(out)) == (before.shape, stream_properties(source))
    above_the_nose = np.s_[::8, :160]
    assert psnr(before[above_the_nose], after[above_the_nose]) >= 40
    assert (after[above_the_nose] - before[above_the_nose].astype(float)).mean((0, 1, 2)) == pytest.approx(
        0, abs=1
    )
    assert np.abs(read_sound(out)[1][:, :47_000] - read_sound(speech)[1][:, :47_000]).mean() < 0.003
    assert sync_with_real(out) > 0.6


@pytest.mark.parametrize("name", ["portrait.v2.JPG", "100%d-odd-alpha.png"])
def test_a_still_image_talks_for_as_long_as_the_audio(name, morph, talker, speech, sync_with_real, tmp_path):
    image = cv2.cvtColor(talker[0], cv2.COLOR_RGB2BGRA)
    if name.endswith("png"):
        image = image[:287, :359]
        image[:20, :, 3] = 0
    (tmp_path / name).write_bytes(cv2.imencode(name[-4:], image)[1])
    morph.dub(tmp_path / name, speech, tmp_path / "out.mp4")
    after = read_frames(tmp_path / "out.mp4")[1]
    assert after.shape == (75, *image.shape[:2], 3)
    assert psnr(after[-1, 24:170, :359], talker[0, 24:170, :359]) > 39
    assert (after[:, :16].min() > 250) == name.endswith("png")
    assert sync_with_real(tmp_path / "out.mp4") > 0.65


def test_blank_frames_pass_through_and_are_counted(any_engine, talker, speech, tmp_path):
    frames, blank = talker.copy(), [*range(10), 40]
    frames[blank] = 0
    source = write_media(tmp_path / "v.mp4", frames)
    report = any_engine.dub(source, speech, tmp_path / "out.mkv", LOSSLESS)
    before, after = read_frames(source)[1], read_frames(tmp_path / "out.mkv")[1]
    assert (report.frames_dubbed, report.frames_passed) == (64, {"no face": 11})
    assert (1.6, 1.64) in [(review.start, review.end) for review in report.review]
    assert np.flatnonzero(~mouth_changed(before, after)).tolist() == blank


def test_nothing_of_one_shot_reaches_the_next(any_engine, talker, other_talker, speech, tmp_path):
    def dubbed(first_shot):
        frames = np.zeros((75, 360, 640, 3), np.uint8)
        frames[:37, :288, :360], frames[37:, 72:, 280:] = first_shot, other_talker[37:]
        source = write_media(tmp_path / "cut.mkv", frames, codec="ffv1")
        assert any_engine.dub(source, speech, tmp_path / "out.mkv", LOSSLESS).frames_dubbed == 75
        return read_frames(source)[1], read_frames(tmp_path / "out.mkv")[1]

    (before, after), (_, after_another) = dubbed(talker[:37]), dubbed(other_talker[10:47])
    assert np.array_equal(after[37:], after_another[37:])
    assert np.array_equal(after[37:, :, :280], before[37:, :, :280])
    assert (after != before).any(axis=(1, 2, 3)).all()


def test_a_larger_listener_is_left_alone(any_engine, talker, other_talker, speech, tmp_path):
    listener = cv2.resize(other_talker[0], (540, 432))[100:388]
    frames = np.array([np.hstack([frame, listener]) for frame in talker])
    any_engine.dub(
        write_media(tmp_path / "v.mkv", frames, codec="ffv1"), speech, tmp_path / "out.mkv", LOSSLESS
    )
    before, after = (read_frames(tmp_path / name)[1] for name in ("v.mkv", "out.mkv"))
    assert mouth_changed(before, after).all()
    assert np.array_equal(after[:, :, 360:], before[:, :, 360:])


def test_a_portrait_after_the_talker_is_left_alone(any_engine, talker, other_talker, speech, tmp_path):
    source = write_media(tmp_path / "v.mkv", [*talker[:50], *[other_talker[0]] * 25], codec="ffv1")
    report = any_engine.dub(source, speech, tmp_path / "out.mkv", LOSSLESS)
    before, after = read_frames(source)[1], read_frames(tmp_path / "out.mkv")[1]
    assert mouth_changed(before, after)[:50].all()
    assert np.array_equal(after[50:], before[50:])
    assert report.frames_passed == {"nobody in view speaks": 25}


def draw_box(frame):
    frame[185:245, 80:250] = 48


def draw_fingers(frame):
    skin = frame[190, 130].astype(float)
    for y in range(195, 240, 11):
        for shade, thickness in ((0.6, 13), (1.03, 10)):
            cv2.line(frame, (130, y), (230, y + 15), skin * shade, thickness)


def draw_microphone(frame):
    cv2.circle(frame, (162, 216), 20, (25, 25, 28), -1)


@pytest.mark.parametrize(
    ("engine", "occlude"),
    [
        ("untrained_wav2lip", draw_box),
        *(("morph", draw) for draw in (draw_box, draw_fingers, draw_microphone)),
    ],
)
def test_an_occlusion_is_neither_dubbed_over_nor_copied(engine, occlude, request, talker, speech, tmp_path):
    frames = talker.copy()
    for frame in frames[30:45]:
        occlude(frame)
    source = write_media(tmp_path / "v.mkv", frames, codec="ffv1")
    report = request.getfixturevalue(engine).dub(source, speech, tmp_path / "out.mkv", LOSSLESS)
    before, after = read_frames(source)[1], read_frames(tmp_path / "out.mkv")[1]
    assert report.frames_passed == {"mouth covered": 15}
    assert np.array_equal(after[30:45], before[30:45])
    assert mouth_changed(before, after)[np.r_[:30, 45:75]].all()
    if engine == "morph":
        for frame, original in zip(after[np.r_[:30, 45:75]], talker[np.r_[:30, 45:75]], strict=True):
            assert psnr(frame[MOUTH], original[MOUTH]) > psnr(frame[MOUTH], before[37][MOUTH])
    else:
        change = np.abs(after[MOUTH] - before[MOUTH].astype(float)).mean(axis=(1, 2, 3))
        assert change[26:30] / change[25] == pytest.approx([1, 0.75, 0.5, 0.25], abs=0.15)
        assert change[45:49] / change[49] == pytest.approx([0.25, 0.5, 0.75, 1], abs=0.15)


def test_a_video_without_a_face_is_refused(untrained_wav2lip, speech, tmp_path):
    bars = np.random.default_rng(0).integers(0, 255, (1, 1, 8, 3), np.uint8).repeat(32, axis=2)
    source = write_media(tmp_path / "no-face.mp4", np.broadcast_to(bars, (10, 200, 256, 3)))
    with pytest.raises(UnusableFile, match=r"no-face.mp4: no face found"):
        untrained_wav2lip.dub(source, speech, tmp_path / "out.mp4")
    assert list(tmp_path.iterdir()) == [source]


def test_a_truncated_video_is_refused(untrained_wav2lip, plain, speech, tmp_path):
    (source := tmp_path / "truncated.mp4").write_bytes(plain.read_bytes()[: plain.stat().st_size // 2])
    with pytest.raises(UnusableFile, match=r"truncated.mp4: video is damaged \(breaks at 1\.\d\d s"):
        untrained_wav2lip.dub(source, speech, tmp_path / "out.mp4")
    assert list(tmp_path.iterdir()) == [source]

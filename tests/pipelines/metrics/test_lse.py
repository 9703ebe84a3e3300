import hashlib
import os
import pickle
from fractions import Fraction
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy.io import wavfile
from scipy.signal import medfilt

from lipsync_models.pretrained.syncnet import PUBLISHED_SHA256
from pipelines.errors import UnusableFile
from pipelines.faces.tracking import FaceTrack
from pipelines.media.timing import at_frame_rate
from pipelines.media.video import Video
from pipelines.metrics.lse import LseScorer, load_syncnet
from pipelines.utils import progress
from tests.support import picture, read_frames, write_media
from tests.syncnet import random_syncnet, reference_module, reference_network


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    return random_syncnet(tmp_path_factory.mktemp("syncnet") / "syncnet_v2.model")


class Loudness(torch.nn.Module):
    """Knows sync where random weights do not: a frame is as bright as its audio is loud."""

    def forward(self, faces, cepstra):
        return faces[:, 112, 112, 0] / 255 - 0.5, (cepstra[:, 0, 1::4] - 16.85) / 6 - 0.5


def voice(levels):
    """A tone whose log energy in each frame is 16.85 + 6 times its level."""
    return np.repeat(0.01 * np.exp(3 * levels), 640) * np.tile([0, 1, 0, -1], 160 * len(levels))


def fake_video(lumas, times=None):
    """A video that needs no file."""
    times = times or [Fraction(index, 25) for index in range(len(lumas))]
    durations = np.diff([*times, 2 * times[-1] - times[-2]])
    return SimpleNamespace(frames=lambda: map(picture, lumas, times, durations))


def flat(levels):
    return [np.full((16, 16), round(255 * level), np.uint8) for level in levels]


def track_with_boxes(boxes, times, first=0):
    """The track whose detector boxes are these: the mesh leaves out the top of the forehead."""
    left, top, right, bottom = np.broadcast_to(boxes, (len(times), 4)).T - 0.5
    corners = [[left, bottom - (bottom - top) / 1.15, 0 * top], [right, bottom, 0 * top]]
    return FaceTrack(np.array(times, float), np.moveaxis(corners, -1, 0), first)


def published_crops(frames, boxes):
    centres, halves = (boxes[:, :2] + boxes[:, 2:]) / 2, (boxes[:, 2:] - boxes[:, :2]).max(axis=1) / 2
    for frame, x, y, b in zip(frames, *(medfilt(each, 13) for each in (*centres.T, halves)), strict=True):
        wide = np.pad(frame, ((200, 200), (200, 200), (0, 0)), constant_values=110)
        x, y = x + 200, y + 200
        yield cv2.resize(wide[int(y - b) : int(y + 1.8 * b), int(x - 1.4 * b) : int(x + 1.4 * b)], (224, 224))


def shown_to_network(score):
    """The frames that each window begins with."""
    frames, network = [], Loudness()
    network.register_forward_pre_hook(lambda _, inputs: frames.extend(inputs[0][..., 0].cpu().numpy()))
    score(LseScorer(network, ""))
    return np.array(frames)


def test_the_scores_match_the_published_package(weights, tmp_path):
    rng, first, count = np.random.default_rng(0), 3, 23
    blots = [cv2.resize(rng.integers(0, 256, (9, 12, 3), np.uint8), (160, 120)) for _ in range(first + count)]
    video = Video.open(write_media(tmp_path / "blots.mp4", blots))
    samples = (rng.normal(0, 3000, 30 * 640) * np.repeat(rng.random(30), 640)).astype(np.int16)
    boxes = rng.normal((20, 30, 80, 110), 2, (count, 4))
    scorer = pickle.loads(pickle.dumps(load_syncnet(str(weights))))
    track = track_with_boxes(boxes, np.arange(first, first + count) / 25, first)
    [found] = scorer.score_faces(video, [track], samples / np.float32(32768))

    frames = [each.sample(np.eye(2, 3), 160)[:120, :, ::-1] for each in video.frames()][first:]
    for index, crop in enumerate(published_crops(frames, boxes)):
        (tmp_path / f"{index:06}.jpg").write_bytes(cv2.imencode(".png", crop)[1])  # read by content
    wavfile.write(tmp_path / "audio.wav", 16_000, samples[first * 640 : (first + count) * 640])
    package = reference_module("SyncNetInstance").SyncNetInstance(reference_network(weights), "cpu")
    with torch.inference_mode(), np.printoptions():
        offset, confidence, distance = package.evaluate(
            SimpleNamespace(tmp_dir=tmp_path, batch_size=20, vshift=15)
        )
    tolerance = 0.05 if torch.cuda.is_available() else 1e-4  # a GPU convolves in TF32
    assert (found.lse_d, found.lse_c) == pytest.approx((distance, confidence), abs=tolerance)
    assert found.lse_offset_ms == -40 * offset


@settings(max_examples=8)
@given(st.integers(0, 99), st.integers(0, 96), st.integers(0, 64), st.integers(12, 90), st.floats(0.6, 1.3))
def test_faces_are_cropped_as_published_even_at_the_edges(seed, x, y, height, aspect):
    rng, half = np.random.default_rng(seed), np.array([aspect, 1]) * height / 2
    lumas = rng.integers(0, 256, (21, 64, 96), np.uint8)
    boxes = rng.normal(np.tile([x, y], 2) + np.append(-half, half), 1, (21, 4))
    tracks, speech = [track_with_boxes(boxes, np.arange(21) / 25)], np.zeros(16_000)
    crops = shown_to_network(lambda scorer: scorer.score_faces(fake_video(lumas), tracks, speech))
    assert np.array_equal(crops, list(published_crops(lumas[..., None].repeat(3, -1), boxes))[:16])


def test_whole_frames_are_squeezed_to_224_pixels_in_bgr(tmp_path):
    ramps = np.dstack([*np.meshgrid(np.arange(240), np.arange(120)), np.full((120, 240), 40)])
    path = write_media(tmp_path / "ramps.mp4", [ramps.astype(np.uint8)] * 21)
    frames = shown_to_network(lambda scorer: scorer.score_whole_frames(Video.open(path), np.zeros(16_000)))
    expected = cv2.resize(read_frames(path)[1][0], (224, 224))[..., ::-1]
    assert np.abs(frames[0].astype(int) - expected).mean() < 2


@settings(max_examples=8)
@given(st.sampled_from([12, 24, 25, Fraction(30_000, 1001), 60]), st.integers(0, 3), st.integers(0, 20))
@example(Fraction(25, 2), 0, 3)  # every other tick is midway between two frames
@example(60, 0, 12)  # the last frame is too brief to be shown
def test_at_any_rate_a_crop_is_of_the_frame_shown_then_and_follows_its_face(rate, jitter, first):
    rng = np.random.default_rng(first)
    count = first + int(1.2 * rate) + 1
    times = [0, *((index + Fraction(rng.integers(jitter + 1), 4)) / rate for index in range(1, count))]
    # A spot as bright as its frame's number moves steadily, so that the median leaves its box alone.
    lumas = np.zeros((count, 32, 420), np.uint8)
    for index, luma in enumerate(lumas):
        luma[16:20, 18 + 4 * index : 22 + 4 * index] = 100 + index
    boxes = np.array([12.1, 6.1, 28.1, 24.1]) + np.outer(np.arange(first, count), [4, 0, 4, 0])
    video, tracks = fake_video(lumas, times), [track_with_boxes(boxes, times[first:], first)]
    crops = shown_to_network(lambda scorer: scorer.score_faces(video, tracks, np.zeros(64_000)))
    shown = [each for each in at_frame_rate(video.frames(), 25) if times[first] <= each.time <= times[-1]]
    # The median's padding holds back the last six boxes.
    assert crops[:-1, 112, 112, 0].tolist() == [each.planes[0].max() for each in shown[:-6]]


LEVELS = np.random.default_rng(0).random(130)
SCORER = LseScorer(Loudness(), "")


def score_levels(brightness, loudness):
    return SCORER.score_whole_frames(fake_video(flat(brightness)), voice(loudness))


@pytest.fixture(scope="module")
def in_sync():
    return score_levels(LEVELS[15:115], LEVELS[15:115])


@pytest.mark.parametrize("late", [-15, -2, 0, 5])
def test_a_shift_shows_in_the_offset_and_is_forgiven_by_both_scores(late, in_sync):
    found = score_levels(LEVELS[15:115], LEVELS[15 - late : 115 - late])
    assert found.lse_offset_ms == 40 * late
    padding = abs(late) / 95  # the share of the windows that meet zeros
    assert found.lse_d <= in_sync.lse_d + padding
    assert found.lse_c >= in_sync.lse_c - padding - 0.05


@pytest.mark.parametrize("brightness", [np.full(100, 0.5), LEVELS[:14:-1]], ids=["frozen", "unrelated"])
def test_a_mouth_that_does_not_speak_the_audio_is_further_and_less_sure(brightness, in_sync):
    found = score_levels(brightness, LEVELS[15:115])
    assert found.lse_d > 0.5 > 10 * in_sync.lse_d
    assert found.lse_c < in_sync.lse_c / 4


def test_each_track_meets_the_audio_of_its_own_time_in_one_pass(monkeypatch):
    lumas = [np.hstack(pair) for pair in zip(flat(LEVELS[:90]), flat(LEVELS[3:93]), strict=True)]
    frames = fake_video(lumas).frames()
    heartbeats = []
    monkeypatch.setattr(progress, "heartbeat_listeners", [lambda: heartbeats.append(1)])
    left, right = (6, 4, 10, 8), (22, 4, 26, 8)
    spans = [(left, 0, 40), (right, 10, 60), (left, 45, 65), (right, 55, 90), (left, 85, 90)]
    tracks = [track_with_boxes(box, np.arange(first, stop) / 25, first) for box, first, stop in spans]
    scores = SCORER.score_faces(SimpleNamespace(frames=lambda: frames), tracks, voice(LEVELS[:82]))
    assert [score.lse_offset_ms if score else None for score in scores] == [0, 120, None, 120, None]
    assert len(heartbeats) >= 80


def test_too_little_video_or_audio_has_no_score():
    assert score_levels(LEVELS[:21], LEVELS[:21])
    assert (
        score_levels(LEVELS[:20], LEVELS)
        is score_levels(LEVELS, LEVELS[:20])
        is score_levels(LEVELS, LEVELS[:0])
        is None
    )
    assert SCORER.score_faces(fake_video(flat(LEVELS)), [], voice(LEVELS)) == []


def test_a_scorer_is_named_by_its_file_and_knows_the_published_one(weights):
    scorer = load_syncnet(str(weights))
    digest = hashlib.sha256(weights.read_bytes()).hexdigest()
    assert scorer.name == f"syncnet sha256:{digest[:12]} (not the published weights)"
    assert LseScorer(Loudness(), PUBLISHED_SHA256).name == f"syncnet sha256:{PUBLISHED_SHA256[:12]}"


def test_a_file_that_would_run_code_is_refused_and_not_run(tmp_path):
    class Maker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    torch.save({"netcnnlip.0.weight": Maker()}, tmp_path / "old", _use_new_zipfile_serialization=False)
    torch.save(Maker(), tmp_path / "new")
    for name in ("old", "new"):
        with pytest.raises(UnusableFile, match="would run code"):
            load_syncnet(str(tmp_path / name))
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "no such file"),
        (b"", "it is empty"),
        (b"\n<!DOCTYPE html><title>404</title>", "a web page"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (10, "cut short"),
        (1_000_000, "cut short"),
        ({"face_encoder.0.weight": torch.ones(3)}, "another network"),
        ({"netcnnlip.0.weight": torch.ones(3)}, "another network"),
        ([torch.ones(3)], "another network"),
    ],
)
def test_an_unusable_file_gets_one_line_that_names_the_cause(content, cause, weights, tmp_path):
    path = tmp_path / "syncnet_v2.model"
    if isinstance(content, int):
        path.write_bytes(weights.read_bytes()[:content])
    elif isinstance(content, bytes):
        path.write_bytes(content)
    elif content:
        torch.save(content, path)
    with pytest.raises(UnusableFile, match=cause) as caught:
        load_syncnet(str(path))
    assert str(caught.value).startswith(f"{path}: ")
    assert "\n" not in str(caught.value)

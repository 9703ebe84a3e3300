"""Every metric against a known defect. The faultless dub of a source is a real recording of the new audio."""

from dataclasses import replace
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lipsync_models.frechet import frechet_distance
from pipelines.errors import LipsyncError
from pipelines.faces.model_files import load_lip_mesh
from pipelines.media.audio import AudioTrack
from pipelines.media.video import Video
from pipelines.metrics import movement
from pipelines.metrics.definitions import FrameSampling
from pipelines.metrics.lse import LseScore
from pipelines.metrics.measurement import Scorers, VideoMeasurer
from pipelines.metrics.movement import MouthMovement
from pipelines.metrics.sync_scorers import load_sync_scorer
from tests.support import MOUTH, read_frames, tone, write_media

SPOKEN = slice(15, 60)
SAMPLING = FrameSampling({"edges": 12})

edges = SimpleNamespace(
    key="edges",
    crop=lambda frame, to_crop: frame.sample(to_crop, 96),
    extract=lambda crops: abs(np.diff(crops[:, 50:80, 30:66].astype(float), axis=1)).mean(axis=(1, 2)),
)


@pytest.fixture(scope="module")
def case(footage, talker, face_models, tracks_of, tmp_path_factory):
    folder = tmp_path_factory.mktemp("measurement")
    recording = footage / "grid/s1/sbat8p.mp4"
    audio = AudioTrack.open(recording).mono(16_000)[None, 640 * SPOKEN.start : 640 * SPOKEN.stop]
    measurer = VideoMeasurer(
        Scorers(face_models, load_lip_mesh(), load_sync_scorer(), feature_extractors=[edges])
    )
    true_frames = read_frames(recording)[1][SPOKEN]
    path = write_media(folder / "source.mp4", talker[SPOKEN])
    source = measurer.speaker_video(Video.open(path), tracks_of(path))
    truth = measurer.find_ground_truth(write_media(folder / "driver.mp4", true_frames, audio))

    def measure(frames):
        return measurer.measure_dub(write_media(folder / "dub.mp4", frames, audio), source, truth, SAMPLING)

    faultless, copy = measure(true_frames), measure(talker[SPOKEN])
    return SimpleNamespace(**locals(), frames=talker[SPOKEN])


def test_a_true_recording_follows_and_an_undubbed_copy_leaks(case):
    good, bad = case.faultless.metrics, case.copy.metrics
    assert (good["follow"], good["lag_ms"], good["leak"]) == pytest.approx((1, 0, 0), abs=0.05)
    assert good["rounding"] > 0.9 and bad["rounding"] < 0.6
    assert bad["follow"] < 0.8 and bad["leak"] > 0.9
    assert good["sync"] > bad["sync"] + 0.3
    assert [bad[name] for name in ("range", "sharpness", "flicker", "face_found")] == pytest.approx(
        [1] * 4, abs=0.05
    )
    assert bad["outside_db"] > 45


def test_a_shift_loses_sync_and_shows_in_the_offsets(case):
    good = case.faultless.metrics
    slight, gross = (
        case.measure(case.true_frames[np.maximum(np.arange(45) - late, 0)]).metrics for late in (2, 5)
    )
    assert (slight["lag_ms"], slight["follow"]) == pytest.approx((80, 1), abs=0.05)
    assert gross["offset_ms"] - good["offset_ms"] == pytest.approx(-200, abs=30)
    assert gross["follow"] < 0.7 and gross["sync"] < good["sync"] - 0.3


def test_a_frozen_mouth_neither_follows_nor_has_range_and_is_right_only_in_silence(case):
    frozen = case.measure([case.frames[0]] * 45).metrics
    assert max(frozen["follow"], frozen["range"], frozen["sync"]) < 0.1
    assert "offset_ms" not in frozen
    still, talking = (
        case.measurer.measure_silent_dub(case.folder / name, case.source)
        for name in ("dub.mp4", "source.mp4")
    )
    assert still.metrics["silence"] < 0.05 < 0.95 < talking.metrics["silence"]


def test_blur_loses_sharpness_and_moves_the_features(case):
    blurred = case.frames.copy()
    blurred[MOUTH] = [cv2.GaussianBlur(mouth, (0, 0), 2) for mouth in case.frames[MOUTH]]
    found, real = case.measure(blurred), case.measurer.extract_features(case.source, SAMPLING)
    assert found.metrics["sharpness"] < 0.8 and found.metrics["outside_db"] > 45
    far, near = (frechet_distance(each.features["edges"], real["edges"]) for each in (found, case.copy))
    assert len(real["edges"]) == 12 and far > 20 * near
    assert not case.measurer.measure_sync(case.source).metrics  # the source has no audio


def test_flicker_and_a_stain_outside_the_face_are_seen(case):
    faulty = case.frames.copy()
    faulty[::2][MOUTH] = faulty[::2][MOUTH] * 0.9
    faulty[:, 20:60, 20:60, 0] = 200
    metrics = case.measure(faulty).metrics
    assert metrics["flicker"] > 2 and metrics["outside_db"] < 40


def test_a_lost_face_counts_and_a_dub_that_mostly_loses_it_fails(case):
    faceless = case.frames.copy()
    faceless[36:] = 128
    assert case.measure(faceless).metrics["face_found"] == 0.8
    faceless[9:] = 128
    with pytest.raises(LipsyncError, match="a face in only 20% of the frames"):
        case.measure(faceless)


def test_only_a_mouth_that_speaks_the_audio_and_is_not_the_sources_own_is_ground_truth(case):
    assert case.measurer.find_ground_truth(write_media(case.folder / "speech.wav", sound=tone(1))) is None
    assert (
        case.measurer.find_ground_truth(
            write_media(case.folder / "lip_predictor.mp4", [case.true_frames[0]] * 20, case.audio)
        )
        is None
    )
    own = case.source.mouth
    assert not movement.compare_with_ground_truth(case.truth, own, own._replace(times=own.times + 0.04))


def test_a_still_source_is_no_measure_of_movement(case, tracks_of):
    path = write_media(case.folder / "portrait.mp4", [case.frames[0]] * 20)
    still = case.measurer.speaker_video(Video.open(path), tracks_of(path))
    metrics = case.measurer.measure_dub(
        case.folder / "driver.mp4", still, case.truth, FrameSampling()
    ).metrics
    assert metrics["follow"] > 0.95 and not {"range", "flicker"} & set(metrics)
    assert not case.measurer.measure_silent_dub(path, still).metrics


@pytest.mark.parametrize(("rate", "pause", "seconds"), [(25, 0.5, 2), (25, 2.2, 4), (25, 9, 16), (4, 0, 4)])
def test_silence_is_dubbed_until_the_source_has_spoken(rate, pause, seconds):
    times = np.arange(0, 30, 1 / rate)
    source = MouthMovement(5 + times, 0.2 * (times > pause) * np.sin(5 * times) ** 2, np.ones_like(times))
    assert movement.silence_test_seconds(source) == 5 + seconds


@pytest.mark.parametrize(("shape", "lse_d"), [((160, 160), 1), ((288, 360), 2), ((512, 512), 2)])
def test_lse_takes_clips_like_those_of_lrs_whole_and_crops_all_else(case, face_models, shape, lse_d):
    syncnet = SimpleNamespace(
        score_whole_frames=lambda *_: LseScore(1, 0, 0), score_faces=lambda *_: [LseScore(2, 0, 0)]
    )
    path = write_media(case.folder / "any.mp4", np.zeros((1, *shape, 3), np.uint8), tone(1))
    measurer = VideoMeasurer(Scorers(face_models, load_lip_mesh(), None, syncnet=syncnet))
    assert measurer.measure_sync(replace(case.source, video=Video.open(path))).metrics["lse_d"] == lse_d


@given(st.integers(0, 99), st.sampled_from([24, 25, 29.97, 60]), st.integers(-2, 2), st.floats(0, 1))
def test_at_any_rate_the_lag_is_found_and_leak_grows_with_the_sources_share(seed, rate, lag, share):
    rng, ticks = np.random.default_rng(seed), np.arange(0, 20, 0.1)
    truth, source = (MouthMovement(ticks, *0.3 * rng.random((2, len(ticks)))) for _ in range(2))
    times = np.arange(0, 20, 1 / rate)

    def metrics(share):
        dubbed = 0.5 * truth.opening_at(times - lag / 25) + 0.1 * share * source.opening_at(times)
        smile = 0.02 * times
        widths = np.interp(times - lag / 25, ticks, truth.widths) + smile
        return movement.compare_with_ground_truth(MouthMovement(times, dubbed, widths), source, truth)

    assert metrics(share)["lag_ms"] == pytest.approx(40 * lag)
    assert metrics(share)["rounding"] > 0.95
    assert abs(metrics(0)["leak"]) < 0.01 and metrics(share + 0.2)["leak"] > metrics(share)["leak"]

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipelines.dataset import contents
from pipelines.dataset.clips import held_out_clips
from pipelines.dataset.stream import ClipPool
from pipelines.faces.mouths import OPENING, WIDTH
from pipelines.training.models.lips.labels import LipsLabels, frame_weight, speech_movements

TIMES = np.arange(150) / 25


def mouth(size=1.0, smile=0.0):
    opening, rounding = 0.2 * np.sin(9 * TIMES).clip(min=0), 0.05 * np.sin(7 * TIMES)
    moves = np.column_stack([opening, rounding, 0.8 * opening, -rounding])
    return size * moves + np.array([0, 1.1, 1.6, 0.4]) + np.outer(smile * TIMES / TIMES[-1], [0, 1, 0, 0])


@given(st.floats(0.6, 2), st.floats(0, 0.2))
def test_labels_hold_neither_the_size_of_a_mouth_nor_a_growing_smile(size, smile):
    usual, own = speech_movements(mouth()), speech_movements(mouth(size, smile))
    assert own[:, OPENING] == pytest.approx(usual[:, OPENING], abs=1e-6)
    assert own[25:-25, WIDTH] == pytest.approx(usual[25:-25, WIDTH], abs=0.006)


def test_the_jitter_of_a_still_mouth_is_not_scaled_up_into_speech():
    jitter = np.random.default_rng(0).normal(0, 0.002, (150, 4))
    assert abs(speech_movements(mouth(0) + jitter)).max() < 0.025


class FakeClip(SimpleNamespace):
    def __len__(self):
        return len(self.shapes)


@given(st.integers(-2, 2))
def test_labels_are_delayed_by_as_much_as_the_stored_audio_is_late(frames):
    labels, clip = LipsLabels({"talk": 40 * frames}, {}), FakeClip(source="talk", shapes=mouth())
    expected = np.roll(speech_movements(clip.shapes), frames, axis=0)
    assert labels.movements(clip)[2:-2] == pytest.approx(expected[2:-2])


def test_only_an_offset_that_sharding_left_over_is_corrected(cartoons, monkeypatch):
    found = [(95, 80), (-30, 0), (None, 0), (600, 0)]
    videos = [
        replace(video, footage=replace(video.footage, offset_ms=offset, corrected_ms=corrected))
        for video, (offset, corrected) in zip(contents.videos_in(cartoons), found, strict=False)
    ]
    monkeypatch.setattr(contents, "videos_in", lambda _: videos)
    assert list(LipsLabels.from_dataset(cartoons).late_ms.values()) == [15, -30, 0, 0]


def test_forty_minutes_of_one_person_count_less_than_ten_seconds_each_of_ten_others():
    frames = {"star": 60_000, **{f"guest {number}": 250 for number in range(10)}}
    labels = LipsLabels({}, {name: frame_weight(count) for name, count in frames.items()})
    clips = [FakeClip(source=name, shapes=range(250)) for name in frames for _ in range(frames[name] // 250)]
    sampled = ClipPool(clips).draw_by_weight(2000, np.random.default_rng(0), labels.weight)
    assert 0.3 < np.mean([clip.source == "star" for clip in sampled]) < 0.42


def test_every_clip_of_a_dataset_has_labels_and_a_weight(cartoons):
    labels = LipsLabels.from_dataset(cartoons)
    for clip in held_out_clips(cartoons, "train", 8, 100):
        assert labels.movements(clip).shape == (len(clip), 4)
        assert labels.weight(clip) > 0

import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipelines.dataset.curation.active_speaker import ActiveSpeakerDetector
from pipelines.dataset.curation.audio_checks import AUDIO_CHECKS, NOT_SPEAKING, OUT_OF_SYNC
from pipelines.dataset.curation.config import CHECK_NAMES, CurationConfig
from pipelines.dataset.curation.frame_checks import FRAME_CHECKS
from pipelines.dataset.curation.segments import (
    MAX_CLIP_FRAMES,
    CurationCheck,
    DropLog,
    Segment,
    cut_at_pauses,
)
from pipelines.faces import landmarks as mesh
from pipelines.media.timing import smooth_rows
from pipelines.sync.agreement import SHAPE_STILLNESS, measure_agreement, pooled_agreement
from tests.support import ROOT, as_the_mesh_sees, head, run


def segment(length, first=7):
    frames = range(first, first + length)
    return Segment(0, frames, {"frame": np.array(frames)})


def syllables(seed, seconds=12):
    return smooth_rows(np.random.default_rng(seed).normal(0, 0.1, (seconds * 50, 4)), 2.5)


def face(movements):
    return Segment(0, range(len(movements) // 2), {"shape": as_the_mesh_sees(movements[::2])})


def test_the_settings_import_nothing_heavy():
    code = "import sys, pipelines.dataset.curation.config; print({'torch', 'av', 'cv2'} & set(sys.modules))"
    assert run(sys.executable, "-c", code, cwd=ROOT).stdout.strip() == "set()"


def test_the_command_line_can_switch_off_every_named_check():
    names = {check.name for check in (*FRAME_CHECKS, *AUDIO_CHECKS, OUT_OF_SYNC, NOT_SPEAKING)}
    assert names - {None} == set(CHECK_NAMES)


@given(st.integers(1, 2000), st.integers(0, 99))
def test_cutting_keeps_every_frame_in_clips_of_a_few_seconds(length, seed):
    whole = segment(length)
    clips = list(cut_at_pauses(whole, np.random.default_rng(seed).random(length)))
    assert [frame for clip in clips for frame in clip.frames] == list(whole.frames)
    assert all(list(clip.measures["frame"]) == list(clip.frames) for clip in clips)
    assert all(min(50, length) <= len(clip) <= MAX_CLIP_FRAMES for clip in clips)
    assert (len(clips) == 1) == (length <= MAX_CLIP_FRAMES)


@given(st.lists(st.integers(85, 140), min_size=2, max_size=8))
def test_cuts_fall_in_the_pauses(sentences):
    loudness = np.concatenate([np.r_[np.zeros(4), np.ones(length - 8), np.zeros(4)] for length in sentences])
    clips = list(cut_at_pauses(segment(len(loudness), first=0), loudness))
    assert len(clips) == len(sentences)
    assert not any(loudness[clip.frames.start] for clip in clips)


@given(st.integers(1, 300), st.integers(0, 99))
def test_each_lost_frame_is_counted_once_under_its_first_reason(length, seed):
    first, second = np.random.default_rng(seed).random((2, length)) < 0.2
    checks = [
        CurationCheck(None, "first", lambda part, _: first[part.frames]),
        CurationCheck(None, "second", lambda part, _: second[part.frames]),
    ]
    drop_log = DropLog(CurationConfig())
    left = drop_log.run_checks(checks, [segment(length, first=0)], None)
    assert [frame for part in left for frame in part.frames] == list(np.flatnonzero(~first & ~second))
    counts = {"first": first.sum(), "second": (second & ~first).sum()}
    assert {drop.reason: drop.frames for drop in drop_log.drops()} == {r: n for r, n in counts.items() if n}


@pytest.mark.parametrize("axis", [0, 1])
def test_a_turn_is_measured_sideways_and_up_or_down(axis):
    points, angle = head(), np.radians(50)
    points[mesh.FOREHEAD_TOP], points[mesh.CHIN] = (48, 2, 0), (48, 90, 0)
    points[:, [axis, 2]] @= np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    assert (mesh.turn_degrees(points), mesh.face_height(points)) == pytest.approx((50, 88))


def test_shots_too_short_to_be_sure_alone_are_sure_together():
    predicted = syllables(0)
    seen = predicted[10::2] + syllables(1)[10::2]
    shots = [(np.arange(first, first + 20) / 25, seen[first : first + 20]) for first in range(0, 280, 20)]
    assert np.median([measure_agreement(*shot, predicted, SHAPE_STILLNESS).confidence for shot in shots]) == 0
    pooled = pooled_agreement(shots, predicted, SHAPE_STILLNESS)
    assert pooled.offset_ms == pytest.approx(200, abs=15)
    assert pooled.confidence > 0.3


def test_two_who_take_turns_each_keep_their_own():
    predicted, early = syllables(0), np.arange(600)[:, None] < 300
    faces = [face(np.where(turn, predicted, 0.1 * syllables(1))) for turn in (early, ~early)]
    first, second = map(ActiveSpeakerDetector(faces, predicted, np.ones(300, bool), 0).is_not_speaking, faces)
    assert first[150:].all() and not first[:125].any()
    assert second[:150].all() and not second[175:].any()


def test_a_short_clip_has_the_benefit_of_the_doubt_unless_another_face_does_better():
    predicted, voiced = syllables(0), np.ones(300, bool)
    vague, clear = face(0.4 * predicted[:50] + syllables(1)[:50]), face(predicted[:50])
    alone = ActiveSpeakerDetector([vague], predicted, voiced, 0)
    assert not alone.is_not_speaking(vague).any()
    assert alone.is_doubtful(vague)
    assert not alone.is_doubtful(clear)
    assert ActiveSpeakerDetector([vague, clear], predicted, voiced, 0).is_not_speaking(vague).all()

import cv2
import numpy as np
import pytest

from pipelines.faces.landmarks import UNDER_NOSE
from pipelines.faces.search import Snapshot
from pipelines.faces.tracking import track_faces
from pipelines.media.video import Video
from tests.support import write_media


@pytest.fixture
def track(tmp_path, networks):
    return lambda frames: track_faces(Video.open(write_media(tmp_path / "v.mp4", frames)).frames(), networks)


def test_tracks_end_at_a_cut_even_with_a_face_in_the_same_place(track, talker, other_talker):
    video = track([*talker[:20], *other_talker[:20]])
    assert video.shot_starts == [0, 20]
    assert [t.frames for t in video.tracks] == [range(20), range(20, 40)]


def test_a_face_is_found_again_at_once_after_blank_frames(track, talker):
    frames = talker[:30].copy()
    frames[[0, 1, 15]] = 0
    assert [t.frames for t in track(frames).tracks] == [range(2, 15), range(16, 30)]


def test_two_faces_make_two_tracks(track, talker, other_talker):
    video = track(np.concatenate([talker[:30], other_talker[:30]], axis=2))
    assert [len(t) for t in video.tracks] == [30, 30]
    assert {bool((t.landmarks[..., 0] < 360).all()) for t in video.tracks} == {True, False}


def test_a_fast_pan_is_one_shot_and_is_followed_closely(track, talker):
    still = cv2.copyMakeBorder(talker[0], 0, 0, 200, 200, cv2.BORDER_REPLICATE)
    video = track([still[:, 8 * i : 8 * i + 480] for i in range(25)])
    assert video.shot_starts == [0]
    (face,) = video.tracks
    assert np.ptp(face.landmarks[:, UNDER_NOSE, 0] + 8 * np.arange(25)) < 3


def test_a_small_face_in_a_large_frame_is_found(track, talker):
    (face,) = track(np.pad(talker[:3], ((0, 0), (200, 592), (1300, 260), (0, 0)))).tracks
    assert len(face) == 3
    assert face.landmarks[..., 0].min() > 1300


@pytest.mark.parametrize("brightness", [1, 0.3])
def test_reusing_a_still_faces_landmarks_loses_no_movement(track, talker, monkeypatch, brightness):
    frames = (talker[:40].repeat(2, axis=0) * brightness).astype(np.uint8)
    (reusing,) = track(frames).tracks
    monkeypatch.setattr(Snapshot, "matches", lambda *_: False)
    (meshing,) = track(frames).tracks
    assert (reusing.landmarks[1:] == reusing.landmarks[:-1]).all(axis=(1, 2)).mean() > 0.4
    assert np.abs(reusing.landmarks - meshing.landmarks).mean(axis=(1, 2)).max() < 0.6

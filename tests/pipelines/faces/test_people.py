from pathlib import Path

import numpy as np
import pytest

from pipelines.faces import appearance
from pipelines.faces.people import find_people
from pipelines.faces.track_file import ROW_DTYPE, TrackFile, decode_landmarks, write_tracks
from pipelines.faces.tracking import TrackedFrame, follow_faces
from pipelines.media.video import Video
from tests.support import head, picture, write_media


@pytest.fixture
def people(networks, tmp_path):
    def people(frames):
        decoded = Video.open(write_media(tmp_path / "v.mp4", frames)).frames()
        write_tracks(tmp_path / "tracks.npz", follow_faces(decoded, networks), None)
        return find_people(TrackFile.open(tmp_path / "tracks.npz"))

    return people


def test_a_face_that_comes_back_is_the_same_person_and_another_in_its_place_is_not(
    people, talker, other_talker
):
    found = people([*talker[:10], *talker[10:15] * 0, *talker[15:25], *other_talker[:10]])
    assert [person.frames.tolist() for person in found] == [[*range(10), *range(15, 25)], [*range(25, 35)]]


def test_a_dissolve_brings_another_person_and_a_change_of_light_does_not(people, talker, other_talker):
    blend = np.clip((np.arange(75) - 30) / 15, 0, 1)[:, None, None, None]
    moved = np.roll(other_talker, -22, axis=2)
    first, second = people((talker * (1 - blend) + moved * blend).astype(np.uint8))
    assert first.frames[-1] == pytest.approx(37, abs=8)
    assert not np.r_[first.hidden[:25], second.hidden[-25:]].any()
    (person,) = people((talker * (1 - blend / 2)).astype(np.uint8))
    assert not person.hidden.any()


def test_other_features_in_much_the_same_colours_are_another_face():
    first, second = (
        np.random.default_rng(0).integers(90, 175, (2, 1, appearance.SAMPLE_COUNT, 1)).repeat(3, axis=3)
    )
    (change,) = appearance.find_changes(np.vstack([first] * 60 + [second] * 60), np.arange(120) / 25)
    assert change == (pytest.approx(60, abs=3), True)


def test_an_occlusion_counts_on_its_way_in_and_out(people, talker):
    frames = talker.copy()
    tops = np.interp(range(75), [20, 35, 40, 55], [288, 190, 190, 288]).astype(int)
    for frame, top in zip(frames, tops, strict=True):
        frame[top : top + 70, 120:210] = 40
    (person,) = people(frames)
    assert person.hidden[tops < 222].all()
    assert not person.hidden[tops > 270].any()


@pytest.mark.parametrize(
    "grade", [lambda rgb: rgb // 4, lambda rgb: rgb // 3 + 85, lambda rgb: rgb[..., [1] * 3]]
)
def test_a_bare_mouth_is_not_taken_for_occluded_in_dark_flat_or_grey_footage(grade, people, talker):
    (person,) = people(grade(talker[10:50]))
    assert not person.hidden.any()


def test_a_mask_that_is_never_taken_off_is_an_occlusion(people, talker):
    frames = talker[:10].copy()
    frames[:, 192:245, 122:200] = (150, 190, 220)
    frames[:, 200:245:9, 122:200] = (100, 130, 160)
    (person,) = people(frames)
    assert person.observations["covered"].all()


@pytest.mark.parametrize("frames", [250, 251, 1600])
def test_tracks_of_any_length_come_back_whole_and_tell_a_profile(frames, tmp_path):
    yaws = np.radians(np.linspace(0, 80, frames))
    turns = [[[np.cos(yaw), 0, np.sin(yaw)], [0, 1, 0], [-np.sin(yaw), 0, np.cos(yaw)]] for yaw in yaws]
    landmarks = (head() @ np.array(turns) + (3000, 0, 0)).astype(np.float32)
    black = np.zeros((2, 2), np.uint8)
    tracked = (
        TrackedFrame(picture(black, i / 25), i == 0, {0: points}) for i, points in enumerate(landmarks)
    )
    write_tracks(tmp_path / "tracks.npz", tracked, None)
    tracks = TrackFile.open(tmp_path / "tracks.npz")
    assert np.abs(decode_landmarks(np.concatenate(list(tracks.pieces()))) - landmarks).max() < 0.05
    (person,) = find_people(tracks)
    assert np.degrees(yaws[person.observations["profile"]].min()) == pytest.approx(50, abs=1)


def test_tracks_of_version_1_still_open():
    tracks = TrackFile.open(Path(__file__).with_name("tracks-1.npz"))
    (person,) = find_people(tracks)
    assert (tracks.times.tolist(), person.box, person.hidden.any()) == ([0], [178, 69, 272, 177], False)


def test_rows_are_written_as_version_1_stored_them():
    (stored,) = TrackFile.open(Path(__file__).with_name("tracks-1.npz")).pieces()
    assert stored.dtype == ROW_DTYPE
    assert ROW_DTYPE.names == ("frame", "track", "centre", "offsets", "colours")

import numpy as np

from pipelines.dubbing.casting import tracks_to_dub
from pipelines.faces.tracking import Track, TrackedVideo
from tests.support import head


def face(first, stop, talking):
    landmarks = np.stack([head(6 * talking * (i % 2)) for i in range(first, stop)])
    return Track(first, np.arange(first, stop) / 25, landmarks)


def dubbed(*tracks):
    return [track.frames for track in tracks_to_dub(TrackedVideo(100, [0], list(tracks)))]


def test_two_speakers_who_overlap_are_both_dubbed():
    assert dubbed(face(0, 60, True), face(55, 100, True)) == [range(60), range(60, 100)]


def test_a_listener_is_not_dubbed_while_the_speaker_is_out_of_sight():
    assert dubbed(face(0, 100, False), face(0, 40, True), face(60, 100, True)) == [range(40), range(60, 100)]

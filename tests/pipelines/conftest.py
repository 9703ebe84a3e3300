"""Dubbers, media files and measurements that the tests of several packages share."""

import numpy as np
import pytest

from pipelines.api import load_dubber
from pipelines.faces.mouths import mouth_shapes
from pipelines.faces.tracking import track_faces
from pipelines.media.video import Video
from tests.support import untrained, write_media


@pytest.fixture(scope="session")
def morph(face_models):
    """A dubber with the built-in engine."""
    return load_dubber()


@pytest.fixture(scope="session")
def untrained_wav2lip(face_models, tmp_path_factory):
    """A dubber with an untrained Wav2Lip generator, so whatever it dubs turns a flat grey."""
    return load_dubber(untrained(tmp_path_factory.mktemp("model") / "generator.safetensors").parent)


@pytest.fixture(params=["morph", "untrained_wav2lip"])
def any_engine(request):
    """Each of those two dubbers in turn."""
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def speech(sentence, tmp_path_factory):
    """The path of a 3 s audio file that holds `sentence`."""
    samples = np.pad(sentence, (0, 48_000))[None, :48_000]
    return write_media(tmp_path_factory.mktemp("speech") / "speech.wav", sound=samples)


@pytest.fixture(scope="session")
def plain(talker, tmp_path_factory):
    """The path of a video of `talker`, with no audio and nothing unusual."""
    return write_media(tmp_path_factory.mktemp("plain") / "plain.mp4", talker)


@pytest.fixture(scope="session")
def tracks_of(networks):
    """A function that returns the face tracks of a video file."""
    return lambda path: track_faces(Video.open(path).frames(), networks).tracks


@pytest.fixture(scope="session")
def shapes(tracks_of):
    """A function that returns the (frames, 4) mouth shapes of the first face in a video file."""
    return lambda path: mouth_shapes(tracks_of(path)[0].landmarks)


@pytest.fixture(scope="session")
def real(shapes, footage):
    """The shapes of the mouth that said `sentence`."""
    return shapes(footage / "grid/s23/lrwp9a.mpg")

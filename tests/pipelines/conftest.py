import numpy as np
import pytest

from pipelines.api import load_dubber
from pipelines.faces.mouths import shapes_of
from pipelines.faces.tracking import track_faces
from pipelines.media.video import Video
from tests.support import untrained, write_media


@pytest.fixture(scope="session")
def morph(face_models):
    return load_dubber()


@pytest.fixture(scope="session")
def smudger(face_models, tmp_path_factory):
    """Wav2Lip with an untrained generator: whatever it dubs turns flat."""
    return load_dubber(untrained(tmp_path_factory.mktemp("model") / "generator.safetensors").parent)


@pytest.fixture(params=["morph", "smudger"])
def any_engine(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def speech(sentence, tmp_path_factory):
    """`sentence` as a file of 3 s."""
    samples = np.pad(sentence, (0, 48_000))[None, :48_000]
    return write_media(tmp_path_factory.mktemp("speech") / "speech.wav", sound=samples)


@pytest.fixture(scope="session")
def plain(talker, tmp_path_factory):
    return write_media(tmp_path_factory.mktemp("plain") / "plain.mp4", talker)


@pytest.fixture(scope="session")
def tracks_of(networks):
    return lambda path: track_faces(Video.open(path).frames(), networks).tracks


@pytest.fixture(scope="session")
def shapes(tracks_of):
    return lambda path: shapes_of(tracks_of(path)[0].landmarks)


@pytest.fixture(scope="session")
def real(shapes, footage):
    """The shapes of the mouth that said `sentence`."""
    return shapes(footage / "grid/s23/lrwp9a.mpg")

import pytest

from pipelines.errors import LipsyncError
from pipelines.faces.model_files import load_face_models, save_face_models


@pytest.fixture
def no_index(tmp_path, monkeypatch, face_models):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "empty-cache"))


def test_a_named_folder_needs_no_index_and_is_checked(tmp_path, face_models, request, monkeypatch):
    save_face_models(str(tmp_path / "models"))
    request.getfixturevalue("no_index")
    monkeypatch.setenv("LIPSYNC_FACE_MODELS", str(tmp_path / "models"))
    assert load_face_models() == face_models
    (tmp_path / "models/face_landmark.tflite").write_bytes(face_models.mesh[:-1])
    with pytest.raises(LipsyncError, match=r"face_landmark.tflite.*SHA-256"):
        load_face_models()


def test_without_an_index_the_error_says_what_to_do(no_index):
    with pytest.raises(LipsyncError, match="lipsync face-models FOLDER"):
        load_face_models()

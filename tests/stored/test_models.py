"""The weight files, face tracks and registered models of 0.7.0 still work."""

import hashlib
import json
import shutil
from pathlib import Path

import mlflow
import numpy as np
import pytest

from pipelines.api import LipsyncError, Options, Script, load_dubber, load_voice

VIDEO = "inputs/videos/one.mp4"
SPEECH = "inputs/speech.wav"
ENTRY_FILE_SHA256 = "697f2d18e7701aab1ec0f3e1904a6edd9161453766f51943559013e19e07c6d2"


@pytest.mark.parametrize("model", ["weights/generator.safetensors", "weights/obamanet.safetensors"])
def test_a_weight_file_dubs(stored, model):
    report = load_dubber(model).dub(VIDEO, SPEECH, "out.mp4")
    assert report.frames_dubbed > 0
    assert hashlib.sha256(Path(model).read_bytes()).hexdigest()[:12] in report.model


def test_the_lips_model_in_a_run_folder_dubs(stored):
    shutil.unpack_archive("lips-run.tar.xz", filter="data")
    assert load_dubber("lips-run").dub(VIDEO, SPEECH, "out.mp4").frames_dubbed > 0


def test_a_voice_speaks(stored):
    script = Script("Hello.", voice=load_voice("weights/voice.safetensors"))
    report = load_dubber("weights/generator.safetensors").dub(VIDEO, script, "out.mp4")
    assert hashlib.sha256(Path("weights/voice.safetensors").read_bytes()).hexdigest()[:12] in report.voice


def test_an_expert_scores(stored, lipsync):
    scores = json.loads(lipsync("score", VIDEO, "--expert", "weights/expert.safetensors", "--json").out)
    assert (
        hashlib.sha256(Path("weights/expert.safetensors").read_bytes()).hexdigest()[:12] in scores["scorer"]
    )


def test_a_discriminator_is_recognised(stored):
    """The kind is checked only after all of the file's tensors have been loaded into the network."""
    with pytest.raises(LipsyncError, match="it holds the discriminator"):
        load_dubber("weights/discriminator.safetensors").dub(VIDEO, SPEECH, "out.mp4")


def test_face_tracks_are_reused_with_the_options_that_made_them(stored, expected, snapshot):
    before = snapshot(stored, "tracks.npz")
    options = Options(tracks="tracks.npz", static=True, crop=(0, -1, 0, 120))

    report = load_dubber("weights/generator.safetensors").dub(VIDEO, SPEECH, "out.mp4", options)

    assert report.tracks_reused
    assert [list(face.box) for face in report.faces] == expected["tracked_boxes"]
    assert snapshot(stored, "tracks.npz") == before


@pytest.mark.parametrize("kind", ["generator", "expert", "voice"])
def test_the_entry_file_is_still_the_one_of_0_7_0(stored, kind):
    """A tool that renames imports must not edit this file, because it cannot edit users' copies."""
    content = Path("registered", kind, "pyfunc.py").read_bytes()
    assert hashlib.sha256(content).hexdigest() == ENTRY_FILE_SHA256


def test_a_registry_uri_dubs(stored, registry):
    report = load_dubber("models:/generator/1").dub(VIDEO, SPEECH, "out.mp4")
    assert report.frames_dubbed > 0
    assert "models:/generator/1" in report.model


def test_a_registered_generator_dubs_through_pyfunc(stored, registry):
    model = mlflow.pyfunc.load_model("models:/generator/1")
    result = model.predict({"video": [VIDEO], "audio": [SPEECH], "outfile": ["out.mp4"]})
    assert result["frames_dubbed"][0] > 0
    assert Path("out.mp4").is_file()


def test_a_registered_expert_gives_the_scores_that_it_gave(stored, registry, expected):
    rng = np.random.default_rng(0)
    crops = rng.integers(0, 256, (3, 5, 96, 96, 3), np.uint8)
    mels = rng.uniform(-4, 4, (3, 80, 16)).astype(np.float32)
    scores = mlflow.pyfunc.load_model("models:/expert/1").predict({"crops": crops, "mels": mels})
    assert scores.tolist() == pytest.approx(expected["registered"]["expert_scores"], abs=1e-4)


def test_a_registered_voice_speaks_for_as_long_as_it_did(stored, registry, expected):
    result = mlflow.pyfunc.load_model("models:/voice/1").predict({"text": ["Hello."], "outfile": ["out.wav"]})
    assert result["seconds"][0] == pytest.approx(expected["registered"]["voice_seconds"], abs=0.05)
    assert Path("out.wav").is_file()

from contextlib import closing

import numpy as np
import pytest
import torch

from lipsync_models import audio, weights
from lipsync_models.crops import CropSpec
from lipsync_models.layers import to_faces
from lipsync_models.obamanet import COLUMNS_PER_STEP, MouthBasis, MouthShapeLSTM, ObamaNet, ObamaNetConfig
from lipsync_models.reader import Reader, ReaderConfig
from pipelines.api import LipsyncError, Options, Script, load_dubber
from pipelines.dubbing.obamanet import UNKNOWN_FACE_REASON, ObamaNetEngine
from pipelines.faces.alignment import crop_transforms
from pipelines.faces.keypoints import Keypoints, keypoint_opening
from pipelines.faces.stabilised_face import StabilisedFace
from pipelines.media.audio import AudioTrack
from pipelines.media.video import Video
from pipelines.model_store.references import LoadedModel
from pipelines.speech.track import SpeechTrack
from tests.support import changed, psnr, read_frames, write_media


def config(**changes):
    torch.manual_seed(0)
    return ObamaNetConfig(CropSpec(96), (8, 8), **changes)


@pytest.mark.parametrize("delay", [0, 6])
def test_a_shape_depends_on_audio_just_as_far_ahead_as_the_delay(delay):
    shaper, mel = MouthShapeLSTM(config(delay_steps=delay)).eval(), torch.zeros(200, audio.MEL_BANDS)
    louder = mel.clone()
    louder[50 * COLUMNS_PER_STEP :] = 2
    with torch.no_grad():
        differs = (shaper.predict_track(mel) - shaper.predict_track(louder)).abs().amax(dim=1) > 1e-6
    assert len(differs) == 101
    assert differs.nonzero()[0] == 50 - delay


def test_shapes_do_not_depend_on_how_frames_are_batched(speech):
    engine, times = ObamaNetEngine(LoadedModel(ObamaNet(config()), "")), np.arange(200) * 1001 / 30_000
    with closing(SpeechTrack(AudioTrack.open(speech))) as speech_track:
        batches = [engine.predict_shapes(speech_track, part) for part in np.array_split(times, 23)]
        np.testing.assert_allclose(
            np.concatenate(batches), engine.predict_shapes(speech_track, times), atol=1e-4
        )


def test_a_trained_voice_and_face_speak_text_and_only_the_mouth_changes(tracks_of, plain, tmp_path):
    model, reader = ObamaNet(config()), Reader(ReaderConfig("abcdeflnoptuw ", longest_text=30))
    model.set_basis(MouthBasis.fit(Keypoints(StabilisedFace(tracks_of(plain)[0])).points, 5))
    for name, network in (("obamanet", model), ("voice", reader)):
        (tmp_path / f"{name}.safetensors").write_bytes(weights.serialise(network))
    dubber, out = load_dubber(tmp_path), tmp_path / "out.mp4"
    with pytest.raises(LipsyncError, match="latin small letter z"):
        dubber.dub(plain, Script("Place 0", voice=tmp_path), out)
    report = dubber.dub(plain, Script("Place blue at F2, now.", voice=tmp_path), out)
    before, after = read_frames(plain)[1], read_frames(out)[1]
    assert (report.model.split()[0], report.voice.split()[0]) == ("obamanet", "char2wav")
    assert changed(before, after).all()
    assert psnr(before[:, :140], after[:, :140]) > 40


def test_in_silence_the_lips_are_shut_and_still(tracks_of, plain, tmp_path):
    model = ObamaNet(config())
    model.set_basis(MouthBasis.fit(Keypoints(StabilisedFace(tracks_of(plain)[0])).points, 5))
    silence = write_media(tmp_path / "silence.wav", sound=np.zeros((1, 48_000), np.float32))
    with closing(SpeechTrack(AudioTrack.open(silence))) as speech_track:
        shapes = ObamaNetEngine(LoadedModel(model, "")).predict_shapes(speech_track, np.arange(75) / 25)
    assert np.ptp(shapes, axis=0).max() < 1e-6
    assert keypoint_opening(model.basis().restore(shapes, np.zeros(2))).max() < 1e-4


def test_a_face_that_the_model_cannot_redraw_is_put_up_for_review(
    tracks_of, plain, talker, other_talker, speech, tmp_path, monkeypatch
):
    model, (track,) = ObamaNet(config()), tracks_of(plain)
    model.set_basis(MouthBasis.fit(Keypoints(StabilisedFace(track)).points, 5))
    (tmp_path / "obamanet.safetensors").write_bytes(weights.serialise(model))
    # In place of hours of training, the U-Net knows one crop of its speaker by heart.
    crop = next(Video.open(plain).frames()).sample(crop_transforms(track, CropSpec(96))[0], 96)
    learnt = to_faces(torch.from_numpy(crop))
    monkeypatch.setattr(type(model.painter), "forward", lambda _, sketches: learnt.expand_as(sketches))
    dubber = load_dubber(tmp_path)
    for frames, needs_review in ((talker, False), (other_talker, True)):
        report = dubber.dub(
            write_media(tmp_path / "v.mp4", frames[:8]), speech, tmp_path / "out.mp4", Options(length="cut")
        )
        assert (UNKNOWN_FACE_REASON in [review.reason for review in report.review]) == needs_review

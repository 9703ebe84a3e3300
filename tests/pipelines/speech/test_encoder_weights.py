import pytest
import torch

from pipelines.errors import LipsyncError
from pipelines.speech.encoder_weights import load_speech_encoder, save_speech_encoder


def test_a_saved_encoder_is_the_same_and_a_changed_one_is_refused(lip_predictor, tmp_path):
    save_speech_encoder(str(tmp_path))
    audio = torch.randn(1, 3200)
    assert torch.equal(load_speech_encoder(str(tmp_path))(audio), lip_predictor.encoder(audio))
    (file,) = tmp_path.iterdir()
    file.write_bytes(file.read_bytes()[:-1])
    with pytest.raises(LipsyncError, match="SHA-256"):
        load_speech_encoder(str(tmp_path))

import json

import pytest
import safetensors.torch
import torch

from lipsync_models import architectures, weights
from lipsync_models.generator import Generator
from tests.support import untrained


def test_a_weight_file_rebuilds_its_network_and_states_what_it_expects(tmp_path):
    generator = Generator(architectures.small().generator).eval()
    (tmp_path / "renamed").write_bytes(weights.serialise(generator, preset="small"))
    loaded = weights.load(tmp_path / "renamed")
    inputs = torch.rand(2, 3, 96, 96), torch.rand(2, 3, 96, 96), torch.randn(2, 80, 16)
    assert loaded.config == generator.config
    torch.testing.assert_close(loaded(*inputs), generator(*inputs))
    header = safetensors.safe_open(tmp_path / "renamed", "pt").metadata()
    config = json.loads(header["config"])
    assert (header["version"], header["kind"], header["preset"]) == ("1", "generator", "small")
    assert config["crop"] == {"size": 96, "geometry": "rigid-1"}
    assert (config["audio_features"], config["audio_offset"]) == ("wav2lip-mel", -0.08)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": "2"}, "upgrade lipsync"),
        ({"format": "pt"}, "not written by lipsync"),
        ({"config": "{}"}, "do not match"),
    ],
)
def test_a_header_that_cannot_be_honoured_is_refused(tmp_path, change, message):
    path = untrained(tmp_path / "generator.safetensors")
    header = safetensors.safe_open(path, "pt").metadata()
    path.write_bytes(safetensors.torch.save(safetensors.torch.load(path.read_bytes()), header | change))
    with pytest.raises(weights.BadWeights, match=message):
        weights.load(path)

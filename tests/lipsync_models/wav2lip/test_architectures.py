"""The sizes and basic properties of the networks in each preset."""

from dataclasses import replace

import pytest
import torch

from lipsync_models.expert import Expert
from lipsync_models.wav2lip import architectures
from lipsync_models.wav2lip.discriminator import Discriminator
from lipsync_models.wav2lip.generator import Generator


def build_networks(architecture):
    return (
        Generator(architecture.generator),
        Expert(architecture.expert),
        Discriminator(architecture.discriminator),
    )


def test_the_paper_preset_has_the_papers_parameter_counts():
    with torch.device("meta"):
        counts = [
            sum(p.numel() for p in network.parameters()) for network in build_networks(architectures.paper())
        ]
    assert counts == [36_298_035, 16_435_072, 14_113_793]


@pytest.mark.parametrize("size", [192, 256, 384, 512])
def test_hd_networks_fit_their_crops(size):
    with torch.device("meta"):
        generator, expert, discriminator = build_networks(architectures.hd(size))
        faces, mels = torch.empty(2, 3, size, size), torch.empty(2, 80, 16)
        assert generator(faces, faces, mels).shape == faces.shape
        assert [e.shape for e in expert(torch.empty(2, 5, 3, size // 2, size), mels)] == [(2, 512)] * 2
        assert discriminator(faces).shape == (2, 1)


@pytest.mark.parametrize(("window", "offset"), [(1, -0.08), (3, -0.04), (5, 0.0)])
def test_the_expert_gives_probabilities_for_any_window(window, offset):
    expert = Expert(replace(architectures.small().expert, window=window))
    probabilities = expert.probability(torch.rand(4, window, 3, 48, 96), torch.randn(4, 80, 16))
    assert ((probabilities >= 0) & (probabilities <= 1)).all()
    assert expert.config.audio_offset == pytest.approx(offset)


def test_the_generator_cannot_see_the_mouth_it_replaces():
    generator = Generator(architectures.small().generator).eval()
    faces, references, mels = torch.rand(1, 3, 96, 96), torch.rand(1, 3, 96, 96), torch.randn(1, 80, 16)
    other_mouth = torch.cat([faces[:, :, :32], torch.rand(1, 3, 64, 96)], dim=2)
    generated = generator(faces, references, mels)
    assert torch.equal(generated, generator(other_mouth, references, mels))
    assert not torch.equal(generated, generator(faces, references, -mels))

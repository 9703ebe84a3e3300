"""Our MFCCs and SyncNet, against `python_speech_features` and `syncnet-python`."""

import numpy as np
import pytest
import python_speech_features
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from lipsync_models.pretrained import syncnet
from lipsync_models.pretrained.mfcc import mfcc
from tests.support import tone
from tests.syncnet import random_syncnet, reference_module, reference_network

NOISE = np.random.default_rng(0).normal(0, 0.1, 22 * 16_000)


@pytest.mark.parametrize(
    "samples",
    [NOISE, tone(0.3)[0], np.pad(NOISE[:2000], 1500), NOISE[:4000] * 20, NOISE[:4000] / 5000, NOISE[:400]],
    ids=["several blocks", "a tone", "digital silence", "clipped", "a bit or two", "one column"],
)
def test_mfccs_are_the_packages(samples):
    as_in_a_wav = np.rint(samples * 32768).clip(-32768, 32767).astype(np.int16)
    expected, found = python_speech_features.mfcc(as_in_a_wav), mfcc(samples)
    assert len(expected) - len(found) in (0, 1)  # it pads out a last column, which no window reaches
    np.testing.assert_allclose(found, expected[: len(found)], atol=1e-5)


def test_embeddings_are_the_packages_and_depend_on_the_input(tmp_path):
    path = random_syncnet(tmp_path / "syncnet.model")
    assert b"cuda:0" in path.read_bytes()[:2000]
    rng = np.random.default_rng(0)
    faces = torch.from_numpy(rng.integers(0, 256, (2, 14, 14, 3, 5), np.uint8).repeat(16, 1).repeat(16, 2))
    cepstra = torch.from_numpy(rng.normal(0, 10, (2, 13, 20))).float()
    theirs = reference_network(path)
    with torch.inference_mode():
        found = syncnet.load(path)(faces, cepstra)
        face_embeddings = theirs.forward_lip(faces.permute(0, 3, 4, 1, 2).float().contiguous())
        audio_embeddings = theirs.forward_aud(cepstra[:, None])
    for ours, expected in zip(found, (face_embeddings, audio_embeddings), strict=True):
        torch.testing.assert_close(ours, expected, atol=1e-4, rtol=0)
        assert (expected[0] - expected[1]).abs().mean() > 0.1


def fake_network(faces, cepstra):
    """Return embeddings that tell which frames and which columns were given."""
    return faces[:, 0, 0].flatten(1)[:, :10].float(), cepstra[:, 1:3, [0, 5, 10, 15, 19]].flatten(1)


@settings(max_examples=25)
@given(st.integers(0, 70), st.integers(0, 70 * 640))
def test_distances_are_the_packages_for_any_lengths_of_video_and_audio(frames, samples):
    images = np.random.default_rng(frames).integers(0, 30, (frames, 1, 1, 3), np.uint8)
    comparison = syncnet.SyncNetComparison(fake_network, NOISE[:samples])
    for image in images:
        comparison.add_frame(image)
    windows = min(frames, samples // 640) - 5
    if windows <= 15:
        assert comparison.distances() is None
        return
    cepstra = mfcc(NOISE[:samples])
    faces = np.stack([np.moveaxis(images[i : i + 5], 0, -1) for i in range(windows)])
    audio_windows = np.stack([cepstra[4 * i : 4 * i + 20].T for i in range(windows)])
    rows = reference_module("SyncNetInstance").calc_pdist(
        *fake_network(torch.tensor(faces), torch.tensor(audio_windows)), 15
    )
    np.testing.assert_allclose(comparison.distances(), torch.stack(rows).mean(dim=0), rtol=1e-5)


def test_frames_are_embedded_as_they_come():
    batches = []

    def counting_network(faces, cepstra):
        batches.append(len(faces))
        return fake_network(faces, cepstra)

    comparison = syncnet.SyncNetComparison(counting_network, NOISE)
    for index in range(200):
        comparison.add_frame(np.zeros((1, 1, 3), np.uint8))
        assert index - sum(batches) < 25

"""The authors' checkpoints load in every form, give the original code's outputs, and run no code."""

import pickle
import zipfile
from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import torch

from lipsync_models import audio, weights
from lipsync_models.torch_files import BadWeights, read_tensors
from tests import authors


@pytest.fixture(scope="module")
def expected(wav2lip_facts):
    return np.load(wav2lip_facts / "expected.npz")


def to_rgb(stacked):
    """Convert their BGR images, stacked as channels, to (batch, images, 3, height, width) RGB."""
    return (torch.from_numpy(stacked) / 255).unflatten(1, (-1, 3)).flip(2)


def test_the_mel_is_the_originals(expected):
    assert abs(audio.mel_spectrogram(expected["samples"]).T - expected["mel"]).max() < 1e-3


@pytest.mark.parametrize("form", ["checkpoint", "script"])
@torch.inference_mode()
def test_the_generator_gives_the_originals_output(form, authors_files, expected):
    generator = weights.load(authors_files("generator", form))
    config = generator.config
    generator.config = replace(config, hidden_from=1)  # the original leaves the masking to its caller
    generated = generator(
        *to_rgb(expected["generator_faces"]).unbind(1), torch.from_numpy(expected["mel_windows"][:, 0])
    )
    assert abs(generated.flip(1).numpy() - expected["generator_out"]).max() < 1e-5
    assert (config.crop.geometry, config.chin_pixels, config.hidden_from, config.audio_offset) == (
        "box-1",
        10,
        0.5,
        0,
    )


@torch.inference_mode()
def test_the_expert_and_the_discriminator_give_the_originals_outputs(authors_files, expected):
    expert, discriminator = (weights.load(authors_files(kind)) for kind in ("expert", "discriminator"))
    mouth_embeddings, mel_embeddings = expert(
        to_rgb(expected["expert_faces"]), torch.from_numpy(expected["mel_windows"][:, 0])
    )
    probabilities = discriminator(to_rgb(expected["generator_faces"])[:, 0]).sigmoid()
    for name, ours in {
        "expert_face_out": mouth_embeddings,
        "expert_audio_out": mel_embeddings,
        "discriminator_out": probabilities,
    }.items():
        assert abs(ours.numpy() - expected[name]).max() < 1e-5


@pytest.mark.parametrize(
    "save",
    [
        authors.save_checkpoint,
        authors.save_script,
        torch.save,
        lambda state, path: torch.save({"state_dict": state, "optimizer": None}, path),
        lambda state, path: torch.save(
            {"model_state_dict": {f"_orig_mod.module.{k}": v for k, v in state.items()}}, path
        ),
        lambda state, path: safetensors.torch.save_file({k: v.contiguous() for k, v in state.items()}, path),
    ],
)
@pytest.mark.parametrize("name", ["model.pth", "model.safetensors"])
def test_every_form_is_read_by_its_content_and_refused_if_cut_short(save, name, tmp_path):
    whole = torch.arange(24.0).reshape(2, 3, 4)
    state = {"a.0.weight": whole[1].T, "a.0.running_mean": torch.ones(3).half(), "b.count": torch.tensor(7)}
    save(state, path := tmp_path / name)
    torch.testing.assert_close(read_tensors(path), state)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(BadWeights, match="cut short"):
        read_tensors(path)


@pytest.mark.parametrize("form", ["bare", "old", "zip", "script"])
def test_a_pickle_that_would_run_code_is_refused(form, tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    path = tmp_path / "wav2lip_gan.pth"
    if form == "script":
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("model/data.pkl", pickle.dumps(Trap(), 2))
            archive.writestr("model/constants.pkl", pickle.dumps((), 2))
    elif form == "bare":
        path.write_bytes(pickle.dumps(Trap()))
    else:
        torch.save({"state_dict": Trap()}, path, _use_new_zipfile_serialization=form == "zip")
    with pytest.raises(BadWeights, match="would run code"):
        weights.load(path)
    assert not (tmp_path / "sprung").exists()


class PrintsWhenLoaded(authors.EmptyModule):
    @torch.jit.export
    def __getstate__(self) -> bool:
        return self.training

    @torch.jit.export
    def __setstate__(self, state: bool) -> None:
        print("sprung")
        self.training = state


@pytest.mark.filterwarnings("ignore:.*jit")
def test_the_code_in_a_script_is_not_run(tmp_path, capfd):
    path = authors.save_script({}, tmp_path / "loud.pt", PrintsWhenLoaded())
    with pytest.raises(BadWeights, match="not Wav2Lip's"):
        weights.load(path)
    assert not capfd.readouterr().out
    torch.jit.load(path)
    assert "sprung" in capfd.readouterr().out


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"binary_pred.0.weight": torch.zeros(1, 1024, 1, 1)},
            "binary_pred.0.weight is missing or of another",
        ),
        ({"face_encoder_blocks.7.0.conv_block.0.bias": torch.zeros(1)}, "also has face_encoder_blocks.7"),
    ],
)
def test_a_forks_larger_network_is_refused(change, message, wav2lip_facts, tmp_path):
    torch.save(authors.seeded_state(wav2lip_facts, "discriminator") | change, tmp_path / "fork.pth")
    with pytest.raises(BadWeights, match=f"variant of Wav2Lip.*{message}"):
        weights.load(tmp_path / "fork.pth")

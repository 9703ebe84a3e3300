from contextlib import closing

import cv2
import numpy as np
import pytest
import torch

from lipsync_models import architectures, audio
from lipsync_models.generator import Generator
from lipsync_models.inference import FastGenerator, decibels
from pipelines.api import Dubber, Options, load_dubber
from pipelines.dubbing import wav2lip
from pipelines.dubbing.wav2lip import mel_windows, reference_position
from pipelines.media.sound import Sound
from pipelines.references import Model
from pipelines.speech.spoken import Speech
from tests import authors
from tests.support import head, psnr, read_frames, tone, write_media


def test_the_reference_is_a_shut_mouth_in_the_usual_pose():
    turned = head(0)[:, [2, 1, 0]] * (1, 1, -1)
    assert reference_position(np.stack([head(9), turned, head(5), head(0.5), head(7)])) == 3


def test_windows_made_in_batches_are_those_of_the_whole_track(speech):
    starts = 0.1 + np.arange(75) * 1001 / 30_000
    with closing(Speech(Sound.open(speech))) as spoken:
        whole = audio.mel_windows(audio.mel_spectrogram(spoken[0 : len(spoken)]), starts)
        batches = [mel_windows(spoken, part) for part in np.array_split(starts, 7)]
    assert np.abs(np.concatenate(batches) - whole).max() < 1e-3


def trained_like(config):
    """With norms that do something, as a fresh network's do not."""
    torch.manual_seed(0)
    generator = Generator(config).eval()
    for name, values in generator.state_dict().items():
        if ".norm." in name and values.ndim:
            values += torch.rand_like(values) * 0.4 - 0.2
    return generator


@pytest.mark.parametrize(
    ("dtype", "least"), [(torch.float32, 120), (torch.bfloat16, 45), (torch.float16, 60)]
)
def test_a_folded_generator_draws_the_same_and_leaves_its_source_alone(dtype, least):
    generator = trained_like(architectures.small().generator)
    inputs = torch.rand(2, 3, 96, 96), torch.rand(2, 3, 96, 96), torch.randn(2, 80, 16)
    drawn = FastGenerator(generator, torch.device("cpu"), dtype)(*inputs)
    with torch.inference_mode():
        assert decibels(drawn, generator(*inputs)) > least


def test_weights_that_overflow_in_16_bits_are_run_in_32_and_threads_keep_the_order(
    talker, face_models, tmp_path, monkeypatch
):
    generator = trained_like(architectures.small().generator)
    with torch.no_grad():  # these cancel
        generator.head[0].norm.weight *= 2**24
        generator.head[0].norm.bias *= 2**24
        generator.to_colour.weight /= 2**24
    source, dubs = write_media(tmp_path / "in.mp4", talker[20:29], tone(0.36)), []
    for dtype, threads in ((torch.float32, 1), (torch.float16, 2)):
        monkeypatch.setattr(wav2lip, "fastest_type", lambda _, dtype=dtype: dtype)
        engine = wav2lip.Wav2LipEngine(Model(generator, "sha256:0"))
        engine.batch_size, engine.batches_at_once = 2, threads
        Dubber(lambda engine=engine: engine, face_models).dub(source, source, tmp_path / "out.mp4")
        dubs.append(read_frames(tmp_path / "out.mp4")[1])
    assert np.array_equal(*dubs)


def test_the_authors_generator_sees_their_crop_in_their_colours_and_hears_from_the_frame_on(
    wav2lip_facts, talker, tracks_of, speech, tmp_path, monkeypatch
):
    model = authors.save_checkpoint(
        authors.copier(authors.tensors(wav2lip_facts, "generator")), tmp_path / "m"
    )
    source, calls = write_media(tmp_path / "in.mp4", [talker[20]] * 4, fps=2), []
    draw = FastGenerator.__call__
    monkeypatch.setattr(
        FastGenerator, "__call__", lambda *given: calls.append((*given[1:], draw(*given))) or calls[-1][-1]
    )
    load_dubber(model).dub(source, speech, tmp_path / "out.mp4", Options(length="cut"))
    faces, references, mels, drawn = calls[-1]

    (left, top), (right, bottom) = (
        ends(tracks_of(source)[0].landmarks[0, :, :2], 0) + 0.5 for ends in (np.min, np.max)
    )
    box = np.rint([top - 0.15 * (bottom - top), bottom + 10, left, right]).astype(int)
    crop = cv2.resize(talker[20, box[0] : box[1], box[2] : box[3]], (96, 96))
    assert psnr(faces[0].permute(1, 2, 0).numpy() * 255, crop) > 33
    assert decibels(drawn[:, 2], references[:, 2]) > 28 and drawn[:, :2].max() < 0.01
    with closing(Speech(Sound.open(speech))) as spoken:
        mel = audio.mel_spectrogram(spoken[0 : len(spoken)])
    for frame in (1, 2, 3):
        assert abs(mels[frame].numpy() - mel[40 * frame :][:16].T).max() < 1e-3

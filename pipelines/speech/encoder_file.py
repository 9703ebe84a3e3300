"""The part of Whisper tiny (MIT) that the lips model listens through: fetched once, checked, and cached."""

import hashlib

import safetensors.torch
from safetensors import safe_open

from lipsync_models.speech_encoder import FEATURES, SpeechEncoder
from pipelines import storage
from pipelines.errors import UnusableFile
from pipelines.faces.model_files import OFFLINE_ADVICE, from_folder_or_cache
from pipelines.speech import hub

WHISPER = "openai/whisper-tiny"

_NAME = f"{FEATURES}.safetensors"
_SHA256 = "531852693261d3f8e8f8da69b96b2e87ab164e49cf648efa5d528f18cbcd0f79"


def load_speech_encoder(folder: str | None = None) -> SpeechEncoder:
    return from_folder_or_cache(folder, _read, lambda cache: save_speech_encoder(_fetch(), cache))


def save_speech_encoder(encoder: SpeechEncoder, folder: str) -> None:
    # Whisper was trained in half precision, so this loses nothing.
    halves = {name: tensor.half() for name, tensor in encoder.state_dict().items()}
    storage.write_bytes(storage.join(folder, _NAME), safetensors.torch.save(halves))


def _read(folder: str) -> SpeechEncoder:
    location = storage.join(folder, _NAME)
    if not storage.exists(location):
        raise UnusableFile(location, "not found", "`lipsync face-models FOLDER` saves it")
    tensors = safetensors.torch.load(storage.read_bytes(location))
    digest = hashlib.sha256(b"".join(tensors[name].numpy().tobytes() for name in sorted(tensors)))
    if digest.hexdigest() != _SHA256:
        raise UnusableFile(location, "not the expected speech encoder", "its SHA-256 differs")
    return SpeechEncoder.from_tensors(tensors)


def _fetch() -> SpeechEncoder:
    with safe_open(hub.fetch(WHISPER, "model.safetensors", f"; {OFFLINE_ADVICE}"), "pt") as file:
        names = SpeechEncoder().state_dict()
        return SpeechEncoder.from_tensors({name: file.get_tensor(f"model.encoder.{name}") for name in names})

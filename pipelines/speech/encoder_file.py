"""The encoder of Whisper tiny (MIT), which the lips model listens through: fetched once and checked."""

import hashlib

import safetensors.torch
from safetensors import safe_open

from lipsync_models.speech_encoder import FEATURES, SpeechEncoder
from pipelines import storage
from pipelines.errors import UnusableFile
from pipelines.faces.model_files import OFFLINE_ADVICE, from_folder_or_cache, saved_file
from pipelines.speech import hub

WHISPER = "openai/whisper-tiny"

_NAME = f"{FEATURES}.safetensors"
_SHA256 = "4c941d66aa10f6ba7fa99e0e3b3d6a42fe0ab9c6d49c6fd70e16c412bab733bf"


def load_speech_encoder(folder: str | None = None) -> SpeechEncoder:
    return from_folder_or_cache(folder, _read, lambda cache: save_speech_encoder(_fetch(), cache))


def save_speech_encoder(encoder: SpeechEncoder, folder: str) -> None:
    # Whisper was trained in half precision, so this loses nothing.
    halves = {name: tensor.half() for name, tensor in encoder.state_dict().items()}
    storage.write_bytes(storage.join(folder, _NAME), safetensors.torch.save(halves))


def _read(folder: str) -> SpeechEncoder:
    location, content = storage.join(folder, _NAME), saved_file(_NAME, folder)
    # Past the header, whose spelling is the library's affair.
    if hashlib.sha256(content[8 + int.from_bytes(content[:8], "little") :]).hexdigest() != _SHA256:
        raise UnusableFile(location, "not the expected speech encoder", "its SHA-256 differs")
    return SpeechEncoder.from_tensors(safetensors.torch.load(content))


def _fetch() -> SpeechEncoder:
    with safe_open(hub.fetch(WHISPER, "model.safetensors", f"; {OFFLINE_ADVICE}"), "pt") as file:
        names = SpeechEncoder().state_dict()
        return SpeechEncoder.from_tensors({name: file.get_tensor(f"model.encoder.{name}") for name in names})

"""The Whisper encoders (MIT) that lips models listen through: fetched once and checked."""

import hashlib
from functools import partial

import safetensors.torch
from safetensors import safe_open

from lipsync_models.speech_encoder import FEATURES, KNOWN_FEATURES, SMALL, TINY, SpeechEncoder
from pipelines import storage
from pipelines.errors import UnusableFile
from pipelines.faces.model_files import OFFLINE_ADVICE, from_cache, from_folder_or_cache, saved_file
from pipelines.model_store import downloads

# The name under which each encoder is saved, and the SHA-256 of its tensors.
_FILES = {
    TINY: (
        "whisper-tiny-2-4.safetensors",
        "4c941d66aa10f6ba7fa99e0e3b3d6a42fe0ab9c6d49c6fd70e16c412bab733bf",
    ),
    SMALL: (
        "whisper-small-4-6.safetensors",
        "ff634740c89065096cef1b4d1b67528b7452fdff0e057babfccf0052342dab88",
    ),
}


def load_speech_encoder(folder: str | None = None, features: str = FEATURES) -> SpeechEncoder:
    """Load the encoder that gives these features, from a saved folder or from the cache."""
    read, fetch = partial(_read, features), partial(_fetch, features)
    if KNOWN_FEATURES[features].whisper == SMALL:  # saved folders hold only what the shipped model needs
        return from_cache(read, fetch)
    return from_folder_or_cache(folder, read, fetch)


def save_speech_encoder(encoder: SpeechEncoder, folder: str) -> None:
    # Whisper was trained in half precision, so this loses nothing.
    halves = {name: tensor.half() for name, tensor in encoder.state_dict().items()}
    name, _ = _FILES[encoder.features.whisper]
    storage.write_bytes(storage.join(folder, name), safetensors.torch.save(halves))


def _read(features: str, folder: str) -> SpeechEncoder:
    name, sha256 = _FILES[KNOWN_FEATURES[features].whisper]
    content = saved_file(name, folder)
    # Past the header, whose spelling is the library's affair.
    if hashlib.sha256(content[8 + int.from_bytes(content[:8], "little") :]).hexdigest() != sha256:
        location = storage.join(folder, name)
        raise UnusableFile(location, "not the expected speech encoder", "its SHA-256 differs")
    return SpeechEncoder.from_tensors(safetensors.torch.load(content), features)


def _fetch(features: str, folder: str) -> None:
    whisper = KNOWN_FEATURES[features].whisper
    advice = f"; {OFFLINE_ADVICE}" if whisper == TINY else ""
    with safe_open(downloads.fetch(whisper.repository, "model.safetensors", advice), "pt") as file:
        names = SpeechEncoder(features).state_dict()
        tensors = {name: file.get_tensor(f"model.encoder.{name}") for name in names}
    save_speech_encoder(SpeechEncoder.from_tensors(tensors, features), folder)

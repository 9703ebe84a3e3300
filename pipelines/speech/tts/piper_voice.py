"""Piper's voices, for speaking text. They need the `speech` extra."""

import hashlib
import json
import os
from functools import cached_property
from types import ModuleType
from typing import Any

import numpy as np

from pipelines import storage
from pipelines.errors import LipsyncError, UnusableFile, one_line
from pipelines.model_store import downloads
from pipelines.model_store.identity import ModelIdentity
from pipelines.speech.tts import espeak

EXTRA = "the speech extra: run `pip install '.[speech]'` in a clone"

_REPOSITORY = "rhasspy/piper-voices"
_PEAK = 0.8
_MOST_PHONEMES = 300


def import_piper() -> ModuleType:
    try:
        import piper
    except ImportError as error:
        raise LipsyncError(f"Piper's voices, of which the default voice is one, need {EXTRA}") from error
    return piper


def fetch_files(name: str, advice: str = "") -> str:
    """`name` is a path in Piper's repository. Gives the model's file, which has its settings beside it."""
    import_piper()  # before 60 MB are fetched for nothing
    downloads.hub_file(_REPOSITORY, f"{name}.onnx.json", advice)
    return str(downloads.hub_file(_REPOSITORY, f"{name}.onnx", advice))


def fetch_voice(name: str) -> "PiperVoice":
    return read_voice(fetch_files(name, "; check the name, or give a local .onnx file as the voice"))


def read_voice(location: str) -> "PiperVoice":
    piper, model = import_piper(), storage.read_bytes(location)
    try:
        settings = json.loads(storage.read_text(f"{location}.json"))
        config = piper.PiperConfig.from_dict(settings)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UnusableFile(f"{location}.json", "not a Piper voice's settings", one_line(error)) from error
    if config.phoneme_type != "espeak":
        raise UnusableFile(location, "is a Piper voice that does not use eSpeak", "those cannot be checked")
    digest = hashlib.sha256(model + json.dumps(settings, sort_keys=True).encode()).hexdigest()
    identity = ModelIdentity(f"sha256:{digest[:12]}", f"piper {settings.get('dataset') or 'voice'}")
    return PiperVoice(identity.to_stored(), model, settings)


class PiperVoice:
    def __init__(self, name: str, model: bytes, settings: dict[str, Any]) -> None:
        self.name, self.sample_rate = name, int(settings["audio"]["sample_rate"])
        self._model, self._settings = model, settings

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return PiperVoice, (self.name, self._model, self._settings)  # a session cannot be pickled

    @property
    def language(self) -> str:
        code = self._config.espeak_voice.partition("-")[0]
        return {"cmn": "zh", "nb": "no"}.get(code, code)

    def check(self, text: str) -> None:
        espeak.refuse_unspoken(text, self._config.espeak_voice, self._phonemes)

    def say(self, sentence: str, pace: float = 1.0) -> np.ndarray:
        pieces = self._pieces(espeak.prepared(sentence, self._config.espeak_voice))
        shortening = pace**1.5  # lengths are rounded up, which takes some of it back
        # The model's noise cannot be seeded for each sentence, so it gets none.
        settings = import_piper().SynthesisConfig(
            length_scale=self._config.length_scale / shortening, noise_scale=0.0, noise_w_scale=0.0
        )
        ids = map(self._piper.phonemes_to_ids, pieces)
        samples = np.concatenate([self._piper.phoneme_ids_to_audio(each, settings) for each in ids])
        return (samples * (_PEAK / max(np.abs(samples).max(), 0.01))).astype(np.float32)

    def _pieces(self, text: str) -> list[list[str]]:
        """Numbers make few characters long, and eSpeak drops the end of a long clause."""
        if len(phonemes := self._phonemes(text)) <= _MOST_PHONEMES:
            return [phonemes]
        middle = text.rfind(" ", 0, len(text) // 2) + 1 or text.find(" ") + 1 or len(text) // 2
        return self._pieces(text[:middle].strip()) + self._pieces(text[middle:])

    def _phonemes(self, sentence: str) -> list[str]:
        """As one sentence, although eSpeak ends one after the "Dr." of "Dr. Smith"."""
        *parts, last = import_piper().PiperVoice(None, self._config).phonemize(sentence) or [[]]
        joined = (phoneme for part in parts for phoneme in (*part, " ") if phoneme != ".")
        return [*joined, *last]

    @cached_property
    def _config(self) -> Any:
        return import_piper().PiperConfig.from_dict(self._settings)

    @cached_property
    def _piper(self) -> Any:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = int(os.environ.get("OMP_NUM_THREADS") or 0)  # a worker's share
        try:
            session = onnxruntime.InferenceSession(self._model, options, ["CPUExecutionProvider"])
        except Exception as error:  # its errors have no common class
            raise LipsyncError(f"the voice {self.name} is damaged ({one_line(error)})") from error
        return import_piper().PiperVoice(session, self._config)

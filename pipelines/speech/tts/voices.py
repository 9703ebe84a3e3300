"""A voice that speaks text, and which kind of voice a name means."""

import os
import re
import unicodedata
from collections.abc import Iterable
from typing import TYPE_CHECKING, Protocol

from pipelines.errors import LipsyncError

if TYPE_CHECKING:
    import numpy as np

DEFAULT_VOICE = "en_US-ljspeech-medium"
PIPER_NAME = re.compile(
    r"(?P<locale>(?P<language>[a-z]{2,3})_[A-Z]{2})-(?P<speaker>\w+)-(?P<quality>x_low|low|medium|high)"
)


class Voice(Protocol):
    """It holds its weights and can be pickled, so a driver can hand it to its workers."""

    @property
    def name(self) -> str:
        """Its last word is a digest of the weights. Never a path: outputs carry this name."""

    @property
    def sample_rate(self) -> int: ...

    @property
    def language(self) -> str:
        """A code such as `de`."""

    def check(self, text: str) -> None:
        """Raises a `LipsyncError` that names each character that it cannot speak."""

    def say(self, sentence: str, pace: float = 1.0) -> "np.ndarray":
        """Mono floats from -1 to 1, the same each time. A pace above 1 is faster."""


def refuse_characters(characters: Iterable[str], why: str = "") -> None:
    names = {each: unicodedata.name(each, f"U+{ord(each):04X}").lower() for each in characters}
    if listed := ", ".join(f"{each!r} ({name})" for each, name in names.items()):
        raise LipsyncError(f"the voice cannot speak {listed}{why}")


def is_path(reference: str) -> bool:
    """Whether the voice is named by where it lies."""
    return not (PIPER_NAME.fullmatch(reference) or reference.startswith("models:/"))


def load_voice(voice: str | os.PathLike[str] | None = None) -> Voice:
    """A Piper voice by its name or its `.onnx` file, or else a trained voice by its REF."""
    from pipelines.speech.tts import piper_voice

    reference = os.fspath(voice or DEFAULT_VOICE)
    if name := PIPER_NAME.fullmatch(reference):
        return piper_voice.fetch_voice(
            "{language}/{locale}/{speaker}/{quality}/".format_map(name) + reference
        )
    if reference.lower().endswith(".onnx"):
        return piper_voice.read_voice(reference)
    if re.fullmatch(r"[a-z]{2,3}_[A-Z]{2}[\w-]*", reference) and not os.path.exists(reference):
        raise LipsyncError(f"there is no voice {reference}; a Piper voice is named like {DEFAULT_VOICE}")
    from pipelines.speech.tts.trained_voice import load_trained_voice  # imports torch

    return load_trained_voice(reference)

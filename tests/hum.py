"""A fake text-to-speech voice whose timing is known."""

from dataclasses import dataclass

import numpy as np

from pipelines.errors import LipsyncError

SECONDS_PER_CHARACTER = 0.05


@dataclass(frozen=True)
class Hum:
    """A `Voice` that hums for a fixed time per character, and cannot speak "#"."""

    name: str = "hum sha256:0"
    sample_rate: int = 8000
    language: str = "en"

    def check(self, text):
        if "#" in text:
            raise LipsyncError("the voice cannot speak '#'")

    def say(self, sentence, pace=1.0):
        """Return a square wave between two silences."""
        length = round(len(sentence) * SECONDS_PER_CHARACTER * self.sample_rate / pace)
        return np.pad(np.arange(length) // 20 % 2 - 0.5, self.sample_rate // 2).astype(np.float32)

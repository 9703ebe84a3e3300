"""Minutes of random English words in synthetic voices: far more words than any small dataset has."""

import io
import json
import re
from collections.abc import Iterator
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from platformdirs import user_cache_path

from lipsync_models.audio import SAMPLE_RATE
from lipsync_models.speech_encoder import TINY
from pipelines import storage
from pipelines.model_store import downloads
from pipelines.speech.tts import visemes
from pipelines.speech.tts.visemes import Utterance, VisemeVoice
from pipelines.utils.progress import progress_bar


def babble(minutes: int) -> list[Utterance]:
    """Each minute is made once, and cached."""
    utterances, voice_named = [], cache(VisemeVoice)
    with progress_bar("Synthesising speech", minutes, "minutes") as bar:
        for minute in range(minutes):
            path = user_cache_path("lipsync") / "babble-1" / f"{minute}.parquet"
            if not path.exists():
                voice = voice_named((visemes.WOMAN, visemes.MAN)[minute % 2])
                rows = [vars(utterance) for utterance in _minute(voice, np.random.default_rng(minute))]
                pq.write_table(pa.Table.from_pylist(rows), content := io.BytesIO())
                storage.write_bytes(str(path), content.getvalue())
            utterances += [Utterance(*row) for row in pq.read_table(path).to_pandas().itertuples(index=False)]
            bar.update()
    return utterances


def _minute(voice: VisemeVoice, rng: np.random.Generator) -> Iterator[Utterance]:
    samples = 0
    while samples < 60 * SAMPLE_RATE:
        for utterance in voice.say(random_sentence(rng), slowness=rng.uniform(0.8, 1.2)):
            samples += len(utterance.pcm)
            yield utterance


def random_sentence(rng: np.random.Generator) -> str:
    zipf = 1 / (np.arange(len(_words())) + 20)
    chosen = rng.choice(_words(), rng.integers(5, 16), p=zipf / zipf.sum())
    sentence = " ".join(word + "," * (rng.random() < 0.06) for word in chosen).rstrip(",")
    return sentence + str(rng.choice(list("..?!")))


@cache
def _words() -> np.ndarray:
    """The tokens of Whisper's vocabulary that start a word, which it lists commonest first."""
    ranks = json.loads(downloads.hub_file(TINY.repository, "vocab.json").read_bytes())
    word = re.compile("\N{LATIN CAPITAL LETTER G WITH DOT ABOVE}(a|(?=.*[aeiouy])[a-z]{2,})")
    return np.array([token[1:] for token in sorted(ranks, key=ranks.get) if word.fullmatch(token)])

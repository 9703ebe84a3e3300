"""Whisper's word error rate on held-out lines: as recorded, through WORLD, and in a trained voice.

pip install transformers jiwer
python benchmarks/voice.py DATASET VOICE [--speaker NAME] [--split val] [--whisper openai/whisper-small]
"""

import argparse
import re
from functools import partial

import jiwer
import numpy as np
import pyworld
from transformers import WhisperForConditionalGeneration, WhisperProcessor

from lipsync_models.audio import SAMPLE_RATE
from pipelines.api import load_voice
from pipelines.dataset.clips import held_out_clips
from pipelines.dataset.lines import select_lines
from pipelines.dataset.store import Dataset
from pipelines.speech.text.spelling import spell_out

MAX_LINES = 100


def normalise_words(text):
    """Return text as plain lower-case words, so that Whisper's "F2" equals a transcript's "f two"."""
    return " ".join(re.findall(r"[a-z']+", spell_out(re.sub(r"[^\w']", " ", text), "en")))


def resynthesise(samples):
    """Analyse and synthesise speech at WORLD's full resolution, which the voice's frames lack."""
    return pyworld.synthesize(*pyworld.wav2world(samples, SAMPLE_RATE), SAMPLE_RATE)


def main():
    """Print the word error rate of each of the three sources of audio."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("voice")
    parser.add_argument("--speaker")
    parser.add_argument("--split", default="test")
    parser.add_argument("--whisper", default="openai/whisper-base")
    args = parser.parse_args()
    lines = select_lines(Dataset.open(args.dataset), args.speaker, partial(spell_out, language="en"))
    clips = held_out_clips(lines, args.split, MAX_LINES, 1)
    voice = load_voice(args.voice)
    # By default it may fetch compiled code from the Hub.
    whisper = WhisperForConditionalGeneration.from_pretrained(args.whisper, use_kernels=False)
    processor = WhisperProcessor.from_pretrained(args.whisper)

    def transcribe(samples):
        features = processor(
            np.pad(samples, SAMPLE_RATE // 4), sampling_rate=SAMPLE_RATE, return_tensors="pt"
        )
        tokens = whisper.generate(features.input_features, language="en", max_length=64)
        return normalise_words(processor.decode(tokens[0], skip_special_tokens=True))

    references = [normalise_words(clip.transcript) for clip in clips]
    print(f"{len(clips)} lines, {len(' '.join(references).split())} words, heard by {args.whisper}")
    sources = {
        "recorded": lambda clip: clip.pcm / 32768,
        "through WORLD": lambda clip: resynthesise(clip.pcm / 32768),
        "the voice": lambda clip: voice.say(clip.transcript),
    }
    for name, audio_of in sources.items():
        hypotheses = [transcribe(audio_of(clip)) for clip in clips]
        print(f"{name}: {jiwer.wer(references, hypotheses):.1%}", flush=True)


if __name__ == "__main__":
    main()

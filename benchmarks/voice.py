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
from pipelines.dataset.lines import as_lines
from pipelines.dataset.store import Dataset
from pipelines.speech.text.spelling import spell_out

MOST_LINES = 100


def words(text):
    """Whisper writes "F2" for "f two"."""
    return " ".join(re.findall(r"[a-z']+", spell_out(re.sub(r"[^\w']", " ", text), "en")))


def through_world(samples):
    """At WORLD's full resolution, which the voice's frames lack."""
    return pyworld.synthesize(*pyworld.wav2world(samples, SAMPLE_RATE), SAMPLE_RATE)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("voice")
    parser.add_argument("--speaker")
    parser.add_argument("--split", default="test")
    parser.add_argument("--whisper", default="openai/whisper-base")
    args = parser.parse_args()
    lines = as_lines(Dataset.open(args.dataset), args.speaker, partial(spell_out, language="en"))
    clips, voice = held_out_clips(lines, args.split, MOST_LINES, 1), load_voice(args.voice)
    # By default it may fetch compiled code from the Hub.
    whisper = WhisperForConditionalGeneration.from_pretrained(args.whisper, use_kernels=False)
    processor = WhisperProcessor.from_pretrained(args.whisper)

    def heard(samples):
        features = processor(
            np.pad(samples, SAMPLE_RATE // 4), sampling_rate=SAMPLE_RATE, return_tensors="pt"
        )
        tokens = whisper.generate(features.input_features, language="en", max_length=64)
        return words(processor.decode(tokens[0], skip_special_tokens=True))

    said = [words(clip.transcript) for clip in clips]
    print(f"{len(clips)} lines, {len(' '.join(said).split())} words, heard by {args.whisper}")
    for name, sound_of in {
        "recorded": lambda clip: clip.pcm / 32768,
        "through WORLD": lambda clip: through_world(clip.pcm / 32768),
        "the voice": lambda clip: voice.say(clip.transcript),
    }.items():
        print(f"{name}: {jiwer.wer(said, [heard(sound_of(clip)) for clip in clips]):.1%}", flush=True)


if __name__ == "__main__":
    main()

"""The part of a dataset that a request trains on."""

from functools import partial

from lipsync_models import audio
from lipsync_models.timing import FPS
from pipelines.dataset.lines import SpokenLines, as_lines
from pipelines.dataset.passages import UNSPELLABLE
from pipelines.dataset.selection import of_speaker
from pipelines.dataset.store import Dataset, UnknownVersion
from pipelines.dataset.subsets import Subset
from pipelines.errors import LipsyncError
from pipelines.speech.text.spelling import PAUSES, spell_out
from pipelines.training.request import TrainingConfig, refuse_foreign_options

_MUCH_HELD_OUT = 0.25
_FEW_WORDS = 1000


def open_dataset(request: TrainingConfig, version: str | None = None) -> Dataset:
    refuse_foreign_options(request)
    try:
        dataset = Dataset.open(request.data, version)
    except UnknownVersion as error:
        raise LipsyncError(
            f"the data has changed: this run started on version {version}, and {error.path} {error.reason}; "
            "name the dataset that it started on, or choose another --out (and --init to build on it)"
        ) from error
    if dataset.audio_features != audio.FEATURES:
        raise LipsyncError(
            f"{request.data} holds the audio features {dataset.audio_features!r}; upgrade lipsync"
        )
    if request.model == "obamanet" or (request.model == "lips" and request.speaker is not None):
        return of_speaker(dataset, request.speaker)
    if request.model == "voice":
        return as_lines(dataset, request.speaker, partial(_as_heard, request.spoken_language()))
    for split in ("train", "val"):
        if not dataset.split(split):
            raise LipsyncError(
                f"{request.data} has no clips in its {split} split; "
                f"add videos, or shard with --splits and a {split}.txt"
            )
    return dataset


def remarks_on(dataset: Dataset) -> list[str]:
    """What a user should know of one speaker's material, before hours are spent on it."""
    if not isinstance(dataset, Subset):
        return []
    train, own, whole = (
        sum(shard.frames for shard in shards) / FPS / 60
        for shards in (dataset.split("train"), dataset.shards, dataset.whole.shards)
    )
    remarks = [f"Learning from {train:.1f} minutes of {dataset.speaker}; the dataset has {whole:.1f} in all"]
    if (held_out := 1 - train / own) > _MUCH_HELD_OUT:
        remarks.append(
            f"{held_out:.0%} of the footage is held out; "
            "to learn from more, name the videos in a train.txt, and shard with --splits"
        )
    return remarks + (_remarks_on_lines(dataset) if isinstance(dataset, SpokenLines) else [])


def _remarks_on_lines(lines: SpokenLines) -> list[str]:
    examples = {UNSPELLABLE: f"; for one, {lines.first_complaint}"} if lines.first_complaint else {}
    remarks = [
        f"Left out: {why} ({count}){examples.get(why, '')}" for why, count in lines.left_out.most_common()
    ]
    words = {word.strip(PAUSES) for text in lines.texts("train") for word in text.split()}
    if len(words) < _FEW_WORDS:
        remarks.append(f"The lines hold only {len(words)} different words; the voice will garble others")
    return remarks


def _as_heard(language: str, text: str) -> str:
    if set(text) & set("[("):
        raise LipsyncError("words in brackets may not have been spoken")
    return spell_out(text, language)

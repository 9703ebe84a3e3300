"""One speaker's transcribed lines, each with its sound."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from lipsync_models.audio import SAMPLES_PER_FRAME
from pipelines.dataset import passages, schema
from pipelines.dataset.passages import Passage, PassageFinder
from pipelines.dataset.selection import videos_of
from pipelines.dataset.store import Dataset
from pipelines.dataset.subsets import StoredClip, Subset, clips_of, gathered, with_val
from pipelines.errors import LipsyncError

_COLUMNS = pa.schema([schema.CLIPS.field(name) for name in ("frames", "audio", "transcript")])
_REACH = 8  # frames by which a cut may move
_DB_PER_FRAME = 1.5  # how much quieter it must be there, or a cut would jump a word for a deeper silence
_FLOOR = 0.02  # of a line's amplitude: all below is equally quiet
_SUBTITLE = "put NAME.srt or NAME.vtt beside each video, and run `lipsync shard` again"
_REMEDIES = {
    passages.NO_TRANSCRIPT: f"{_SUBTITLE} (NAME.txt will do for a video of one sentence)",
    passages.UNTIMED: f"long videos need timed words: {_SUBTITLE}",
    passages.UNREAD_TRANSCRIPT: "mend the files that `lipsync shard` names, and run it again",
    passages.INCOMPLETE: "`lipsync inspect` shows what curation cut out; check the subtitles' times too",
}


class _Line(NamedTuple):
    text: str
    cuts: tuple[range, range]
    """The frames at which it may start, and stop."""
    start: int
    frames: int
    """As its cues have it."""
    clips: list[StoredClip]


@dataclass(frozen=True, kw_only=True)
class SpokenLines(Subset):
    """The frames of its shards are those of the cues. A row's own may differ a little."""

    rows: Mapping[str, Sequence[_Line]] = field(repr=False)
    left_out: Counter[str]
    """Cues, and videos without any, by reason."""
    first_complaint: str
    """Of `spell`, with the text."""

    def texts(self, split: str) -> list[str]:
        return [line.text for line in self.rows[split]]

    def read(self, name: str, rows: range, columns: Sequence[str] | None = None) -> pa.Table:
        lines = self.rows[name][rows.start : rows.stop]
        clips = sorted({clip for line in lines for clip in line.clips})
        stored = gathered(self.whole, [(clip.file, clip.row) for clip in clips], ["audio"])["audio"]
        sounds = {clip: pcm.values.to_numpy() for clip, pcm in zip(clips, stored, strict=True)}
        spoken = [_sound_of(line, sounds) for line in lines]
        values = [list(map(len, spoken)), [pcm.ravel() for pcm in spoken], [line.text for line in lines]]
        return pa.table(values, _COLUMNS).select(list(dict.fromkeys(columns or _COLUMNS.names)))


def as_lines(dataset: Dataset, speaker: str | None, spell: Callable[[str], str]) -> SpokenLines:
    """A line is left out if `spell` raises a `LipsyncError` for its text."""
    speaker, videos = videos_of(dataset, speaker)
    find, rows = PassageFinder(spell), {split: list[_Line]() for split in schema.SPLITS}
    for video, clips in zip(videos, clips_of(dataset, videos), strict=True):
        reach = _REACH if video.lines else 0
        rows[video.labels.split] += [_line(passage, clips, reach) for passage in find(video, clips)]
    if not rows["train"]:
        raise LipsyncError(f"{speaker} has no line to train on: {_why_none(find, any(rows.values()))}")
    return SpokenLines.of(
        dataset,
        speaker,
        with_val(rows, f"usable line of {speaker}"),
        left_out=find.left_out,
        first_complaint=find.first_complaint,
    )


def _line(passage: Passage, clips: Sequence[StoredClip], reach: int) -> _Line:
    start, stop, text, heard = passage
    inward = min(reach, (stop - start) // 3)
    first, last = max(start - reach, heard.start), min(stop + reach, heard.stop)
    own = [clip for clip in clips if first - clip.frames < clip.first_frame < last]
    return _Line(
        text, (range(first, start + inward + 1), range(stop - inward, last + 1)), start, stop - start, own
    )


def _sound_of(line: _Line, sounds: Mapping[StoredClip, np.ndarray]) -> np.ndarray:
    """(frames, 640), with each end moved to a quiet moment nearby."""
    first, last = line.cuts[0][0], line.cuts[1][-1]
    sound = np.zeros((last - first, SAMPLES_PER_FRAME), np.int16)
    for clip in line.clips:
        start, stop = max(clip.first_frame, first), min(clip.first_frame + clip.frames, last)
        frames = sounds[clip].reshape(-1, SAMPLES_PER_FRAME)
        sound[start - first : stop - first] = frames[start - clip.first_frame : stop - clip.first_frame]
    power = np.square(sound, dtype=float).mean(axis=1)
    # Two frames to each side of a cut: the hush before a "p" or a "t" is shorter.
    round_cuts = np.convolve(np.pad(power, 2, "edge"), np.ones(4) / 4, "valid")
    levels = 10 * np.log10(round_cuts + _FLOOR**2 * power.mean() + 1)

    def quietest(cuts: range, timed: int) -> int:
        return min(cuts, key=lambda cut: levels[cut - first] + _DB_PER_FRAME * abs(cut - timed)) - first

    return sound[quietest(line.cuts[0], line.start) : quietest(line.cuts[1], line.start + line.frames)]


def _why_none(find: PassageFinder, some_are_held_out: bool) -> str:
    reasons = find.left_out.most_common()
    remedies = _REMEDIES | {passages.UNSPELLABLE: find.first_complaint or "no cue has words"}
    why = ", ".join(f"{reason} ({count})" for reason, count in reasons)
    why += "; " + remedies.get(reasons[0][0], "give each sentence a cue of its own, one at a time")
    return (
        why + ". The videos that have lines are held out; --splits can move them to train" * some_are_held_out
    )

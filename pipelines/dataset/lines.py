"""A view of one speaker in which each row is a line of text with its audio, to train a voice on.

A line may span several clips. Subtitle times are rough, so each end of a line moves to a quiet moment nearby
when its audio is read.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from lipsync_models.audio import SAMPLES_PER_FRAME
from pipelines.dataset import line_finder, schema
from pipelines.dataset.line_finder import LineFinder, TimedText
from pipelines.dataset.store import Dataset
from pipelines.dataset.subsets import (
    StoredClip,
    Subset,
    ensure_val_split,
    find_speaker_videos,
    gather_rows,
    read_stored_clips,
)
from pipelines.errors import LipsyncError

_COLUMNS = pa.schema([schema.CLIP_SCHEMA.field(name) for name in ("frames", "audio", "transcript")])
_MAX_CUT_SHIFT_FRAMES = 8
_SHIFT_COST_DB_PER_FRAME = 1.5  # without it, a cut would jump over a word to reach a deeper silence
_QUIET_AMPLITUDE = 0.02  # relative to the line's own; everything below it is equally quiet
_ADD_SUBTITLES = "put NAME.srt or NAME.vtt beside each video, and run `lipsync shard` again"
_ADVICE_BY_REASON = {
    line_finder.NO_TRANSCRIPT: f"{_ADD_SUBTITLES} (NAME.txt will do for a video of one sentence)",
    line_finder.UNTIMED: f"long videos need timed words: {_ADD_SUBTITLES}",
    line_finder.UNREADABLE_TRANSCRIPT: "mend the files that `lipsync shard` names, and run it again",
    line_finder.AUDIO_MISSING: (
        "`lipsync inspect` shows what curation cut out; check the subtitles' times too"
    ),
}


class _Line(NamedTuple):
    """A line before its audio is read. `start` and `frames` are as its cues have them."""

    text: str
    start: int
    frames: int
    possible_starts: range
    possible_stops: range
    clips: list[StoredClip]
    """The clips that hold its audio."""


@dataclass(frozen=True, kw_only=True)
class SpokenLines(Subset):
    """One speaker's lines, as rows with the columns `frames`, `audio` and `transcript`.

    Its shards count frames as the cues have them. The length of a row that is read may differ a little.
    """

    rows: Mapping[str, Sequence[_Line]] = field(repr=False)
    left_out: Counter[str]
    """The number of cues, and of videos without cues, that were left out for each reason."""
    first_spelling_error: str
    """The first error met in spelling a line, with the text that caused it, or ""."""

    def texts(self, split: str) -> list[str]:
        """Return the spelled text of each line in a split, without reading any audio."""
        return [line.text for line in self.rows[split]]

    def read(self, name: str, rows: range, columns: Sequence[str] | None = None) -> pa.Table:
        """Read consecutive lines of the split called `name`."""
        lines = self.rows[name][rows.start : rows.stop]
        clips = sorted({clip for line in lines for clip in line.clips})
        stored = gather_rows(self.whole, [(clip.file, clip.row) for clip in clips], ["audio"])["audio"]
        clip_audio = {clip: pcm.values.to_numpy() for clip, pcm in zip(clips, stored, strict=True)}
        line_audio = [_cut_audio(line, clip_audio) for line in lines]
        values = {
            "frames": [len(pcm) for pcm in line_audio],
            "audio": [pcm.ravel() for pcm in line_audio],
            "transcript": [line.text for line in lines],
        }
        return pa.table(values, _COLUMNS).select(list(dict.fromkeys(columns or _COLUMNS.names)))


def select_lines(dataset: Dataset, speaker: str | None, spell: Callable[[str], str]) -> SpokenLines:
    """Return a view of one speaker's lines.

    `spell` turns text into the form that the voice learns from. If it raises `LipsyncError`, the line is
    left out.
    """
    speaker, videos = find_speaker_videos(dataset, speaker)
    finder = LineFinder(spell)
    rows = {split: list[_Line]() for split in schema.SPLITS}
    for video, clips in zip(videos, read_stored_clips(dataset, videos), strict=True):
        max_shift = _MAX_CUT_SHIFT_FRAMES if video.lines else 0  # an untimed transcript spans its video
        rows[video.labels.split] += [_plan_line(text, clips, max_shift) for text in finder.find(video, clips)]
    if not rows["train"]:
        message = f"{speaker} has no line to train on: {_explain_left_out(finder)}"
        if any(rows.values()):
            message += ". The videos that have lines are held out; --splits can move them to train"
        raise LipsyncError(message)
    return SpokenLines.from_rows(
        dataset,
        speaker,
        ensure_val_split(rows, f"usable line of {speaker}"),
        left_out=finder.left_out,
        first_spelling_error=finder.first_spelling_error,
    )


def _plan_line(timed: TimedText, clips: Sequence[StoredClip], max_shift: int) -> _Line:
    start, stop, text, audio_run = timed
    max_inward_shift = min(max_shift, (stop - start) // 3)
    earliest = max(start - max_shift, audio_run.start)
    latest = min(stop + max_shift, audio_run.stop)
    return _Line(
        text,
        start,
        frames=stop - start,
        possible_starts=range(earliest, start + max_inward_shift + 1),
        possible_stops=range(stop - max_inward_shift, latest + 1),
        clips=[clip for clip in clips if earliest - clip.frames < clip.first_frame < latest],
    )


def _cut_audio(line: _Line, clip_audio: Mapping[StoredClip, np.ndarray]) -> np.ndarray:
    """Return a line's (frames, 640) int16 samples, with each end moved to a quiet moment nearby."""
    earliest, latest = line.possible_starts[0], line.possible_stops[-1]
    pcm = np.zeros((latest - earliest, SAMPLES_PER_FRAME), np.int16)
    for clip in line.clips:
        start, stop = max(clip.first_frame, earliest), min(clip.first_frame + clip.frames, latest)
        clip_pcm = clip_audio[clip].reshape(-1, SAMPLES_PER_FRAME)
        pcm[start - earliest : stop - earliest] = clip_pcm[start - clip.first_frame : stop - clip.first_frame]
    power = np.square(pcm, dtype=float).mean(axis=1)
    # Average two frames to each side of a cut, since the hush before a "p" or a "t" is shorter than that.
    power_at_cuts = np.convolve(np.pad(power, 2, "edge"), np.ones(4) / 4, "valid")
    levels_db = 10 * np.log10(power_at_cuts + _QUIET_AMPLITUDE**2 * power.mean() + 1)

    def best_cut(cuts: range, cued: int) -> int:
        return min(
            cuts, key=lambda cut: levels_db[cut - earliest] + _SHIFT_COST_DB_PER_FRAME * abs(cut - cued)
        )

    start = best_cut(line.possible_starts, line.start)
    stop = best_cut(line.possible_stops, line.start + line.frames)
    return pcm[start - earliest : stop - earliest]


def _explain_left_out(finder: LineFinder) -> str:
    """List the reasons for which lines were left out, with advice on the commonest."""
    reasons = finder.left_out.most_common()
    advice_by_reason = _ADVICE_BY_REASON | {
        line_finder.UNSPELLABLE: finder.first_spelling_error or "no cue has words"
    }
    advice = advice_by_reason.get(reasons[0][0], "give each sentence a cue of its own, one at a time")
    return ", ".join(f"{reason} ({count})" for reason, count in reasons) + f"; {advice}"

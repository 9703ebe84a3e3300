"""Choosing the face to dub in each frame, and grouping those frames into takes.

The face is the one that the user names, or else whoever is talking (`speaker_activity`). It is left alone
while its mouth is occluded or in profile, and the dub fades in and out around such frames.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np

from pipelines.dubbing.speaker_activity import NOBODY, PredictMovements, find_active_speakers
from pipelines.errors import LipsyncError
from pipelines.faces.people import Person
from pipelines.faces.track_file import TrackFile
from pipelines.speech.track import SpeechTrack
from pipelines.utils.spans import true_runs

_FADE_SECONDS = 0.16
_MIN_VISIBLE_SECONDS = 0.3  # a shorter glimpse of a mouth between two occlusions is not dubbed
_MAX_TAKE_SECONDS = 60
_MAX_TAKE_FRAMES = 1800
_MAIN_FACE_SHARE = 0.8  # of a video's frames
_MIN_UNRIVALLED_SHARE = 0.5  # a face that is mostly beside a preferred one is not dubbed at all

_SORT_KEYS: dict[str, Callable[[Person], float]] = {
    "largest": lambda person: -person.prominence,
    "left": lambda person: person.centre[0],
    "right": lambda person: -person.centre[0],
}


class FrameStatus(IntEnum):
    """Whether a source frame is dubbed, or why it is left unchanged."""

    DUBBED = 0
    NO_FACE = 1
    NOT_SPEAKING = 2
    NOT_CHOSEN = 3
    OCCLUDED = 4
    PROFILE = 5


@dataclass(frozen=True, eq=False)
class SpeakerSelection:
    """Who is dubbed when. The first four arrays have an entry for each source frame."""

    statuses: np.ndarray
    """A `FrameStatus`."""
    speakers: np.ndarray
    """The number of the person who is dubbed, or `NOBODY`."""
    strengths: np.ndarray
    """How much of the dub shows, from 0 for the source alone to 1."""
    overlapping: np.ndarray
    """Whether several people talk at once."""
    is_guess: bool
    """Whether the main face is dubbed although the source's speech does not seem to be its own."""
    takes: list[np.ndarray]
    """The rows of `Person.observations` that make up each take, in order of time. A take is of one track."""

    def with_occluded(self, frame_indices: set[int]) -> "SpeakerSelection":
        """Return a copy in which these frames count as occluded, and so not as dubbed."""
        copy = replace(self, statuses=self.statuses.copy(), speakers=self.speakers.copy())
        copy.statuses[list(frame_indices)] = FrameStatus.OCCLUDED
        copy.speakers[list(frame_indices)] = NOBODY
        return copy


def select_speakers(
    people: Sequence[Person],
    tracks: TrackFile,
    source_speech: SpeechTrack | None,
    speaker: str | int | None,
    predict_movements: PredictMovements,
) -> SpeakerSelection:
    """Decide which face is dubbed in each frame. `speaker` is the user's choice, as in `Options.speaker`."""
    times = tracks.times
    is_guess = False
    if speaker:
        speakers = _assign_named_speakers(people, len(times), str(speaker))
        overlapping = np.zeros(len(times), bool)
    else:
        speakers, overlapping = find_active_speakers(people, times, source_speech, predict_movements)
        has_speech = bool(source_speech and source_speech.voiced.any())
        if not speakers.any() and not (has_speech and _speaker_may_be_unseen(people, len(times))):
            speakers = _assign_named_speakers(people, len(times), "largest")
            is_guess = has_speech

    statuses = np.full(len(times), FrameStatus.NO_FACE, np.uint8)
    for person in people:
        statuses[person.frames] = FrameStatus.NOT_CHOSEN if speaker else FrameStatus.NOT_SPEAKING
    strengths = np.zeros(len(times), np.float32)
    takes = []
    for person in people:
        is_chosen = speakers[person.frames] == person.number
        is_hidden = _hidden_with_glimpses(person, times)
        hidden_statuses = np.where(person.observations["profile"], FrameStatus.PROFILE, FrameStatus.OCCLUDED)
        statuses_if_chosen = np.where(is_hidden, hidden_statuses, FrameStatus.DUBBED)
        statuses[person.frames[is_chosen]] = statuses_if_chosen[is_chosen]
        dubbed = person.observations[is_chosen & ~is_hidden]
        if len(dubbed):
            strengths[dubbed["frame"]] = _fade_strengths(dubbed["frame"], person, tracks)
            is_others_turn = np.isin(speakers, (NOBODY, person.number), invert=True)
            takes += _split_into_takes(dubbed, is_others_turn, times)
    speakers[statuses != FrameStatus.DUBBED] = NOBODY
    takes.sort(key=lambda take: take["frame"][0])
    return SpeakerSelection(statuses, speakers, strengths, overlapping, is_guess, takes)


def _assign_named_speakers(people: Sequence[Person], frame_count: int, speaker: str) -> np.ndarray:
    """Return for each frame the number of the person in view who best fits the user's choice."""
    sort_key = _SORT_KEYS.get(speaker)
    if sort_key:
        preferred_first = sorted(people, key=sort_key)
    else:
        numbers = [int(number) for number in speaker.split(",")]
        if max(numbers) > len(people):
            raise LipsyncError(
                f"there is no face {max(numbers)}: the video shows {len(people)}; see `lipsync faces`"
            )
        preferred_first = [people[number - 1] for number in numbers]
    speakers = np.full(frame_count, NOBODY, np.int32)
    for person in preferred_first:
        is_free = speakers[person.frames] == NOBODY
        if not sort_key or is_free.mean() > _MIN_UNRIVALLED_SHARE:
            speakers[person.frames[is_free]] = person.number
    return speakers


def _speaker_may_be_unseen(people: Sequence[Person], frame_count: int) -> bool:
    """Return whether some mouth is mostly hidden, or faces only come and go, as on narrated slides."""
    has_main_face = max(len(person.frames) for person in people) >= _MAIN_FACE_SHARE * frame_count
    return not has_main_face or any(person.hidden.sum() > frame_count / 2 for person in people)


def _hidden_with_glimpses(person: Person, times: np.ndarray) -> np.ndarray:
    """Return `person.hidden`, with brief glimpses between two hidden spans counted as hidden too."""
    is_hidden = person.hidden
    for span in true_runs(~is_hidden):
        if span.start > 0 and span.stop < len(is_hidden):
            is_hidden[span] = np.ptp(times[person.frames[span]]) < _MIN_VISIBLE_SECONDS
    return is_hidden


def _fade_strengths(dubbed_frames: np.ndarray, person: Person, tracks: TrackFile) -> np.ndarray:
    """Return a strength for each dubbed frame, which rises with the time from the nearest undubbed one."""
    neighbours = np.setdiff1d(np.r_[dubbed_frames - 1, dubbed_frames + 1], dubbed_frames)
    # Someone who appears or leaves with a cut, or with either end of the video, needs no fade there.
    cuts = {*tracks.shot_starts, len(tracks.times)}
    if person.frames[0] in cuts:
        neighbours = neighbours[neighbours != person.frames[0] - 1]
    if person.frames[-1] + 1 in cuts:
        neighbours = neighbours[neighbours != person.frames[-1] + 1]
    edges = np.r_[-np.inf, tracks.times[neighbours], np.inf]
    times = tracks.times[dubbed_frames]
    next_edge = np.searchsorted(edges, times)
    seconds_from_edge = np.minimum(times - edges[next_edge - 1], edges[next_edge] - times)
    return np.minimum(seconds_from_edge / _FADE_SECONDS + 1e-6, 1)


def _split_into_takes(dubbed: np.ndarray, is_others_turn: np.ndarray, times: np.ndarray) -> list[np.ndarray]:
    """Split one person's dubbed rows at each new track and each turn of someone else, and by length.

    So no mouth is copied from one shot to another, and takes never overlap in time.
    """
    starts_new_track = np.diff(dubbed["track"]) != 0
    follows_others_turn = np.diff(np.cumsum(is_others_turn)[dubbed["frame"]]) > 0
    breaks = starts_new_track | follows_others_turn
    takes = []
    for run in np.split(dubbed, np.flatnonzero(breaks) + 1):
        count = max(np.ptp(times[run["frame"]]) // _MAX_TAKE_SECONDS, len(run) // _MAX_TAKE_FRAMES) + 1
        takes += np.array_split(run, min(int(count), len(run)))
    return takes

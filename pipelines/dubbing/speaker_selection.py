"""Choosing the face to dub in each frame, and how strongly."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np

from pipelines.dubbing.speaker_activity import NOBODY, PredictMovements, find_turns
from pipelines.errors import LipsyncError
from pipelines.faces.people import Person
from pipelines.faces.track_file import FaceTracks
from pipelines.speech.track import SpeechTrack
from pipelines.utils.spans import true_runs

_FADE_SECONDS = 0.16
_SHORTEST_SHOWING_SECONDS = 0.3  # between two covers
_LONGEST_TAKE_SECONDS, _LONGEST_TAKE_FRAMES = 60, 1800
_MAIN_FACE_SHARE = 0.8
_SHARED_SCENE = 0.5  # a face that is beside a better one for this much of its time is not dubbed at all

_PREFERENCES: dict[str, Callable[[Person], float]] = {
    "largest": lambda person: -person.prominence,
    "left": lambda person: person.box[0] + person.box[2],
    "right": lambda person: -person.box[0] - person.box[2],
}


class FrameStatus(IntEnum):
    DUBBED, NO_FACE, NOT_SPEAKING, NOT_CHOSEN, COVERED, PROFILE = range(6)


@dataclass(frozen=True, eq=False)
class SpeakerSelection:
    """The arrays have an entry for each frame."""

    fates: np.ndarray
    speakers: np.ndarray
    """The number of the person who is dubbed."""
    strengths: np.ndarray
    contested: np.ndarray
    guessed: bool
    """Whether the main face is dubbed although the source's voice does not seem to be its own."""
    takes: list[np.ndarray]
    """Sightings that an engine gets at once, in order: of one track, and bounded in length."""

    def with_covered(self, frames: set[int]) -> "SpeakerSelection":
        """Return a cast in which these frames do not count as dubbed."""
        fates, speakers = self.fates.copy(), self.speakers.copy()
        fates[list(frames)], speakers[list(frames)] = FrameStatus.COVERED, NOBODY
        return replace(self, fates=fates, speakers=speakers)


def select_speakers(
    people: Sequence[Person],
    tracks: FaceTracks,
    voice: SpeechTrack | None,
    speaker: str | int | None,
    hear: PredictMovements,
) -> SpeakerSelection:
    """`voice` is the source's own sound, and `speaker` the user's choice."""
    times, guessed = tracks.times, False
    if speaker:
        speakers, contested = _named(people, len(times), str(speaker)), np.zeros(len(times), bool)
    else:
        turns = find_turns(people, times, voice, hear)
        speakers, contested = turns.speakers, turns.contested
        if not speakers.any() and not _is_narrated(people, len(times), voice):
            speakers, guessed = _named(people, len(times), "largest"), bool(voice and voice.voiced.any())
    fates, strengths = np.full(len(times), FrameStatus.NO_FACE, np.uint8), np.zeros(len(times), np.float32)
    for person in people:
        fates[person.frames] = FrameStatus.NOT_CHOSEN if speaker else FrameStatus.NOT_SPEAKING
    takes = []
    for person in people:
        chosen, hidden = speakers[person.frames] == person.number, _steadily_hidden(person, times)
        causes = np.where(person.seen["profile"], FrameStatus.PROFILE, FrameStatus.COVERED)
        fates[person.frames[chosen]] = np.where(hidden, causes, FrameStatus.DUBBED)[chosen]
        dubbed = person.seen[chosen & ~hidden]
        strengths[dubbed["frame"]] = _faded(dubbed["frame"], person, tracks)
        takes += _takes(dubbed, np.isin(speakers, (NOBODY, person.number), invert=True), times)
    speakers[fates != FrameStatus.DUBBED] = NOBODY
    return SpeakerSelection(
        fates, speakers, strengths, contested, guessed, sorted(takes, key=lambda take: take["frame"][0])
    )


def _named(people: Sequence[Person], frames: int, speaker: str) -> np.ndarray:
    speakers = np.zeros(frames, np.int32)
    if preference := _PREFERENCES.get(speaker):
        wanted = sorted(people, key=preference)
    else:
        numbers = [int(number) for number in speaker.split(",")]
        if max(numbers) > len(people):
            raise LipsyncError(
                f"there is no face {max(numbers)}: the video shows {len(people)}; see `lipsync faces`"
            )
        wanted = [people[number - 1] for number in numbers]
    for person in wanted:
        free = speakers[person.frames] == NOBODY
        if not preference or free.mean() > _SHARED_SCENE:
            speakers[person.frames[free]] = person.number
    return speakers


def _is_narrated(people: Sequence[Person], frames: int, voice: SpeechTrack | None) -> bool:
    """Whether a voice may be a hidden mouth's, or speaks over faces that come and go, as on slides."""
    passing = max(len(person.frames) for person in people) < _MAIN_FACE_SHARE * frames
    hidden = any(person.hidden.sum() > frames / 2 for person in people)
    return bool(voice and voice.voiced.any()) and (passing or hidden)


def _steadily_hidden(person: Person, times: np.ndarray) -> np.ndarray:
    hidden = person.hidden
    for span in true_runs(~hidden):
        if span.start and span.stop < len(hidden):
            hidden[span] = np.ptp(times[person.frames[span]]) < _SHORTEST_SHOWING_SECONDS
    return hidden


def _faded(frames: np.ndarray, person: Person, tracks: FaceTracks) -> np.ndarray:
    """Strengths that rise from each frame that is left alone. One who comes or goes with a cut needs none."""
    left_alone = np.setdiff1d(np.r_[frames - 1, frames + 1], frames)
    cuts = {*tracks.shot_starts, len(tracks.times)}
    first, stop = person.frames[0], person.frames[-1] + 1
    left_alone = np.setdiff1d(left_alone, [first - 1] * (first in cuts) + [stop] * (stop in cuts))
    edges, moments = np.r_[-np.inf, tracks.times[left_alone], np.inf], tracks.times[frames]
    following = np.searchsorted(edges, moments)
    nearest = np.minimum(moments - edges[following - 1], edges[following] - moments)
    return np.minimum(nearest / _FADE_SECONDS + 1e-6, 1)


def _takes(dubbed: np.ndarray, others: np.ndarray, times: np.ndarray) -> list[np.ndarray]:
    """No take spans a cut or another's turn, so a mouth stays in its shot and takes follow one another."""
    breaks = np.diff(dubbed["track"]) | np.diff(np.cumsum(others)[dubbed["frame"]])
    takes = []
    for run in np.split(dubbed, np.flatnonzero(breaks) + 1) if len(dubbed) else []:
        count = (
            max(np.ptp(times[run["frame"]]) // _LONGEST_TAKE_SECONDS, len(run) // _LONGEST_TAKE_FRAMES) + 1
        )
        takes += np.array_split(run, min(int(count), len(run)))
    return takes

"""Who is talking in a source, frame by frame: from the mouths, and from its own sound if it has any."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from pipelines.faces.people import Person
from pipelines.media.timing import smooth_rows
from pipelines.speech.track import STEPS_PER_SECOND, SpeechTrack
from pipelines.sync.agreement import SHAPE_STILLNESS, SHAPE_WEIGHTS, agreement, weighted_shapes
from pipelines.utils.spans import dilate, sustained_runs, true_runs

NOBODY = 0
"""In place of a person's number."""

# How much a mouth's opening varies at the pace of syllables, in head sizes.
_STILL, _STIRRING, _TALKING, _LIVELY = 0.006, 0.008, 0.014, 0.03
_QUIET_LIPS, _MOST_UNDERSTATED = 0.022, 2.0  # a `lip_activity`, and a ratio
_AGREEMENT_WEIGHT, _SIZE_WEIGHT = 4.0, 0.2  # beside one for liveliness
_UNRELATED_TO_THE_VOICE, _FOLLOWS_THE_VOICE = 0.27, 0.5  # correlations
# In seconds.
_CUTAWAY = 2.0, 20.0
_JITTER, _TREND, _PHRASE, _SENTENCE = 0.03, 0.2, 0.3, 1.5
_SHORTEST_INTERRUPTION, _LONGEST_HANDOVER, _SURELY_SPEECH = 0.6, 1.0, 1.5


PredictMovements = Callable[[SpeechTrack], np.ndarray]
"""Gives the movements of a mouth that says a track."""


@dataclass(frozen=True)
class SpeakerActivity:
    speakers: np.ndarray
    """A person's number for each frame."""
    contested: np.ndarray
    """Frames in which several people talk."""


@dataclass(frozen=True)
class _Evidence:
    """For each frame that a person is seen in."""

    talks: np.ndarray
    doubtful: np.ndarray
    """A brief movement that makes no sound."""
    still: np.ndarray
    liveliness: np.ndarray


def find_turns(
    people: Sequence[Person], times: np.ndarray, voice: SpeechTrack | None, hear: PredictMovements
) -> SpeakerActivity:
    """A turn lasts through its pauses, until someone else talks, on screen or off."""
    predicted = cache(lambda: hear(voice) * SHAPE_WEIGHTS) if voice and voice.voiced.any() else None
    evidence = {person: _evidence(person, times, voice) for person in people}
    for listener in _animated_listeners(evidence, times, predicted) if predicted else ():
        silent = np.zeros(len(listener.seen), bool)
        evidence[listener] = replace(evidence[listener], talks=silent, doubtful=silent)
    tallest = max(person.box[3] - person.box[1] for person in people)
    speakers, talkers = np.zeros((2, len(times)), np.int32)
    best, all_still = np.full(len(times), -np.inf), np.ones(len(times), bool)
    for person, found in evidence.items():
        talkers[person.frames] += found.talks
        all_still[person.frames] &= found.still
    # Listening takes time and a model, so it is for when movement leaves the matter open.
    disputed = any(np.ptp(times[span]) > _LONGEST_HANDOVER for span in true_runs(talkers > 1))
    heard = predicted() if disputed and predicted else None
    for person, found in evidence.items():
        score = found.liveliness + _SIZE_WEIGHT * (person.box[3] - person.box[1]) / tallest
        if heard is not None and found.talks.any():
            score += _AGREEMENT_WEIGHT * _agreement(person, times, heard)
        wins = found.talks & (score > best[person.frames])
        speakers[person.frames[wins]], best[person.frames[wins]] = person.number, score[wins]
    for person in people:
        for span in true_runs(speakers[person.frames] == person.number):
            frames = person.frames[span]
            if np.ptp(times[frames]) < _SHORTEST_INTERRUPTION and (talkers[frames] > 1).all():
                speakers[frames] = NOBODY
    undecided = (speakers == NOBODY) & ~_spoken_off_screen(times, voice, all_still)
    _hold(speakers, undecided, people)
    for person, found in evidence.items():
        if (found.doubtful & undecided[person.frames]).any() and person.number not in speakers[person.frames]:
            speakers[person.frames[undecided[person.frames]]] = person.number
            undecided[person.frames] = False
    return SpeakerActivity(speakers, talkers > 1)


def _evidence(person: Person, times: np.ndarray, voice: SpeechTrack | None) -> _Evidence:
    moments, shown = times[person.frames], ~(person.hidden | person.seen["unclear"])
    if not shown.any():
        return _Evidence(shown, shown, shown, np.zeros(len(shown)))
    grid = np.arange(moments[0], moments[-1] + 1 / STEPS_PER_SECOND, 1 / STEPS_PER_SECOND)
    opening = np.interp(grid, moments[shown], person.seen["shape"][shown, 0])
    activity = np.sqrt(_over(_PHRASE, (_over(_JITTER, opening) - _over(_TREND, opening)) ** 2))
    # Under a moustache the mesh misses part of each movement, which the colours of the lips still show.
    lip_activity = np.interp(grid, moments[shown], person.seen["lip_activity"][shown])
    activity *= (lip_activity / _QUIET_LIPS).clip(1, _MOST_UNDERSTATED)
    talks = sustained_runs(activity > _STIRRING, activity > _TALKING)
    doubtful, liveliness = np.zeros_like(talks), np.minimum(_over(_SENTENCE, activity) / _LIVELY, 1)
    if voice and voice.voiced.any():
        for span in true_runs(talks):
            brief = span.stop - span.start < _SURELY_SPEECH * STEPS_PER_SECOND
            doubtful[span] = brief and not voice.voiced_at(grid[span]).any()
    at = np.searchsorted(grid, moments).clip(max=len(grid) - 1)
    return _Evidence((talks & ~doubtful)[at], doubtful[at], (activity < _STILL)[at] & shown, liveliness[at])


def _animated_listeners(
    evidence: Mapping[Person, _Evidence], times: np.ndarray, predicted: Callable[[], np.ndarray]
) -> list[Person]:
    """Find those who laugh or chew in a short shot: their mouths move, but not with the source's voice.

    That counts only if another mouth does follow the voice, which may be a narrator's or an earlier dub's.
    """
    period = float(np.ptp(times)) / len(times)
    seconds = {person: found.talks.sum() * period for person, found in evidence.items() if found.talks.any()}
    suspects = [person for person, talked in seconds.items() if _CUTAWAY[0] <= talked <= _CUTAWAY[1]]
    if len(seconds) < 2 or not suspects:
        return []
    heard = predicted()
    scores = {
        person: _agreement(person, times, heard)[evidence[person].talks].mean()
        for person, talked in seconds.items()
        if talked >= _CUTAWAY[0]
    }
    if max(scores.values()) < _FOLLOWS_THE_VOICE:
        return []
    return [person for person in suspects if scores[person] < _UNRELATED_TO_THE_VOICE]


def _agreement(person: Person, times: np.ndarray, heard: np.ndarray) -> np.ndarray:
    moments = times[person.frames]
    curve = agreement(moments, weighted_shapes(person.seen["shape"]), heard, SHAPE_STILLNESS).curve
    if len(curve) < 2:
        return np.zeros(len(moments))
    points, values = np.nan_to_num(np.array(curve, float)).T
    return np.interp(moments, points, smooth_rows(values, _SENTENCE / (points[1] - points[0])))


def _spoken_off_screen(times: np.ndarray, voice: SpeechTrack | None, all_still: np.ndarray) -> np.ndarray:
    off_screen = np.zeros(len(times), bool)
    if voice:
        breath = round(_PHRASE * STEPS_PER_SECOND)
        phrases = np.append(dilate(voice.voiced, breath, breath), False)
        for span in true_runs(all_still & phrases.take((times * STEPS_PER_SECOND).astype(int), mode="clip")):
            off_screen[span] = np.ptp(times[span]) > _SURELY_SPEECH
    return off_screen


def _hold(speakers: np.ndarray, undecided: np.ndarray, people: Sequence[Person]) -> None:
    """Give each pause to the nearer of the speakers before and after it, or to the one who is in view."""
    by_number = {person.number: person for person in people}
    for span in true_runs(undecided):
        before = speakers[span.start - 1] if span.start else NOBODY
        after = speakers[span.stop] if span.stop < len(speakers) else NOBODY
        middle = (span.start + span.stop) // 2
        for number, start, stop in (
            (before, span.start, middle),
            (after, span.start, span.stop),
            (before, middle, span.stop),
        ):
            if person := by_number.get(number):
                frames = person.frames[slice(*np.searchsorted(person.frames, (start, stop)))]
                speakers[frames[undecided[frames]]] = number
                undecided[frames] = False


def _over(seconds: float, values: np.ndarray) -> np.ndarray:
    return smooth_rows(values, seconds * STEPS_PER_SECOND)

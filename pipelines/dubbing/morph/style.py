"""Fitting the movements that the lips model predicts to the way that one person speaks and smiles."""

from typing import NamedTuple

import cv2
import numpy as np

from lipsync_models.lip_prediction import BITE
from lipsync_models.lips import SPREADS, USUAL_OPENING
from pipelines.faces import mouths
from pipelines.faces.face import StabilisedFace
from pipelines.faces.mouths import DROP, FULLNESS, JAW, OPENING, WIDTH
from pipelines.media.timing import smooth_rows

# A mouth's reach is its usual opening in speech. All lengths are in head sizes.
_USUAL_REACH, _LEAST_REACH, _MOST_REACH = 0.185, 0.06, 0.27
_LEAST_PREDICTED_REACH = 0.045  # a murmur must not be blown up into a speech
_SMILE_REACH = 0.85  # of the opening that a still mouth has
_STILL, _TALKING = 0.01, 0.025  # standard deviations of the opening
_WIDEST_SYLLABLE = 1.4  # times the median syllable; a mouth that opens further laughs, shouts or yawns
_SYLLABLE_SECONDS, _FEWEST_SYLLABLES, _SMALLEST_SYLLABLE = 0.2, 3, 0.03
# Predictions vary less than mouths do, so their smallest openings are shut and the rest are enlarged.
_SHUT_BELOW, _OPENING_GAIN, _WIDTH_GAIN = 0.1, 1.16, 1.8
_WIDTH_SPREADS, _USUAL_WIDTH_SPREAD = (0.06, 0.085), 0.06
_BITE_OPENING, _BITE_FULLNESS = 0.06, -0.05
_CORNER_POINTS = slice(None, None, 10)  # the first and the last of a curve's eleven points


class PredictedTrack:
    """A whole track's predicted (steps, 5) articulation, and how large its movements are."""

    def __init__(self, articulation: np.ndarray) -> None:
        self.articulation = articulation
        opening = articulation[:, OPENING]
        self.shut_below = _SHUT_BELOW * mouths.usual_opening(opening)
        self.reach = max(mouths.usual_opening(opening - self.shut_below), _LEAST_PREDICTED_REACH)
        usual = opening @ articulation / max(opening.sum(), 1e-9)
        self.usual_drop = max(float(usual[DROP]), _LEAST_PREDICTED_REACH)


class Expressions(NamedTuple):
    """How a mouth is held in each frame once speech is averaged out, as differences from its usual way."""

    width: np.ndarray
    lift: np.ndarray
    """How far the corners are raised."""

    @classmethod
    def of(cls, face: StabilisedFace) -> "Expressions":
        corners = face.outlines[:, :JAW, _CORNER_POINTS, 1].mean(axis=(1, 2))
        lift = mouths.CORNER_SHARE * face.shapes[:, OPENING] - corners
        slow = smooth_rows(
            np.column_stack([face.shapes[:, WIDTH], lift]), mouths.EXPRESSION_SECONDS * face.rate
        )
        return cls(*(slow - np.median(slow, axis=0)).T)


class SpeakingStyle:
    """How far one person's mouth moves when they speak."""

    def __init__(self, shapes: np.ndarray, expressions: Expressions, rate: float) -> None:
        """`shapes` has a row for each frame of a take, which has `rate` frames a second."""
        self._expressions = expressions
        self.talks = float(np.interp(shapes[:, OPENING].std(), (_STILL, _TALKING), (0, 1)))
        """From 0 for a mouth that is still to 1 for one whose own movements can be learnt from."""
        speaking = shapes[:, OPENING] <= _widest_in_speech(shapes[:, OPENING], rate)
        spoken, widths = shapes[speaking], (shapes[:, WIDTH] - expressions.width)[speaking]
        self._rest = mouths.resting_shape(spoken)
        self._rest[WIDTH], self._rest[FULLNESS] = np.median(widths), np.median(spoken[:, FULLNESS])
        own_reach = mouths.usual_opening(spoken[:, OPENING] - self._rest[OPENING])
        own_reach = float(np.clip(own_reach, _LEAST_REACH, _MOST_REACH))
        self._reach = self._own_or_usual(own_reach, max(_USUAL_REACH, _SMILE_REACH * own_reach))
        self._usual_drop = self._reach * mouths.changes_with_opening(spoken)[DROP]
        self._width_spread = self._own_or_usual(np.clip(widths.std(), *_WIDTH_SPREADS), _USUAL_WIDTH_SPREAD)

    def shapes(self, articulation: np.ndarray, track: PredictedTrack, positions: np.ndarray) -> np.ndarray:
        """Return the (frames, 4) shapes with which these frames of the take say some rows of a track."""
        opening = (articulation[:, OPENING] - track.shut_below).clip(min=0) / track.reach
        bite = articulation[:, BITE]
        moves = np.empty((len(articulation), 4))
        moves[:, OPENING] = _OPENING_GAIN * self._reach * _limited(opening)
        moves[:, OPENING] += bite * (min(_BITE_OPENING, self._reach / 2) - moves[:, OPENING])
        moves[:, WIDTH] = _WIDTH_GAIN * self._width_spread * articulation[:, WIDTH] / SPREADS[WIDTH]
        moves[:, WIDTH] += self._expressions.width[positions]
        moves[:, DROP] = self._usual_drop * articulation[:, DROP] / track.usual_drop
        moves[:, FULLNESS] = articulation[:, FULLNESS] + bite * _BITE_FULLNESS
        return self._rest + moves

    def _own_or_usual(self, own: float, usual: float) -> float:
        return self.talks * own + (1 - self.talks) * usual


def roundedness(articulation: np.ndarray) -> np.ndarray:
    """Return how far, from 0 to 1, the lips are rounded in (..., 5) rows of articulation."""
    return (-articulation[..., WIDTH] / SPREADS[WIDTH] - 0.3).clip(0, 1)


def teeth_apart(articulation: np.ndarray) -> np.ndarray:
    """Return how far, from 0 to 1, each row is a sound like "oh" or "ah", in which the teeth are apart."""
    wide_open = ((articulation[..., OPENING] - USUAL_OPENING) / SPREADS[OPENING]).clip(0, 1)
    return np.maximum(roundedness(articulation), wide_open)


def _widest_in_speech(opening: np.ndarray, rate: float) -> float:
    """Return the largest opening that still counts as speech, from the median height of the peaks.

    Peaks are counted, and not frames, because a laugh may last as long as a sentence but has few peaks.
    """
    window = np.ones((round(_SYLLABLE_SECONDS * rate) | 1, 1), np.uint8)
    highest, lowest = (extreme(opening[:, None], window)[:, 0] for extreme in (cv2.dilate, cv2.erode))
    peaks = opening[(opening == highest) & (highest - lowest > _SMALLEST_SYLLABLE)]
    return _WIDEST_SYLLABLE * float(np.median(peaks)) if len(peaks) >= _FEWEST_SYLLABLES else np.inf


def _limited(opening: np.ndarray) -> np.ndarray:
    """Flatten openings beyond the usual one, which is 1, so that none reaches twice that."""
    return np.minimum(opening, 1) + np.tanh((opening - 1).clip(min=0))

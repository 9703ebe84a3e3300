"""Putting a source's sound in step with its faces, and cutting out the frames that do not go with it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lipsync_models.timing import FPS, FRAME_MS
from pipelines.dataset.curation.active_speaker import Speakers
from pipelines.dataset.curation.config import SURE_OFFSET, CurationConfig, CurationResult
from pipelines.dataset.curation.segments import DropLog, Fault, Segment, cut_at_pauses
from pipelines.speech.track import SpeechTrack
from pipelines.sync.agreement import (
    SHAPE_STILLNESS,
    SHAPE_WEIGHTS,
    Agreement,
    pooled_agreement,
    weighted_shapes,
)
from pipelines.sync.lip_predictor import LipPredictor
from pipelines.utils.progress import heartbeat
from pipelines.utils.spans import dilate, sustained_runs

_SILENT, _NOT_SPEAKING = "silent", "not speaking"
_MOSTLY = 0.75
_OUT_OF_STEP_MS = 80
# In frames.
_PAST_THE_SOUND = 3  # sound tracks often end a little early
_ROUND_A_FAULT = 5
_LONGEST_PAUSE, _BREATH, _SHORTEST_WORD = 2 * FPS, FPS // 2, 4


@dataclass
class SoundChecks:
    speech: SpeechTrack
    faults: list[float]
    """When the sound could not be decoded."""
    predictor: LipPredictor
    curation: CurationConfig
    losses: DropLog

    def __call__(self, stretches: list[Segment]) -> tuple[list[Segment], CurationResult]:
        """The clips that are left, and the offset."""
        checks, cut_out = self.curation.checks, self.losses.cut_out
        middles = (np.arange(max(stretch.frames.stop for stretch in stretches)) + 0.5) / FPS
        findings, offsets = CurationResult(), dict[Segment, int]()
        if checks("offset") or checks("not-speaking"):
            findings, offsets = self._offsets(self._clips(stretches, middles))
        late = findings.corrected_ms / 1000  # faces are judged at this offset even if it is not corrected
        if not checks("offset"):
            findings, offsets = replace(findings, corrected_ms=0), {}
        stretches = self._with_sound(
            stretches, middles + findings.corrected_ms / 1000, findings.corrected_ms != 0
        )
        voiced = self.speech.voiced_at(middles + late)
        if checks("silent"):
            stretches = cut_out(stretches, _SILENT, lambda s: _silent(voiced[s.frames]))
        shown = _frames_in(stretches)
        astray = [
            clip for clip, offset in offsets.items() if abs(offset - findings.corrected_ms) > _OUT_OF_STEP_MS
        ]
        stretches = cut_out(stretches, "out of step", _among(astray))
        if checks("not-speaking"):
            speakers = Speakers(stretches, self._heard, voiced, late)
            stretches = cut_out(stretches, _NOT_SPEAKING, speakers.others_speak)
        clips = self._clips(stretches, middles + late)
        if checks("silent"):
            clips = cut_out(clips, _SILENT, lambda clip: _silent(voiced[clip.frames]))
        # Where much of a source is dubbed or out of step, its short shots are likely to be too.
        if checks("not-speaking") and _frames_in(stretches) < _MOSTLY * shown:
            clips = cut_out(clips, _NOT_SPEAKING, speakers.is_doubtful)
        return clips, findings

    @cached_property
    def _heard(self) -> np.ndarray:
        return self.predictor.predict_roughly(self.speech) * SHAPE_WEIGHTS

    def _clips(self, stretches: list[Segment], times: np.ndarray) -> list[Segment]:
        loudness = self.speech.level_at(times) * self.speech.voiced_at(times)
        return [clip for stretch in stretches for clip in cut_at_pauses(stretch, loudness[stretch.frames])]

    def _with_sound(self, stretches: list[Segment], times: np.ndarray, moved: bool) -> list[Segment]:
        """`times` are where each frame's sound lies. Moving the sound must not invent silence."""
        unheard = (times < 0) | (times > self.speech.seconds + (0 if moved else _PAST_THE_SOUND / FPS))
        stretches = self.losses.cut_out(stretches, "beyond the sound", lambda s: unheard[s.frames])
        faults = self.faults if self.curation.checks("corrupt") else []
        faulty = np.isin((times * FPS).astype(int), (np.array(faults) * FPS).astype(int))
        damaged = dilate(faulty, _ROUND_A_FAULT, _ROUND_A_FAULT)
        return self.losses.cut_out(stretches, "sound is damaged", lambda s: damaged[s.frames])

    def _offsets(self, clips: list[Segment]) -> tuple[CurationResult, dict[Segment, int]]:
        """The source's offset, and that of each clip whose own is better than chance."""
        own = {clip: self._agreement([clip]) for clip in clips}
        sure = [clip for clip in clips if own[clip].confidence >= SURE_OFFSET]
        # Faces that do not speak only dilute the estimate; but many short shots may be sure together.
        pooled = self._agreement(sure or [c for c in clips if own[c].offset_ms is not None] or clips)
        offset = pooled.offset_ms or 0
        corrected = _correction(offset) if pooled.confidence >= SURE_OFFSET else 0
        likely = {clip: found.offset_ms or 0 for clip, found in own.items() if found.confidence > 0}
        return CurationResult((), pooled.offset_ms, pooled.confidence, corrected), likely

    def _agreement(self, clips: list[Segment]) -> Agreement:
        heartbeat()
        mouths = ((clip.times, weighted_shapes(clip.measures["shape"])) for clip in clips)
        return pooled_agreement(mouths, self._heard, SHAPE_STILLNESS)


def _correction(offset_ms: int) -> int:
    """Whole frames, and never too many: part of any offset is how far a person's lips lead their voice."""
    return int(offset_ms / FRAME_MS) * FRAME_MS


def _silent(voiced: np.ndarray) -> np.ndarray:
    """All, if not a word is said; or else the long pauses, but for a breath at each end."""
    if voiced.sum() < _SHORTEST_WORD:
        return np.ones_like(voiced)
    return sustained_runs(~voiced, ~voiced, _LONGEST_PAUSE) & ~dilate(voiced, _BREATH, _BREATH)


def _among(clips: list[Segment]) -> Fault:
    frames: dict[int, list[int]] = {}
    for clip in clips:
        frames.setdefault(clip.track, []).extend(clip.frames)
    return lambda stretch: np.isin(stretch.frames, frames.get(stretch.track, []))


def _frames_in(stretches: list[Segment]) -> int:
    """Once each, however many faces they show."""
    return len(set().union(*(stretch.frames for stretch in stretches)))

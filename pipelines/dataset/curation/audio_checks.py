"""The checks that look at the audio, and the correction of a video's audio offset.

The offset comes first: it is the lag at which the mouths agree best with the movements that the lips model
predicts from the audio. The checks then run on the shifted audio, and what is left is cut into clips.
"""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from lipsync_models.timing import FPS, FRAME_MS
from pipelines.dataset.curation.active_speaker import ActiveSpeakerDetector
from pipelines.dataset.curation.config import CurationConfig, CurationResult
from pipelines.dataset.curation.segments import CurationCheck, DropLog, Segment, cut_at_pauses
from pipelines.speech.track import SpeechTrack
from pipelines.sync.agreement import (
    MIN_OFFSET_CONFIDENCE,
    SHAPE_STILLNESS,
    SHAPE_WEIGHTS,
    Agreement,
    pooled_agreement,
    weighted_shapes,
)
from pipelines.sync.lip_predictor import LipPredictor
from pipelines.utils.progress import heartbeat
from pipelines.utils.spans import dilate, sustained_runs

_MAX_FRAMES_PAST_AUDIO = 3  # audio tracks often end a little early
_DAMAGE_MARGIN_FRAMES = 5
_MIN_VOICED_FRAMES = 4  # the shortest word
_LONG_PAUSE_FRAMES = 2 * FPS
_PAUSE_MARGIN_FRAMES = FPS // 2
_MAX_CLIP_OFFSET_MS = 80  # from the correction of the whole video
_MIN_SYNCED_SHARE = 0.75


@dataclass(frozen=True)
class AlignedAudio:
    """What the audio checks know about a video's audio. Each array has one value for each video frame."""

    speech: SpeechTrack
    corrected_ms: int
    times: np.ndarray
    """The time in `speech`, in seconds, of the audio that will be stored with each frame."""
    damaged: np.ndarray
    """Whether audio close to the frame could not be decoded."""
    voiced: np.ndarray
    """Whether there is speech."""


def _is_beyond_audio(segment: Segment, audio: AlignedAudio) -> np.ndarray:
    """Find the frames that have no audio. Shifted audio gets no allowance, which would invent silence."""
    allowance = 0 if audio.corrected_ms else _MAX_FRAMES_PAST_AUDIO / FPS
    times = audio.times[segment.frames]
    return (times < 0) | (times > audio.speech.seconds + allowance)


def _is_audio_damaged(segment: Segment, audio: AlignedAudio) -> np.ndarray:
    """Find the frames around audio that could not be decoded."""
    return audio.damaged[segment.frames]


def _is_silent(segment: Segment, audio: AlignedAudio) -> np.ndarray | bool:
    """Find the long pauses, but for a margin at each end. A segment without a word goes altogether."""
    voiced = audio.voiced[segment.frames]
    if voiced.sum() < _MIN_VOICED_FRAMES:
        return True
    long_pauses = sustained_runs(~voiced, ~voiced, _LONG_PAUSE_FRAMES)
    return long_pauses & ~dilate(voiced, _PAUSE_MARGIN_FRAMES, _PAUSE_MARGIN_FRAMES)


_SILENT: CurationCheck[AlignedAudio] = CurationCheck("silent", "silent", _is_silent)
AUDIO_CHECKS: tuple[CurationCheck[AlignedAudio], ...] = (
    CurationCheck(None, "beyond the sound", _is_beyond_audio),
    CurationCheck("corrupt", "sound is damaged", _is_audio_damaged),
    _SILENT,
)
"""The checks in the order in which they run, after the frame checks."""

# These compare the lips with the audio. Each needs something of its own, so `check_audio` runs them singly.
OUT_OF_SYNC = CurationCheck[dict[int, list[int]]](
    "offset",
    "out of step",
    lambda segment, bad_frames: np.isin(segment.frames, bad_frames.get(segment.track, [])),
)
"""Drops the clips whose own offset is far from the video's. It takes their frames, by track."""
NOT_SPEAKING = CurationCheck[ActiveSpeakerDetector](
    "not-speaking", "not speaking", lambda segment, detector: detector.is_not_speaking(segment)
)
"""Drops the frames in which the speech is someone else's."""
_DOUBTFUL = replace(NOT_SPEAKING, find_bad_frames=lambda clip, detector: detector.is_doubtful(clip))
"""Drops whole clips that match the audio only weakly."""


def check_audio(
    segments: list[Segment],
    speech: SpeechTrack,
    fault_times: list[float],
    predictor: LipPredictor,
    config: CurationConfig,
    drop_log: DropLog,
) -> tuple[list[Segment], CurationResult]:
    """Measure a video's offset and run the audio checks. Return the clips that are left, and the offset.

    `fault_times` are the times, in seconds, at which the audio could not be decoded.
    """
    frame_times = (np.arange(max(segment.frames.stop for segment in segments)) + 0.5) / FPS
    result, out_of_sync = CurationResult(), dict[int, list[int]]()
    if config.is_enabled("offset") or config.is_enabled("not-speaking"):
        clips = _cut_into_clips(segments, speech, frame_times)
        heartbeat()
        predicted = predictor.predict_roughly(speech) * SHAPE_WEIGHTS
        result, out_of_sync = _measure_offset(clips, predicted)
    # Faces are compared with the audio at this offset, even if the user does not want it corrected.
    offset_seconds = result.corrected_ms / 1000
    if not config.is_enabled("offset"):
        result = replace(result, corrected_ms=0)

    stored_times = frame_times + result.corrected_ms / 1000
    faulty = np.isin((stored_times * FPS).astype(int), (np.array(fault_times) * FPS).astype(int))
    audio = AlignedAudio(
        speech,
        result.corrected_ms,
        stored_times,
        damaged=dilate(faulty, _DAMAGE_MARGIN_FRAMES, _DAMAGE_MARGIN_FRAMES),
        voiced=speech.voiced_at(frame_times + offset_seconds),
    )
    audible = drop_log.run_checks(AUDIO_CHECKS, segments, audio)
    synced = drop_log.run_checks([OUT_OF_SYNC], audible, out_of_sync)
    detector = None
    if config.is_enabled("not-speaking"):
        detector = ActiveSpeakerDetector(synced, predicted, audio.voiced, offset_seconds)
        synced = drop_log.run_checks([NOT_SPEAKING], synced, detector)

    clips = _cut_into_clips(synced, speech, frame_times + offset_seconds)
    clips = drop_log.run_checks([_SILENT], clips, audio)  # cutting may leave a clip without a word
    # Where much of a video is dubbed or out of sync, its short shots are likely to be too.
    if detector and _count_frames(synced) < _MIN_SYNCED_SHARE * _count_frames(audible):
        clips = drop_log.run_checks([_DOUBTFUL], clips, detector)
    return clips, result


def _cut_into_clips(segments: list[Segment], speech: SpeechTrack, audio_times: np.ndarray) -> list[Segment]:
    loudness = speech.level_at(audio_times) * speech.voiced_at(audio_times)
    return [clip for segment in segments for clip in cut_at_pauses(segment, loudness[segment.frames])]


def _measure_offset(
    clips: list[Segment], predicted: np.ndarray
) -> tuple[CurationResult, dict[int, list[int]]]:
    """Return the video's offset and, by track, the frames of the clips whose own offset is another."""
    agreements = {clip: _measure_agreement([clip], predicted) for clip in clips}
    confident = [clip for clip in clips if agreements[clip].confidence >= MIN_OFFSET_CONFIDENCE]
    measurable = [clip for clip in clips if agreements[clip].offset_ms is not None]
    # Faces that do not speak only dilute the estimate, but many short shots may be confident together.
    pooled = _measure_agreement(confident or measurable or clips, predicted)
    corrected_ms = 0
    if pooled.confidence >= MIN_OFFSET_CONFIDENCE:
        # Round towards zero, to whole frames: part of any offset is how far a person's lips lead their voice.
        corrected_ms = int((pooled.offset_ms or 0) / FRAME_MS) * FRAME_MS

    out_of_sync: dict[int, list[int]] = defaultdict(list)
    for clip, agreement in agreements.items():
        if agreement.confidence > 0 and abs((agreement.offset_ms or 0) - corrected_ms) > _MAX_CLIP_OFFSET_MS:
            out_of_sync[clip.track].extend(clip.frames)
    return CurationResult((), pooled.offset_ms, pooled.confidence, corrected_ms), out_of_sync


def _measure_agreement(clips: list[Segment], predicted: np.ndarray) -> Agreement:
    heartbeat()
    mouths = ((clip.times, weighted_shapes(clip.measures["shape"])) for clip in clips)
    return pooled_agreement(mouths, predicted, SHAPE_STILLNESS)


def _count_frames(segments: list[Segment]) -> int:
    """Count each video frame once, however many faces it shows."""
    return len(set().union(*(segment.frames for segment in segments)))

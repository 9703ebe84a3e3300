"""The engine that shapes a mouth with ObamaNet's LSTM, and paints it with its U-Net."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from lipsync_models import audio
from lipsync_models.inference import best_device
from lipsync_models.layers import to_faces
from lipsync_models.obamanet import COLUMNS_PER_STEP, STEP_RATE, WINDOW_SECONDS, ObamaNet
from pipelines.dubbing.crops import Crops
from pipelines.dubbing.engine import Engine, LookAhead, Renderer, RendererFactory, Take, TakeFrame
from pipelines.faces.face import StabilisedFace
from pipelines.faces.keypoints import Keypoints, opening, sketched
from pipelines.media.frame import Frame
from pipelines.media.timing import interpolate_rows, smooth_rows
from pipelines.model_store.references import LoadedModel
from pipelines.speech.track import SpeechTrack
from pipelines.utils import affine
from pipelines.utils.spans import dilate

ANOTHER_FACE = "this face looks unlike the one that the ObamaNet learnt, and gets that person's mouth"

_FRAMES_REDRAWN, _MOST_UNLIKENESS = 5, 0.4
_BREATH_STEPS = STEP_RATE // 4  # how far into a silence the lips may still move


class ObamaNetEngine(Engine):
    def __init__(self, model: LoadedModel[ObamaNet]) -> None:
        self.name, self.lineage = f"obamanet {model.name}", model.lineage
        self._device = best_device()
        self._model, self._basis = model.network.to(self._device).eval(), model.network.basis()
        self._rest = self._resting_shape()

    def prepare_audio(self, speech: SpeechTrack) -> RendererFactory:
        return partial(self._painter, speech)

    def shapes(self, speech: SpeechTrack, times: np.ndarray) -> np.ndarray:
        """The coefficients at some ascending times. Windows start at whole seconds, whichever those are."""
        first, stop = math.floor(times[0]) - WINDOW_SECONDS, math.floor(times[-1]) + WINDOW_SECONDS + 2
        mel = audio.mel_spectrogram(speech[first * audio.SAMPLE_RATE : stop * audio.SAMPLE_RATE])
        steps = self._follow(mel)
        # In silence the LSTM's answer drifts within each window, which would make the lips stir.
        audible = mel[::COLUMNS_PER_STEP].max(axis=1) > audio.SILENCE
        awake = smooth_rows(
            dilate(audible, _BREATH_STEPS, _BREATH_STEPS).astype(np.float32), _BREATH_STEPS / 3
        )
        steps = self._rest + awake[:, None] * (steps[: len(awake)] - self._rest)
        return interpolate_rows(steps, (times - first) * STEP_RATE)

    @torch.inference_mode()
    def _follow(self, mel: np.ndarray) -> np.ndarray:
        return self._model.shaper.follow(torch.from_numpy(mel).to(self._device)).cpu().numpy()

    def _resting_shape(self) -> np.ndarray:
        """Return the coefficients that the LSTM gives silence on average, with the lips shut."""
        silence = np.full((WINDOW_SECONDS * audio.COLUMNS_PER_SECOND, audio.BANDS), audio.SILENCE, np.float32)
        shape = self._follow(silence).mean(axis=0)
        gap, slopes = opening(self._basis.restore(shape, np.zeros(2))), opening(self._basis.components)
        # Each coefficient moves in proportion to how much it varies with the opening in real speech.
        direction = slopes * self._basis.shares
        return shape - max(gap, 0) * direction / max(direction @ slopes, 1e-9)

    def _painter(self, speech: SpeechTrack, take: Take, look_ahead: LookAhead) -> Renderer:
        config = self._model.config
        crops, keypoints = Crops(take, config.crop), Keypoints(StabilisedFace(take))
        # One place on the head for the whole take: the source's own mouth sinks whenever it opens.
        anchor = np.median(self._basis.reduce(keypoints.points[take.clear])[1], axis=0)

        def drawn(
            cues: Sequence[TakeFrame], faces: np.ndarray, shapes: np.ndarray, anchors: np.ndarray
        ) -> Tensor:
            sketches = []
            for cue, face, points in zip(cues, faces, self._basis.restore(shapes, anchors), strict=True):
                in_picture = keypoints.in_picture(points, cue.position)
                sketches.append(
                    sketched(face, affine.apply(crops.transforms[cue.position], in_picture), config)
                )
            with torch.inference_mode():
                return self._model.painter(to_faces(torch.from_numpy(np.stack(sketches)).to(self._device)))

        def paint(cues: Sequence[TakeFrame]) -> list[Frame]:
            shapes, faces = (
                self.shapes(speech, np.array([float(cue.frame.time) for cue in cues])),
                crops.cut(cues),
            )
            return crops.pasted(cues, faces, drawn(cues, faces, shapes, anchor))

        # The model knows one face. Given the real lips' outline, it can redraw that face and no other.
        positions = np.unique(take.clear[np.linspace(0, len(take.clear) - 1, _FRAMES_REDRAWN).astype(int)])
        real = list(look_ahead(positions.tolist()))
        faces = crops.cut(real)
        redrawn = drawn(real, faces, *self._basis.reduce(keypoints.points[positions]))
        if crops.unlikeness(real, faces, redrawn) > _MOST_UNLIKENESS:
            take.doubts.append(ANOTHER_FACE)
        return paint

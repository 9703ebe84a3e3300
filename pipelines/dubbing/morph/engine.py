"""The morph engine: plan a mouth for each frame, borrow the nearest real one, and bend it into place."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch

from lipsync_models.interior import Interior
from lipsync_models.lips import Lips
from pipelines.dubbing.engine import Cue, Engine, LookAhead, Painter, Prepare, Take
from pipelines.dubbing.morph import shaping
from pipelines.dubbing.morph.bank import Bank
from pipelines.dubbing.morph.donor import Donor
from pipelines.dubbing.morph.inside import Inside
from pipelines.dubbing.morph.warp import Mesh, face_box, mouth_box
from pipelines.faces import mouths
from pipelines.faces.face import Face
from pipelines.faces.lip_mesh import LipMesh
from pipelines.faces.paste import match_light
from pipelines.media.patch import Patch
from pipelines.media.picture import Picture
from pipelines.references import Model
from pipelines.speech.listener import Listener, at_times
from pipelines.speech.spoken import Speech

_OUTLINE_SECONDS = 0.06  # for the form of the lips to pass from one donor's to the next's
_FADE_SECONDS = 0.1  # and for their pixels, while the mouth is still
_BRISK = 0.06  # a change of opening, in head sizes, that hides a change of donor
_FADED_IN = 0.85


class MorphEngine(Engine):
    """It runs on the CPU: its networks are too small for a GPU to matter."""

    def __init__(self, model: Model[Lips], listener: Listener, lip_mesh: bytes) -> None:
        self.name, self.lineage = f"morph {model.name}", model.lineage
        self._listener, self._lip_mesh = listener, LipMesh(lip_mesh)

    def listen(self, speech: Speech) -> Prepare:
        threads = torch.get_num_threads()
        torch.set_num_threads(max(threads - 1, 1))  # tracking runs meanwhile, and takes longer
        try:
            return partial(self._painter, shaping.Performance(self._listener.in_blocks(speech)))
        finally:
            torch.set_num_threads(threads)

    def _painter(self, performance: shaping.Performance, take: Take, look_ahead: LookAhead) -> Painter:
        face = Face(take)
        bank = Bank(face, take.clear, look_ahead, self._lip_mesh)
        return _Painter(face, bank, performance, self._listener.lips.interior)


class _Painter:
    def __init__(self, face: Face, bank: Bank, performance: shaping.Performance, interior: Interior) -> None:
        self._face, self._bank, self._performance = face, bank, performance
        self._talks = shaping.talkativeness(bank.habits)
        self._inside = Inside(interior, bank.eye_brightness)
        self._shown: dict[Donor, float] = {}
        self._outline: np.ndarray | None = None

    def __call__(self, cues: Sequence[Cue]) -> list[Picture]:
        times = np.array([float(cue.picture.time) for cue in cues])
        movements = at_times(self._performance.movements, times)
        shapes = shaping.fitted(movements, self._performance, self._bank.habits)
        donors = self._bank.choose(shapes, self._face.turns[[cue.position for cue in cues]])
        plans = zip(cues, donors, shapes, movements, strict=True)
        return [self._paint(*plan) for plan in plans]

    def _paint(self, cue: Cue, donor: Donor, shape: np.ndarray, movement: np.ndarray) -> Picture:
        face, (picture, position) = self._face, cue
        outline = self._advance(donor, shape, float(picture.duration))
        outline[mouths.JAW] = shaping.moved_jaw(face.outlines[position], shape)
        source, target = face.outline_in_view(position), outline @ face.projections[position]
        box = face_box(source, target)
        patch = Patch.cut(picture, face.to_views[position], box)
        mesh = Mesh(target, box, patch.pixels_per_unit / 2)  # its lips will be covered
        painted = patch.holding(patch.warped(patch, mesh.onto(patch, mesh.displacements(source))))
        mouth, mesh = painted.part(mouth_box(target)), Mesh(target, mouth_box(target), patch.pixels_per_unit)
        mask = mesh.onto(mouth, mesh.mouth_mask())
        layers = [
            weight * self._borrowed(shown, shape, movement, mesh, mouth)
            for shown, weight in self._shown.items()
        ]
        mouth.paint(match_light(sum(layers[1:], layers[0]), mouth.rgb, mask), mask)
        return patch.pasted(picture, painted.rgb)

    def _advance(self, donor: Donor, shape: np.ndarray, seconds: float) -> np.ndarray:
        """Move on by a frame: settle how much of each donor shows, and return the lips' outline."""
        outline, fade = shaping.with_lips(donor.outline, shape), 1.0
        if self._outline is not None:
            speed = abs(shape[0] - mouths.measure(self._outline)[0]) / _BRISK
            fade = min(1, seconds / _FADE_SECONDS + speed)
            memory = np.exp(-seconds / _OUTLINE_SECONDS)
            outline += memory * (shaping.with_lips(self._outline, shape) - outline)
        others = [shown for shown in self._shown if shown is not donor]
        share = self._shown.get(donor, 0) + fade
        self._shown = {donor: 1.0}
        if others and share < _FADED_IN:
            fading = min(others, key=lambda other: abs(other.shape[0] - shape[0]))
            self._shown = {donor: share, fading: 1 - share}
        self._outline = outline
        return outline.copy()

    def _borrowed(
        self, donor: Donor, shape: np.ndarray, movement: np.ndarray, mesh: Mesh, mouth: Patch
    ) -> np.ndarray:
        kept = shaping.share_of_aperture(donor.shape[0], shape[0], self._talks)
        rgb = donor.patch.warped(mouth, mesh.onto(mouth, mesh.displacements(donor.outline_in_view, kept)))
        self._inside.fill(mouth.holding(rgb), mesh, movement, donor.shape[0], kept)
        self._inside.seal(mouth.holding(rgb), mesh, donor.shape[0], shape[0])
        return rgb

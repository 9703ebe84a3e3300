"""The morph engine: plan a mouth for each frame, borrow the nearest real one, and bend it into place."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch

from lipsync_models.interior import Interior
from lipsync_models.lip_prediction import BITE
from lipsync_models.lips import Lips
from pipelines.dubbing.engine import Engine, LookAhead, Renderer, RendererFactory, Take, TakeFrame
from pipelines.dubbing.morph import shaping
from pipelines.dubbing.morph.bank import Bank
from pipelines.dubbing.morph.donor import Donor
from pipelines.dubbing.morph.inside import Inside
from pipelines.dubbing.morph.selection import Choice, DonorSelector
from pipelines.dubbing.morph.style import Expressions, PredictedTrack, SpeakingStyle
from pipelines.dubbing.morph.warp import Mesh, face_box, kept_clear, mouth_box
from pipelines.faces import mouths
from pipelines.faces.face import StabilisedFace
from pipelines.faces.lip_mesh import LipMesh
from pipelines.faces.paste import match_light
from pipelines.media.frame import Frame
from pipelines.media.patch import Patch
from pipelines.model_store.references import LoadedModel
from pipelines.speech.track import SpeechTrack
from pipelines.sync.lip_predictor import LipPredictor, at_times

_OUTLINE_SECONDS = 0.06  # for the form of the lips to pass from one donor's to the next's
_SURFACE_FADE_SECONDS = 0.2
_INSIDE_FADE_SECONDS = 0.1  # while the mouth is still
_BRISK = 0.08  # a change of opening, in head sizes, that hides a change of donor
_FADED_IN = 0.85
_SECONDS_PLANNED_AHEAD = 1.0


class MorphEngine(Engine):
    """It runs on the CPU: its networks are too small for a GPU to matter."""

    def __init__(self, model: LoadedModel[Lips], listener: LipPredictor, lip_mesh: bytes) -> None:
        self.name, self.lineage = f"morph {model.name}", model.lineage
        self._listener, self._lip_mesh = listener, LipMesh(lip_mesh)

    def prepare_audio(self, speech: SpeechTrack) -> RendererFactory:
        threads = torch.get_num_threads()
        torch.set_num_threads(max(threads - 1, 1))  # tracking runs meanwhile, and takes longer
        try:
            return partial(self._painter, PredictedTrack(self._listener.articulation(speech)))
        finally:
            torch.set_num_threads(threads)

    def _painter(self, track: PredictedTrack, take: Take, look_ahead: LookAhead) -> Renderer:
        face = StabilisedFace(take)
        bank = Bank(face, take.clear, look_ahead, self._lip_mesh)
        return _Painter(face, bank, track, self._listener.lips.interior)


class _Fade:
    """A cross-fade between donors, in which at most two show at once."""

    def __init__(self) -> None:
        self.shares: dict[Donor, float] = {}

    def advance(self, donor: Donor, step: float) -> None:
        share = self.shares.pop(donor, 0) + step
        if self.shares and share < _FADED_IN:
            self.shares = {donor: share, max(self.shares, key=self.shares.__getitem__): 1 - share}
        else:
            self.shares = {donor: 1.0}

    def mix(self, render: Callable[[Donor], np.ndarray]) -> np.ndarray:
        if len(self.shares) == 1:
            return render(*self.shares)
        layers = [np.float32(share) * render(donor) for donor, share in self.shares.items()]
        return sum(layers[1:], layers[0])


class _Painter:
    def __init__(self, face: StabilisedFace, bank: Bank, track: PredictedTrack, interior: Interior) -> None:
        self._face, self._track = face, track
        self._expressions = Expressions.of(face)
        self._style = SpeakingStyle(bank.shapes, self._expressions, face.rate)
        self._selector = DonorSelector(bank, face.turns, self._expressions, face.rate)
        self._inside = Inside(interior, bank.eye_brightness)
        self._surface_fade, self._inside_fade = _Fade(), _Fade()
        self._outline: np.ndarray | None = None

    def __call__(self, cues: Sequence[TakeFrame]) -> list[Frame]:
        times, positions = self._with_frames_ahead(cues)
        articulation = at_times(self._track.articulation, times)
        shapes = self._style.shapes(articulation, self._track, positions)
        choices = self._selector.choose(shapes, articulation, positions, len(cues))
        return [self._paint(*plan) for plan in zip(cues, choices, shapes, articulation, strict=False)]

    def _with_frames_ahead(self, cues: Sequence[TakeFrame]) -> tuple[np.ndarray, np.ndarray]:
        """Return the times and positions of the cues, and a guess at those of the frames after them."""
        times, positions = [float(cue.frame.time) for cue in cues], [cue.position for cue in cues]
        ahead = np.arange(1, round(_SECONDS_PLANNED_AHEAD * self._face.rate) + 1)
        direction = -1 if len(cues) > 1 and positions[-1] < positions[-2] else 1
        later = (positions[-1] + direction * ahead).clip(0, len(self._face.shapes) - 1)
        return np.append(times, times[-1] + ahead / self._face.rate), np.append(positions, later)

    def _paint(self, cue: TakeFrame, choice: Choice, shape: np.ndarray, articulation: np.ndarray) -> Frame:
        face, (picture, position, occlusion) = self._face, cue
        outline = self._advance(choice, shape, position, float(picture.duration))
        outline[mouths.JAW] = shaping.moved_jaw(face.outlines[position], shape)
        source, target = face.outline_in_view(position), outline @ face.projections[position]
        box, to_view = face_box(source, target), face.to_views[position]
        patch = Patch.cut(picture, to_view, box)
        mesh = Mesh(target, box, patch.pixels_per_unit / 2)  # its lips will be covered
        displacements = mesh.onto(patch, mesh.displacements(source))
        if occlusion:
            clearance = occlusion.clearance(patch.from_picture(to_view), patch.size) / patch.pixels_per_unit
            displacements = kept_clear(displacements, clearance)
        painted = patch.holding(patch.warped(patch, displacements))
        mouth, mesh = painted.part(mouth_box(target)), Mesh(target, mouth_box(target), patch.pixels_per_unit)
        mask = mesh.onto(mouth, mesh.mouth_mask())
        borrowed, visible = self._borrowed(mouth, mesh, shape, articulation)
        if occlusion:
            in_frame = occlusion.visibility(mouth.from_picture(to_view), mouth.size)
            visible = in_frame if visible is None else visible * in_frame
        mouth.paint(
            match_light(borrowed, mouth.rgb, mask, visible), mask if visible is None else mask * visible
        )
        return patch.pasted(picture, painted.rgb)

    def _advance(self, choice: Choice, shape: np.ndarray, position: int, seconds: float) -> np.ndarray:
        """Move on by a frame: settle how much of each donor shows, and return the lips' outline."""
        lift = self._expressions.lift[position] - self._expressions.lift[choice.inside.position]
        outline = shaping.with_raised_corners(shaping.with_lips(choice.inside.outline, shape), lift)
        speed = 0.0
        if self._outline is not None:
            speed = abs(shape[mouths.OPENING] - mouths.measure(self._outline)[mouths.OPENING])
            memory = np.exp(-seconds / _OUTLINE_SECONDS)
            outline += memory * (shaping.with_lips(self._outline, shape) - outline)
        self._surface_fade.advance(choice.surface, seconds / _SURFACE_FADE_SECONDS)
        self._inside_fade.advance(choice.inside, seconds / _INSIDE_FADE_SECONDS + speed / _BRISK)
        self._outline = outline
        return outline.copy()

    def _borrowed(
        self, mouth: Patch, mesh: Mesh, shape: np.ndarray, articulation: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the donors' pixels, bent into the mesh's outline, for each pixel of the mouth's patch.

        The second result is 0 where something hides a donor's face, or None if nothing does.
        """
        visible: np.ndarray | None = None

        def warped(
            donor: Donor, onto: Patch, field: np.ndarray, mask: np.ndarray | None = None
        ) -> np.ndarray:
            """Warp a donor, and note what is hidden in the part of it that `mask` will show."""
            nonlocal visible
            if donor.visible is not None:
                hidden = 1 - donor.patch.warped(mouth, mesh.onto(mouth, field), donor.visible).clip(0, 1)
                if mask is not None:
                    hidden *= mesh.onto(mouth, mask) > 0
                visible = np.minimum(1 - hidden, 1 if visible is None else visible)
            return donor.patch.warped(onto, mesh.onto(onto, field))

        def lips(donor: Donor) -> np.ndarray:
            return warped(
                donor, mouth, mesh.displacements(shaping.without_inner_edges(donor.outline_in_view))
            )

        surface = mouth.holding(self._surface_fade.mix(lips))
        skin = self._surface_fade.mix(lambda donor: donor.appearance.skin)
        aperture, opening = surface.part(mesh.aperture_box()), shape[mouths.OPENING]
        inside_mask = mesh.inside_mask()

        def inside(donor: Donor) -> np.ndarray:
            kept = shaping.share_of_aperture(donor.shape[mouths.OPENING], opening, self._style.talks)
            displacements = mesh.displacements(donor.outline_in_view, kept, articulation[BITE])
            layer = aperture.holding(warped(donor, aperture, displacements, inside_mask))
            self._inside.fill(layer, mesh, articulation, donor, kept)
            self._inside.seal(layer, mesh, donor, opening)
            return layer.rgb * (skin / donor.appearance.skin)

        aperture.paint(self._inside_fade.mix(inside), mesh.onto(aperture, inside_mask))
        return surface.rgb, visible

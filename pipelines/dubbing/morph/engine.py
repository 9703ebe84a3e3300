"""The morph engine's rendering loop. The package's docstring explains the whole method.

For each batch of frames, the target shapes and the donors are planned a second ahead. Each frame is then
built in three layers: its own lower face with the jaw warped, the surface donor over that, and the inside
donor in the aperture. A change of donor would show as a jump, so the outline glides from the old donor's
form to the new one's, and the pixels cross-fade.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce

import numpy as np
import torch

from lipsync_models.lip_prediction import BITE_COLUMN
from lipsync_models.lips import Lips, MouthInterior
from pipelines.dubbing.engine import Engine, LookAhead, Renderer, RendererFactory, Take, TakeFrame
from pipelines.dubbing.morph import shaping
from pipelines.dubbing.morph.bank import DonorBank
from pipelines.dubbing.morph.donor import Donor
from pipelines.dubbing.morph.interior import InteriorRenderer
from pipelines.dubbing.morph.selection import DonorPair, DonorSelector
from pipelines.dubbing.morph.style import Expressions, PredictedSpeech, SpeakingStyle
from pipelines.dubbing.morph.warp import WarpGrid, limit_near_occluder, lower_face_box, mouth_box
from pipelines.faces.blending import match_light
from pipelines.faces.lip_mesh import LipMesh
from pipelines.faces.mouths import JAW, OPENING, measure_outlines
from pipelines.faces.stabilised_face import StabilisedFace
from pipelines.media.frame import Frame
from pipelines.media.patch import Patch
from pipelines.model_store.references import LoadedModel
from pipelines.speech.track import SpeechTrack
from pipelines.sync.lip_predictor import LipPredictor, interpolate_steps

_PLAN_AHEAD_SECONDS = 1.0
_OUTLINE_GLIDE_SECONDS = 0.06  # the time constant with which the lips take on a new donor's form
_SURFACE_FADE_SECONDS = 0.2
_INSIDE_FADE_SECONDS = 0.1  # while the mouth is still
_CUT_HIDING_MOVEMENT = 0.08  # a change of opening, in head sizes, that hides a change of the inside donor
_FADE_COMPLETE_WEIGHT = 0.85


class MorphEngine(Engine):
    """The built-in engine. It runs on the CPU, because its networks are too small for a GPU to matter."""

    def __init__(self, model: LoadedModel[Lips], predictor: LipPredictor, lip_mesh: bytes) -> None:
        self.name = f"morph {model.name}"
        self.lineage = model.lineage
        self._predictor = predictor
        self._lip_mesh = LipMesh(lip_mesh)

    def prepare_audio(self, speech: SpeechTrack) -> RendererFactory:
        """Predict the articulation of a whole audio track. The result builds a renderer for each take."""
        threads = torch.get_num_threads()
        torch.set_num_threads(max(threads - 1, 1))  # tracking runs meanwhile, and takes longer
        try:
            return partial(self._make_renderer, PredictedSpeech(self._predictor.articulation(speech)))
        finally:
            torch.set_num_threads(threads)

    def _make_renderer(self, speech: PredictedSpeech, take: Take, look_ahead: LookAhead) -> Renderer:
        face = StabilisedFace(take)
        bank = DonorBank(face, take.clear_positions, look_ahead, self._lip_mesh)
        return _MorphRenderer(face, bank, speech, self._predictor.lips.interior)


class _CrossFade:
    """A cross-fade between donors, in which at most two show at once."""

    def __init__(self) -> None:
        self._weights: dict[Donor, float] = {}

    def advance(self, donor: Donor, step: float) -> None:
        """Raise a donor's weight by `step`, and give the remainder to the strongest of the others."""
        weight = self._weights.pop(donor, 0) + step
        if self._weights and weight < _FADE_COMPLETE_WEIGHT:
            strongest = max(self._weights, key=lambda other: self._weights[other])
            self._weights = {donor: weight, strongest: 1 - weight}
        else:
            self._weights = {donor: 1.0}

    def mix(self, render: Callable[[Donor], np.ndarray]) -> np.ndarray:
        """Return the weighted sum of what `render` gives for each donor that shows."""
        if len(self._weights) == 1:
            return render(next(iter(self._weights)))
        incoming, outgoing = (np.float32(weight) * render(donor) for donor, weight in self._weights.items())
        return incoming + outgoing


class _MorphRenderer:
    """Renders one take. It remembers the last frame's donors and outline, so batches must come in order."""

    def __init__(
        self, face: StabilisedFace, bank: DonorBank, speech: PredictedSpeech, interior: MouthInterior
    ) -> None:
        self._face = face
        self._speech = speech
        self._expressions = Expressions.measure(face)
        self._style = SpeakingStyle(bank.shapes, self._expressions, face.rate)
        self._selector = DonorSelector(bank.donors, face.yaw_and_pitch, self._expressions, face.rate)
        self._interior = InteriorRenderer(interior, bank.eye_brightness)
        self._surface_fade, self._inside_fade = _CrossFade(), _CrossFade()
        self._last_outline: np.ndarray | None = None

    def __call__(self, batch: Sequence[TakeFrame]) -> list[Frame]:
        times, positions = self._frames_to_plan(batch)
        articulation = interpolate_steps(self._speech.articulation, times)
        shapes = self._style.target_shapes(articulation, self._speech, positions)
        donors = self._selector.choose(shapes, articulation, positions, len(batch))
        return [self._render(*plan) for plan in zip(batch, donors, shapes, articulation, strict=False)]

    def _frames_to_plan(self, batch: Sequence[TakeFrame]) -> tuple[np.ndarray, np.ndarray]:
        """Return the times and positions of a batch's frames, and a guess at those of the next second."""
        times = [float(source.frame.time) for source in batch]
        positions = [source.position for source in batch]
        ahead = np.arange(1, round(_PLAN_AHEAD_SECONDS * self._face.rate) + 1)
        # Footage that is shorter than the audio may be playing backwards.
        direction = -1 if len(batch) > 1 and positions[-1] < positions[-2] else 1
        later = (positions[-1] + direction * ahead).clip(0, len(self._face.shapes) - 1)
        return np.append(times, times[-1] + ahead / self._face.rate), np.append(positions, later)

    def _render(
        self, source: TakeFrame, donors: DonorPair, shape: np.ndarray, articulation: np.ndarray
    ) -> Frame:
        """Return a copy of a frame in which the mouth has the target shape."""
        frame, position, occlusion = source
        outline = self._advance(donors, shape, position, float(frame.duration))
        outline[JAW] = shaping.move_jaw(self._face.outlines[position], shape)
        target = outline @ self._face.projections[position]

        original, lower_face = self._warp_jaw(source, target)
        mouth = lower_face.sub_patch(mouth_box(target))  # it shares its pixels with `lower_face`
        grid = WarpGrid(target, mouth_box(target), original.pixels_per_unit)
        donor_rgb, visible = self._warp_donors(mouth, grid, shape, articulation)
        if occlusion:
            in_frame = occlusion.visibility(mouth.frame_to_patch(self._face.to_views[position]), mouth.size)
            visible = in_frame if visible is None else visible * in_frame

        mask = grid.resample(mouth, grid.mouth_mask())
        opacity = mask if visible is None else mask * visible
        mouth.blend_in(match_light(donor_rgb, mouth.rgb, mask, visible), opacity)
        return original.paste_into(frame, lower_face.rgb)

    def _advance(self, donors: DonorPair, shape: np.ndarray, position: int, seconds: float) -> np.ndarray:
        """Move both cross-fades on by a frame, and return the lips' target outline, in the head's axes."""
        lift = self._expressions.lift[position] - self._expressions.lift[donors.inside.position]
        outline = shaping.raise_corners(shaping.bend_lips(donors.inside.outline, shape), lift)
        movement = 0.0
        if self._last_outline is not None:
            movement = abs(shape[OPENING] - measure_outlines(self._last_outline)[OPENING])
            # Both outlines have the target shape, so this smooths the lips' form without delaying speech.
            memory = np.exp(-seconds / _OUTLINE_GLIDE_SECONDS)
            outline += memory * (shaping.bend_lips(self._last_outline, shape) - outline)
        self._surface_fade.advance(donors.surface, seconds / _SURFACE_FADE_SECONDS)
        self._inside_fade.advance(
            donors.inside, seconds / _INSIDE_FADE_SECONDS + movement / _CUT_HIDING_MOVEMENT
        )
        self._last_outline = outline
        return outline.copy()

    def _warp_jaw(self, source: TakeFrame, target: np.ndarray) -> tuple[Patch, Patch]:
        """Return the frame's lower face as it is, and a copy that is warped onto the target outline."""
        frame, position, occlusion = source
        to_view = self._face.to_views[position]
        outline = self._face.outline_in_view(position)
        box = lower_face_box(outline, target)
        patch = Patch.cut(frame, to_view, box)
        grid = WarpGrid(target, box, patch.pixels_per_unit / 2)  # coarse, since donors will replace the lips
        displacements = grid.resample(patch, grid.displacements(outline))
        if occlusion:
            clearance = occlusion.clearance(patch.frame_to_patch(to_view), patch.size) / patch.pixels_per_unit
            displacements = limit_near_occluder(displacements, clearance)
        return patch, patch.with_rgb(patch.warp_onto(patch, displacements))

    def _warp_donors(
        self, mouth: Patch, grid: WarpGrid, shape: np.ndarray, articulation: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the donors' RGB, warped onto the grid's target outline, for each pixel of the mouth's patch.

        The second result is 0 where a donor was occluded in its own frame, or None if none of them was.
        """
        visibilities = []

        def occluded_pixels(donor: Donor, field: np.ndarray) -> np.ndarray:
            return 1 - donor.patch.warp_onto(mouth, grid.resample(mouth, field), donor.visible).clip(0, 1)

        def warp_surface(donor: Donor) -> np.ndarray:
            field = grid.displacements(shaping.trim_inner_edges(donor.outline_in_view))
            if donor.visible is not None:
                visibilities.append(1 - occluded_pixels(donor, field))
            return donor.patch.warp_onto(mouth, grid.resample(mouth, field))

        surface = mouth.with_rgb(self._surface_fade.mix(warp_surface))
        skin = self._surface_fade.mix(lambda donor: donor.appearance.skin)
        aperture = surface.sub_patch(grid.aperture_box())
        inside_mask = grid.inside_mask()

        def warp_inside(donor: Donor) -> np.ndarray:
            coverage = shaping.aperture_coverage(donor.shape[OPENING], shape[OPENING], self._style.talking)
            field = grid.displacements(donor.outline_in_view, coverage, articulation[BITE_COLUMN])
            if donor.visible is not None:
                visibilities.append(
                    1 - occluded_pixels(donor, field) * (grid.resample(mouth, inside_mask) > 0)
                )
            layer = aperture.with_rgb(donor.patch.warp_onto(aperture, grid.resample(aperture, field)))
            self._interior.fill_gap(layer, grid, articulation, donor, coverage)
            self._interior.shade_seam(layer, grid, donor, shape[OPENING])
            return layer.rgb * (skin / donor.appearance.skin)  # in the surface donor's light

        aperture.blend_in(self._inside_fade.mix(warp_inside), grid.resample(aperture, inside_mask))
        return surface.rgb, (reduce(np.minimum, visibilities) if visibilities else None)

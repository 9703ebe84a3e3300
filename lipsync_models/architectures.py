"""The layers of each network at each size: `paper`, `hd` and `small`."""

from dataclasses import dataclass, replace

from lipsync_models.crops import BOX, RIGID, CropSpec
from lipsync_models.discriminator import DiscriminatorConfig
from lipsync_models.expert import ExpertConfig
from lipsync_models.generator import GeneratorConfig
from lipsync_models.layers import Conv, Layers
from lipsync_models.timing import FPS


@dataclass(frozen=True)
class Architecture:
    expert: ExpertConfig
    generator: GeneratorConfig
    discriminator: DiscriminatorConfig


def _down(channels: int, residuals: int = 0) -> Conv:
    return Conv(channels, stride=2, residuals=residuals)


def _up(channels: int, residuals: int = 0) -> Conv:
    return Conv(channels, stride=2, residuals=residuals, transposed=True)


def _to_vector(side: int) -> Layers:
    return Conv(512, side, padding=0), Conv(512, 1)


def _paper_audio(residuals_at_256: int) -> Layers:
    return (
        Conv(32, residuals=2),
        Conv(64, stride=(3, 1), residuals=2),
        Conv(128, stride=3, residuals=2),
        Conv(256, stride=(3, 2), residuals=residuals_at_256),
        *_to_vector(3),
    )


def paper(geometry: str = RIGID) -> Architecture:
    """Wav2Lip's networks, layer for layer."""
    crop = CropSpec(96, geometry)
    offset = -1 / FPS if geometry == BOX else GeneratorConfig.audio_offset  # as the authors' was trained
    expert_faces = (
        Conv(32, 7),
        Conv(64, 5, stride=(1, 2), padding=1, residuals=2),
        *(_down(128, 3), _down(256, 2), _down(512, 2), _down(512)),
        *_to_vector(3),
    )
    encoder = (Conv(16, 7), _down(32, 2), _down(64, 3), _down(128, 2), _down(256, 2), _down(512, 1))
    decoder = (
        Conv(512, 1),
        Conv(512, padding=0, residuals=1, transposed=True),
        *(_up(channels, 2) for channels in (512, 384, 256, 128, 64)),
    )
    critic = (
        Conv(32, 7),
        *(Conv(64, 5, stride=(1, 2)), Conv(64, 5)),
        *(Conv(128, 5, stride=2), Conv(128, 5)),
        *(Conv(256, 5, stride=2), Conv(256, 5)),
        *(_down(512), Conv(512), _down(512), Conv(512)),
        *_to_vector(3),
    )
    return Architecture(
        ExpertConfig(crop, expert_faces, _paper_audio(2)),
        GeneratorConfig(
            crop,
            (*_stages(encoder), _to_vector(3)),
            _paper_audio(1),
            _stages(decoder),
            Conv(32),
            audio_offset=offset,
        ),
        DiscriminatorConfig(crop, critic),
    )


def hd(size: int, geometry: str = RIGID) -> Architecture:
    """The paper's networks with one more level, for crops of a multiple of 64 px from 192 up."""
    base, crop, side = paper(geometry), CropSpec(size, geometry), size // 64
    first, (_, *rest) = base.generator.decoder[0], base.generator.decoder[1:]
    spread = Conv(512, side, padding=0, residuals=1, transposed=True)
    return Architecture(
        replace(
            base.expert,
            crop=crop,
            face_encoder=(*base.expert.face_encoder[:-2], _down(512), *_to_vector(side)),
        ),
        replace(
            base.generator,
            crop=crop,
            face_encoder=(*base.generator.face_encoder[:-1], (_down(512, 1),), _to_vector(side)),
            decoder=(first, (spread,), (_up(512, 1),), *rest),
        ),
        DiscriminatorConfig(
            crop, (*base.discriminator.layers[:-2], _down(512), Conv(512), *_to_vector(side))
        ),
    )


def small() -> Architecture:
    """Narrow networks that halve the picture in their first layer, for training on a CPU."""
    crop = CropSpec(96)
    hearing = (Conv(16, stride=(2, 1)), _down(32), _down(64, 1), _down(96), Conv(128, (5, 2), padding=0))
    expert_faces = (Conv(24, 4, stride=2), _down(32), _down(64, 1), _down(96), Conv(128, (3, 6), padding=0))
    encoder = (Conv(16, 4, stride=2), _down(32), _down(48), _down(64), _down(96), Conv(64, padding=0))
    decoder = (Conv(128, 1), Conv(96, padding=0, transposed=True), _up(96), _up(64, 1), _up(32, 1), _up(24))
    critic = (Conv(24, 4, stride=2), Conv(48, 4, stride=2), Conv(64, 4, stride=2))
    return Architecture(
        ExpertConfig(crop, (*expert_faces, Conv(128, 1)), (*hearing, Conv(128, 1))),
        GeneratorConfig(
            crop,
            _stages(encoder),
            hearing,
            _stages(decoder),
            Conv(24),
            hidden_from=0.27,
            drawn_from=1 / 3,
            upscale=2,
            modulated=True,
        ),
        DiscriminatorConfig(crop, critic, region=(1 / 4, 1 / 2, 3 / 4, 5 / 6), slope=0.2, detail_gain=4.0),
    )


def _stages(layers: Layers) -> tuple[Layers, ...]:
    return tuple((layer,) for layer in layers)

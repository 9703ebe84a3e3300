"""The layers of Wav2Lip's three networks in each preset: `paper`, `hd` and `small`."""

from dataclasses import dataclass, replace

from lipsync_models.crops import BOX, RIGID, CropSpec
from lipsync_models.expert import ExpertConfig
from lipsync_models.layers import Conv, Layers
from lipsync_models.timing import FPS
from lipsync_models.wav2lip.discriminator import DiscriminatorConfig
from lipsync_models.wav2lip.generator import GeneratorConfig


@dataclass(frozen=True)
class Architecture:
    """The configs of three networks that work on the same crops."""

    expert: ExpertConfig
    generator: GeneratorConfig
    discriminator: DiscriminatorConfig


def paper(geometry: str = RIGID) -> Architecture:
    """Return the networks of the authors' code, layer for layer, for 96 px crops."""
    crop = CropSpec(96, geometry)
    expert = ExpertConfig(
        crop,
        face_encoder=(
            Conv(32, 7),
            Conv(64, 5, stride=(1, 2), padding=1, residuals=2),
            _down(128, 3),
            _down(256, 2),
            _down(512, 2),
            _down(512),
            *_to_vector(3),
        ),
        audio_encoder=_paper_audio_encoder(residuals_at_256=2),
    )
    generator = GeneratorConfig(
        crop,
        face_encoder=(
            *_stages(Conv(16, 7), _down(32, 2), _down(64, 3), _down(128, 2), _down(256, 2), _down(512, 1)),
            _to_vector(3),
        ),
        audio_encoder=_paper_audio_encoder(residuals_at_256=1),
        decoder=_stages(
            Conv(512, 1), _from_vector(3), *(_up(channels, 2) for channels in (512, 384, 256, 128, 64))
        ),
        head=Conv(32),
        # The authors trained on box crops, with a mel window that starts one frame early.
        audio_offset=-1 / FPS if geometry == BOX else GeneratorConfig.audio_offset,
    )
    discriminator = DiscriminatorConfig(
        crop,
        layers=(
            Conv(32, 7),
            Conv(64, 5, stride=(1, 2)),
            Conv(64, 5),
            Conv(128, 5, stride=2),
            Conv(128, 5),
            Conv(256, 5, stride=2),
            Conv(256, 5),
            _down(512),
            Conv(512),
            _down(512),
            Conv(512),
            *_to_vector(3),
        ),
    )
    return Architecture(expert, generator, discriminator)


def hd(size: int, geometry: str = RIGID) -> Architecture:
    """Return the paper's networks with one more level, for crops of a multiple of 64 px from 192 up."""
    base = paper(geometry)
    crop = CropSpec(size, geometry)
    side = size // 64  # of the deepest feature map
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
            decoder=(*_stages(Conv(512, 1), _from_vector(side), _up(512, 1)), *base.generator.decoder[2:]),
        ),
        DiscriminatorConfig(
            crop, (*base.discriminator.layers[:-2], _down(512), Conv(512), *_to_vector(side))
        ),
    )


def small() -> Architecture:
    """Return narrow networks that halve the resolution in their first layer, for training on a CPU."""
    crop = CropSpec(96)
    mel_layers = (Conv(16, stride=(2, 1)), _down(32), _down(64, 1), _down(96), Conv(128, (5, 2), padding=0))
    mouth_layers = (Conv(24, 4, stride=2), _down(32), _down(64, 1), _down(96), Conv(128, (3, 6), padding=0))
    return Architecture(
        ExpertConfig(crop, (*mouth_layers, Conv(128, 1)), (*mel_layers, Conv(128, 1))),
        GeneratorConfig(
            crop,
            face_encoder=_stages(
                Conv(16, 4, stride=2), _down(32), _down(48), _down(64), _down(96), Conv(64, padding=0)
            ),
            audio_encoder=mel_layers,
            decoder=_stages(
                Conv(128, 1), Conv(96, padding=0, transposed=True), _up(96), _up(64, 1), _up(32, 1), _up(24)
            ),
            head=Conv(24),
            hidden_from=0.27,
            drawn_from=1 / 3,
            upscale=2,
            modulated=True,
        ),
        DiscriminatorConfig(
            crop,
            layers=(Conv(24, 4, stride=2), Conv(48, 4, stride=2), Conv(64, 4, stride=2)),
            region=(1 / 4, 1 / 2, 3 / 4, 5 / 6),
            slope=0.2,
            detail_gain=4.0,
        ),
    )


def _down(channels: int, residuals: int = 0) -> Conv:
    return Conv(channels, stride=2, residuals=residuals)


def _up(channels: int, residuals: int = 0) -> Conv:
    return Conv(channels, stride=2, residuals=residuals, transposed=True)


def _to_vector(side: int) -> Layers:
    """Return the layers that reduce a square feature map to one position."""
    return Conv(512, side, padding=0), Conv(512, 1)


def _from_vector(side: int) -> Conv:
    """Return the layer that expands one position to a square feature map."""
    return Conv(512, side, padding=0, residuals=1, transposed=True)


def _paper_audio_encoder(residuals_at_256: int) -> Layers:
    return (
        Conv(32, residuals=2),
        Conv(64, stride=(3, 1), residuals=2),
        Conv(128, stride=3, residuals=2),
        Conv(256, stride=(3, 2), residuals=residuals_at_256),
        *_to_vector(3),
    )


def _stages(*layers: Conv) -> tuple[Layers, ...]:
    """Make each layer a stage of its own."""
    return tuple((layer,) for layer in layers)

"""Whisper's encoder, frozen: speech features that carry over between voices."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, layer_norm, scaled_dot_product_attention

from lipsync_models import audio
from lipsync_models.timing import SPEECH_RATE


@dataclass(frozen=True)
class Whisper:
    """One size of Whisper, and how many of its encoder's layers are kept."""

    repository: str
    channels: int
    layers: int


@dataclass(frozen=True)
class Features:
    """The outputs of some of an encoder's layers, counted from 1, side by side."""

    whisper: Whisper
    layers: tuple[int, ...]

    @property
    def width(self) -> int:
        return self.whisper.channels * len(self.layers)


TINY, SMALL = Whisper("openai/whisper-tiny", 384, 4), Whisper("openai/whisper-small", 768, 6)

FEATURES, LARGE_FEATURES = "whisper-tiny-2-3", "whisper-small-4-6"
EARLIER_FEATURES = "whisper-tiny-2-4"  # those of lips models from 0.7.0 and before
KNOWN_FEATURES = {
    FEATURES: Features(TINY, (2, 3)),
    LARGE_FEATURES: Features(SMALL, (4, 6)),
    EARLIER_FEATURES: Features(TINY, (2, 4)),
}
"""The names are those that weight files record. Middle layers predict a mouth best."""

RATE = SPEECH_RATE
"""Steps a second. Step i is centred on sample 320 i."""
HOP = audio.SAMPLE_RATE // RATE

_CHANNELS_PER_HEAD, _POSITIONS = 64, 1500
_FFT_SIZE = 400
_DECADES_HEARD = 8.0  # below the loudest band
_LOUDNESS = 0.1
# A track is narrowband if less than this share of its power lies above the telephone's band.
_NARROWBAND_SHARE, _ABOVE_TELEPHONE_HERTZ = 1e-6, 4500
_COMFORT_NOISE = 10 ** (-35 / 20)  # beside the level of the track


class SpeechEncoder(nn.Module):
    """Its parts have the names that they have in the published checkpoint."""

    def __init__(self, features: str = FEATURES) -> None:
        super().__init__()
        self.features = KNOWN_FEATURES[features]
        channels = self.features.whisper.channels
        self.conv1 = nn.Conv1d(audio.BANDS, channels, 3, padding=1)
        self.conv2 = nn.Conv1d(channels, channels, 3, stride=2, padding=1)
        self.embed_positions = nn.ParameterDict({"weight": torch.empty(_POSITIONS, channels)})
        self.layers = nn.Sequential(*(_Layer(channels) for _ in range(self.features.whisper.layers)))

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor], features: str = FEATURES) -> "SpeechEncoder":
        with torch.device("meta"):
            encoder = cls(features)
        encoder.load_state_dict(tensors, assign=True)
        return encoder.float().requires_grad_(False).eval()

    def forward(self, samples: Tensor) -> Tensor:
        """Encode (batch, samples) at 16 kHz and any level, up to 30 s, as (batch, steps, features)."""
        return self.encode(log_mel(_with_comfort_noise(samples)))

    def encode(self, mel: Tensor) -> Tensor:
        steps = gelu(self.conv2(gelu(self.conv1(mel.to(self.conv1.weight))))).mT
        steps = steps + self.embed_positions["weight"][: steps.shape[1]]
        outputs = []
        for number in range(1, max(self.features.layers) + 1):
            steps = self.layers[number - 1](steps)
            if number in self.features.layers:
                outputs.append(layer_norm(steps, steps.shape[2:]))
        return torch.cat(outputs, dim=2).float()


def levels(samples: Tensor) -> Tensor:
    return samples.unfold(1, HOP, HOP).norm(dim=2) / HOP**0.5


def loudness(samples: Tensor) -> Tensor:
    """The level of each row, with every moment weighted by its own level: silence counts for nothing."""
    steps = levels(samples)
    return (steps.square().sum(dim=1) / steps.sum(dim=1).clamp(min=1e-9)).clamp(min=1e-9)


def _with_comfort_noise(samples: Tensor) -> Tensor:
    """Add faint noise to the rows that are narrowband.

    A telephone codec leaves empty bands and holes in the spectrum, which the encoder takes for consonants.
    """
    length = samples.shape[1]
    power = torch.fft.rfft(samples * torch.hann_window(length, device=samples.device)).abs().square()
    high_power = power[:, length * _ABOVE_TELEPHONE_HERTZ // audio.SAMPLE_RATE :].sum(dim=1)
    is_narrowband = high_power < _NARROWBAND_SHARE * power.sum(dim=1)
    if not is_narrowband.any():
        return samples
    noise = torch.randn(length, generator=torch.Generator().manual_seed(0)).to(samples)
    return samples + (is_narrowband * loudness(samples) * _COMFORT_NOISE)[:, None] * noise


def log_mel(samples: Tensor) -> Tensor:
    samples = samples / loudness(samples)[:, None] * _LOUDNESS
    window = torch.hann_window(_FFT_SIZE, device=samples.device)
    spectrum = torch.stft(samples, _FFT_SIZE, HOP // 2, window=window, return_complex=True)[..., :-1]
    filters = torch.tensor(audio.mel_filters(_FFT_SIZE, 0, audio.SAMPLE_RATE / 2).T).to(samples)
    decades = (filters @ (spectrum.real.square() + spectrum.imag.square())).clamp(min=1e-10).log10()
    return decades.maximum(decades.amax(dim=(1, 2), keepdim=True) - _DECADES_HEARD) / 4 + 1


class _Layer(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.self_attn_layer_norm = nn.LayerNorm(channels)
        self.self_attn = nn.ModuleDict(
            {
                f"{name}_proj": nn.Linear(channels, channels, bias=name != "k")
                for name in ("q", "k", "v", "out")
            }
        )
        self.final_layer_norm = nn.LayerNorm(channels)
        self.fc1, self.fc2 = nn.Linear(channels, 4 * channels), nn.Linear(4 * channels, channels)

    def forward(self, steps: Tensor) -> Tensor:
        normed = self.self_attn_layer_norm(steps)
        query, key, value = (
            self.self_attn[f"{name}_proj"](normed).unflatten(2, (-1, _CHANNELS_PER_HEAD)).transpose(1, 2)
            for name in "qkv"
        )
        attended = scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
        steps = steps + self.self_attn["out_proj"](attended)
        return steps + self.fc2(gelu(self.fc1(self.final_layer_norm(steps))))

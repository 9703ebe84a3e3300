"""Whisper tiny's encoder, frozen: speech features that carry over between voices."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, layer_norm, scaled_dot_product_attention

from lipsync_models import audio
from lipsync_models.timing import SPEECH_RATE

FEATURES = "whisper-tiny-2-4"
"""The name under which weight files record these features."""

WIDTH = 768
"""The second layer's output, which follows the sound closely, then the last one's, which knows phonemes."""
RATE = SPEECH_RATE
"""Steps a second. Step i is centred on sample 320 i."""
HOP = audio.SAMPLE_RATE // RATE

_LAYERS, _CHANNELS, _HEADS, _POSITIONS = 4, 384, 6, 1500
_FFT_SIZE = 400
_DECADES_HEARD = 8.0  # below the loudest band
_LOUDNESS = 0.1


class SpeechEncoder(nn.Module):
    """Its parts have the names that they have in the published checkpoint."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv1d(audio.BANDS, _CHANNELS, 3, padding=1)
        self.conv2 = nn.Conv1d(_CHANNELS, _CHANNELS, 3, stride=2, padding=1)
        self.embed_positions = nn.ParameterDict({"weight": torch.empty(_POSITIONS, _CHANNELS)})
        self.layers = nn.Sequential(*(_Layer() for _ in range(_LAYERS)))

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> "SpeechEncoder":
        with torch.device("meta"):
            encoder = cls()
        encoder.load_state_dict(tensors, assign=True)
        return encoder.float().requires_grad_(False).eval()

    def forward(self, samples: Tensor) -> Tensor:
        """(batch, samples) at 16 kHz and any level, up to 30 s, as (batch, steps, WIDTH)."""
        return self.encode(log_mel(samples))

    def encode(self, mel: Tensor) -> Tensor:
        steps = gelu(self.conv2(gelu(self.conv1(mel)))).mT
        early = self.layers[:2](steps + self.embed_positions["weight"][: steps.shape[1]])
        late = self.layers[2:](early)
        return torch.cat([layer_norm(features, (_CHANNELS,)) for features in (early, late)], dim=2)


def levels(samples: Tensor) -> Tensor:
    return samples.unfold(1, HOP, HOP).norm(dim=2) / HOP**0.5


def loudness(samples: Tensor) -> Tensor:
    """The level of each row, with every moment weighted by its own level: silence counts for nothing."""
    steps = levels(samples)
    return (steps.square().sum(dim=1) / steps.sum(dim=1).clamp(min=1e-9)).clamp(min=1e-9)


def log_mel(samples: Tensor) -> Tensor:
    samples = samples / loudness(samples)[:, None] * _LOUDNESS
    window = torch.hann_window(_FFT_SIZE, device=samples.device)
    spectrum = torch.stft(samples, _FFT_SIZE, HOP // 2, window=window, return_complex=True)[..., :-1]
    filters = torch.tensor(audio.mel_filters(_FFT_SIZE, 0, audio.SAMPLE_RATE / 2).T).to(samples)
    decades = (filters @ (spectrum.real.square() + spectrum.imag.square())).clamp(min=1e-10).log10()
    return decades.maximum(decades.amax(dim=(1, 2), keepdim=True) - _DECADES_HEARD) / 4 + 1


class _Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.self_attn_layer_norm = nn.LayerNorm(_CHANNELS)
        self.self_attn = nn.ModuleDict(
            {
                f"{name}_proj": nn.Linear(_CHANNELS, _CHANNELS, bias=name != "k")
                for name in ("q", "k", "v", "out")
            }
        )
        self.final_layer_norm = nn.LayerNorm(_CHANNELS)
        self.fc1, self.fc2 = nn.Linear(_CHANNELS, 4 * _CHANNELS), nn.Linear(4 * _CHANNELS, _CHANNELS)

    def forward(self, steps: Tensor) -> Tensor:
        normed = self.self_attn_layer_norm(steps)
        query, key, value = (
            self.self_attn[f"{name}_proj"](normed).unflatten(2, (_HEADS, -1)).transpose(1, 2)
            for name in "qkv"
        )
        attended = scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
        steps = steps + self.self_attn["out_proj"](attended)
        return steps + self.fc2(gelu(self.fc1(self.final_layer_norm(steps))))

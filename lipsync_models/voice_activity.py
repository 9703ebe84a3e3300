"""Silero's voice activity detector (MIT), run on a whole stretch of sound at once."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from lipsync_models.timing import VOICE_HOP as HOP

_OVERLAP, _FFT_SIZE = 64, 256


class VoiceActivity(nn.Module):
    """Its parts have the names that they have in the published weights."""

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.stft_conv = nn.Conv1d(1, _FFT_SIZE + 2, _FFT_SIZE, _FFT_SIZE // 2, bias=False)
        self.conv1, self.conv2 = nn.Conv1d(129, 128, 3, 1, 1), nn.Conv1d(128, 64, 3, 2, 1)
        self.conv3, self.conv4 = nn.Conv1d(64, 64, 3, 2, 1), nn.Conv1d(64, 128, 3, 1, 1)
        self.lstm_cell = nn.LSTM(128, 128)
        self.final_conv = nn.Conv1d(128, 1, 1)
        self.load_state_dict({name + "_l0" * ("lstm" in name): value for name, value in tensors.items()})

    @torch.inference_mode()
    def chances(self, samples: np.ndarray) -> np.ndarray:
        """For each step of mono 16 kHz samples, the probability that someone speaks."""
        steps = pad(torch.from_numpy(samples), (_OVERLAP, -len(samples) % HOP)).unfold(0, _OVERLAP + HOP, HOP)
        hidden = torch.hypot(*self.stft_conv(pad(steps[:, None], (0, _OVERLAP), "reflect")).chunk(2, dim=1))
        for convolution in (self.conv1, self.conv2, self.conv3, self.conv4):
            hidden = convolution(hidden).relu()
        remembered, _ = self.lstm_cell(hidden[..., 0])
        return self.final_conv(remembered.relu().T)[0].sigmoid().numpy()

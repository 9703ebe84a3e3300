"""Silero's voice activity detector (MIT), run on all the steps of some audio at once.

The package's own model takes one step for each call. Here only the LSTM goes step by step.
"""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from lipsync_models.timing import VAD_HOP_SAMPLES

_CONTEXT_SAMPLES = 64  # each step also sees the end of the step before it
_FFT_SIZE = 256


class VoiceActivity(nn.Module):
    """The 16 kHz network. The attribute names are the tensor names of the published weights."""

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.stft_conv = nn.Conv1d(1, _FFT_SIZE + 2, _FFT_SIZE, stride=_FFT_SIZE // 2, bias=False)
        self.conv1 = nn.Conv1d(129, 128, 3, padding=1)
        self.conv2 = nn.Conv1d(128, 64, 3, stride=2, padding=1)
        self.conv3 = nn.Conv1d(64, 64, 3, stride=2, padding=1)
        self.conv4 = nn.Conv1d(64, 128, 3, padding=1)
        self.lstm_cell = nn.LSTM(128, 128)
        self.final_conv = nn.Conv1d(128, 1, 1)
        # The weights are an LSTMCell's. An LSTM adds the number of the layer to their names.
        self.load_state_dict(
            {f"{name}_l0" if "lstm" in name else name: tensor for name, tensor in tensors.items()}
        )

    @torch.inference_mode()
    def speech_probabilities(self, samples: np.ndarray) -> np.ndarray:
        """Return the probability of speech in each step of 512 mono 16 kHz float32 samples.

        A last step that is incomplete is padded with zeros.
        """
        padded = pad(torch.from_numpy(samples), (_CONTEXT_SAMPLES, -len(samples) % VAD_HOP_SAMPLES))
        steps = padded.unfold(0, _CONTEXT_SAMPLES + VAD_HOP_SAMPLES, VAD_HOP_SAMPLES)
        spectrum = self.stft_conv(pad(steps[:, None], (0, _CONTEXT_SAMPLES), "reflect"))
        hidden = torch.hypot(*spectrum.chunk(2, dim=1))  # (steps, 129, 4) magnitudes
        for convolution in (self.conv1, self.conv2, self.conv3, self.conv4):
            hidden = convolution(hidden).relu()
        states, _ = self.lstm_cell(hidden[..., 0])
        return self.final_conv(states.relu().T)[0].sigmoid().numpy()

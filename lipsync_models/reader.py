"""Char2Wav's reader: from characters to the frames of the WORLD vocoder.

Its attention is a window that slides along the text, as in Graves's handwriting model. The window only moves
forwards, and by no less than a set step, so reading always comes to an end.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout, gelu, pad, softplus
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

FEATURES = "world-40-10ms"
FRAME_RATE = 100
# The columns of a frame: the spectral envelope's cepstrum, the log of the pitch, aperiodicity and voicing.
ENVELOPE, PITCH, APERIODICITY, VOICING = slice(0, 40), 40, 41, 42
WIDTH = 43

_PADDING, _START, _END, _FIRST_CHARACTER = 0, 1, 2, 4
_SLOWEST = 1.0  # characters a second
_USUAL_SPEED = 15.0
_NARROWEST = 0.3  # characters


@dataclass(frozen=True)
class ReaderConfig:
    alphabet: str = ""
    """The characters that it has been taught."""
    language: str = "en"
    """In which numbers are spelt out."""
    longest_text: int = 0
    """The most characters that it has learnt to say in one breath."""
    text_channels: int = 128
    attention_channels: int = 128
    decoder_channels: int = 256
    decoder_layers: int = 1
    frames_per_step: int = 4
    audio_features: str = FEATURES

    def encode(self, text: str) -> Tensor:
        """Characters that the alphabet lacks, as those of a held-out line may, share the number before it."""
        return torch.tensor([_START, *(self.alphabet.find(each) + _FIRST_CHARACTER for each in text), _END])


class ReaderOutput(NamedTuple):
    rough: Tensor
    """(batch, frames, WIDTH), standardised, as the decoder gives them."""
    frames: Tensor
    """The same, after a look at their neighbours on both sides."""
    positions: Tensor
    """(batch, steps): where in the text the window is."""


class _Window(NamedTuple):
    state: Tensor
    position: Tensor
    seen: Tensor


class Reader(nn.Module):
    means: Tensor
    spreads: Tensor

    def __init__(self, config: ReaderConfig) -> None:
        super().__init__()
        self.config = config
        text, attention, decoder = config.text_channels, config.attention_channels, config.decoder_channels
        self.register_buffer("means", torch.zeros(WIDTH))
        self.register_buffer("spreads", torch.ones(WIDTH))
        self.characters = nn.Embedding(_FIRST_CHARACTER + len(config.alphabet), text, _PADDING)
        self.spelling = nn.Conv1d(text, text, 5, padding=2)
        self.encoder = nn.GRU(text, text // 2, batch_first=True, bidirectional=True)
        self.memory = nn.ModuleList([nn.Linear(WIDTH, attention), nn.Linear(attention, attention // 2)])
        self.attention = nn.GRUCell(attention // 2 + text, attention)
        self.movement = nn.Linear(attention, 2)
        self.decoder = nn.GRU(attention + text, decoder, config.decoder_layers, batch_first=True)
        self.to_frames = nn.Linear(decoder + text, config.frames_per_step * WIDTH)
        self.polish = nn.Sequential(
            *(nn.Conv1d(WIDTH, decoder // 2, 5, padding=2, padding_mode="replicate"), nn.GELU()),
            *(nn.Conv1d(decoder // 2, decoder // 2, 3, padding=2, dilation=2), nn.GELU()),
            nn.Conv1d(decoder // 2, WIDTH, 3, padding=1),
        )

    def forward(self, texts: Tensor, frames: Tensor) -> ReaderOutput:
        """Read padded texts as in training: each step is reminded of the true frame before it."""
        encoded, per_step = self._encode(texts), self.config.frames_per_step
        earlier = self._remember(pad(frames[:, per_step - 1 : -1 : per_step], (0, 0, 1, 0)), self.training)
        windows = [self._first_window(encoded)]
        for frame in earlier.unbind(1):
            windows.append(self._slide(windows[-1], frame, encoded, texts != _PADDING))
        states, positions, seen = (torch.stack(each, dim=1) for each in zip(*windows[1:], strict=True))
        rough, _ = self._decode(states, seen, None)
        return ReaderOutput(rough, self._polished(rough), positions[..., 0])

    @torch.inference_mode()
    def read(self, text: str) -> Tensor:
        """The (frames, WIDTH) that say a text, in the vocoder's own units."""
        texts = self.config.encode(text)[None].to(self.means.device)
        encoded, hidden = self._encode(texts), None
        window, said = self._first_window(encoded), [encoded.new_zeros(1, 1, WIDTH)]
        while window.position < texts.shape[1] - 1:
            window = self._slide(window, self._remember(said[-1][:, -1], False), encoded, texts != _PADDING)
            frames, hidden = self._decode(window.state[:, None], window.seen[:, None], hidden)
            said.append(frames)
        return self._polished(torch.cat(said[1:], dim=1))[0] * self.spreads + self.means

    def for_texts(self, config: ReaderConfig) -> "Reader":
        """A copy that is ready to learn from other transcripts. The characters that it knows stay known."""
        own = replace(
            self.config, alphabet=config.alphabet, language=config.language, longest_text=config.longest_text
        )
        rows = [*range(_FIRST_CHARACTER), *self.config.encode(config.alphabet)[1:-1].tolist()]
        reader = Reader(own)
        reader.load_state_dict(self.state_dict() | {"characters.weight": self.characters.weight[rows]})
        return reader

    def standardised(self, frames: Tensor) -> Tensor:
        return (frames - self.means) / self.spreads

    def _encode(self, texts: Tensor) -> Tensor:
        embedded = self.characters(texts)
        spelt = dropout(embedded + gelu(self.spelling(embedded.mT)).mT, 0.1, self.training)
        lengths = (texts != _PADDING).sum(dim=1).cpu()
        encoded, _ = self.encoder(pack_padded_sequence(spelt, lengths, True, enforce_sorted=False))
        return pad_packed_sequence(encoded, True, total_length=texts.shape[1])[0]

    def _remember(self, frames: Tensor, forgetful: bool) -> Tensor:
        """A decoder that remembers its last frame well only continues it, and never learns to read."""
        for layer in self.memory:
            frames = dropout(layer(frames).relu(), 0.5, forgetful)
        return frames

    def _first_window(self, encoded: Tensor) -> _Window:
        state = encoded.new_zeros(len(encoded), self.config.attention_channels)
        return _Window(state, torch.zeros(len(encoded), 1, device=encoded.device), encoded[:, 0])

    def _slide(self, window: _Window, earlier: Tensor, encoded: Tensor, is_text: Tensor) -> _Window:
        state = self.attention(torch.cat([earlier, window.seen], dim=1), window.state)
        speed, width = softplus(self.movement(state).float() + 0.5).chunk(2, dim=1)
        seconds = self.config.frames_per_step / FRAME_RATE
        position = window.position + (_SLOWEST + _USUAL_SPEED * speed) * seconds
        distances = (torch.arange(encoded.shape[1], device=encoded.device) - position) / (_NARROWEST + width)
        weights = (-(distances**2) / 2).masked_fill(~is_text, -torch.inf).softmax(dim=1)
        return _Window(state, position, (weights[:, None] @ encoded)[:, 0])

    def _decode(self, states: Tensor, seen: Tensor, hidden: Tensor | None) -> tuple[Tensor, Tensor]:
        decoded, last = self.decoder(torch.cat([states, seen], dim=2), hidden)
        frames = self.to_frames(torch.cat([dropout(decoded, 0.1, self.training), seen], dim=2))
        return frames.reshape(len(frames), -1, WIDTH), last

    def _polished(self, rough: Tensor) -> Tensor:
        return rough + self.polish(rough.mT).mT

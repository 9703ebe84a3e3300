"""ObamaNet's two networks: an LSTM from sound to mouth shapes, and a U-Net that paints a face round them."""

from dataclasses import dataclass, fields

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout, fold, pad

from lipsync_models import audio
from lipsync_models.crops import CropSpec
from lipsync_models.layers import Conv, blocks
from lipsync_models.mouth_basis import POINTS, MouthBasis

COLUMNS_PER_STEP = 2
STEP_RATE = audio.COLUMNS_PER_SECOND // COLUMNS_PER_STEP
WINDOW_SECONDS = 2
"""The LSTM learns on sound of this length, and never hears more at once."""


@dataclass(frozen=True)
class ObamaNetConfig:
    crop: CropSpec
    channels: tuple[int, ...]
    """Of the U-Net's levels, each half the size of the last."""
    residuals: int = 0
    """Extra convolutions after each of its steps up."""
    blank: tuple[float, float, float, float] = (0.14, 0.3, 0.86, 0.96)
    """Left, top, right and bottom, as shares of the crop. A box that followed the mouth would betray it."""
    components: int = 5
    lstm_channels: int = 128
    delay_steps: int = 4
    """How late the LSTM answers, and so how much of what is coming it has heard."""
    audio_features: str = audio.FEATURES

    def blanked(self) -> tuple[slice, slice]:
        """Rows and columns."""
        left, top, right, bottom = (round(share * self.crop.size) for share in self.blank)
        return slice(top, bottom), slice(left, right)


class ObamaNet(nn.Module):
    def __init__(self, config: ObamaNetConfig) -> None:
        super().__init__()
        self.config = config
        self.shaper, self.painter = Shaper(config), Painter(config)
        count = config.components
        sizes = {
            "mean": (POINTS, 2),
            "components": (count, POINTS, 2),
            "drift": (count, 2),
            "shares": (count,),
        }
        for name, size in sizes.items():
            self.register_buffer(name, torch.zeros(size))

    def forward(self, mels: Tensor, sketches: Tensor) -> tuple[Tensor, Tensor]:
        """The two share nothing. Training runs them together, as one model."""
        return self.shaper(mels), self.painter(sketches)

    def basis(self) -> MouthBasis:
        return MouthBasis(*(self.get_buffer(field.name).cpu().numpy() for field in fields(MouthBasis)))

    def set_basis(self, basis: MouthBasis) -> None:
        for name, values in vars(basis).items():
            self.get_buffer(name).copy_(torch.tensor(values))


class Shaper(nn.Module):
    def __init__(self, config: ObamaNetConfig) -> None:
        super().__init__()
        self.delay = config.delay_steps
        width = config.lstm_channels
        self.entry = nn.Sequential(
            *(nn.Linear(COLUMNS_PER_STEP * audio.BANDS, 2 * width), nn.LayerNorm(2 * width), nn.GELU()),
            *(nn.Linear(2 * width, width), nn.LayerNorm(width), nn.ReLU()),
        )
        self.lstm = nn.LSTM(width, width, batch_first=True)
        self.exit = nn.Linear(width, config.components)

    def forward(self, mels: Tensor) -> Tensor:
        """From (batch, columns, 80), the coefficients of each step but the last `delay`."""
        heard = self.entry(mels.reshape(len(mels), -1, COLUMNS_PER_STEP * audio.BANDS) / 2)
        states, _ = self.lstm(dropout(heard, 0.1, self.training))
        return self.exit(dropout(states[:, self.delay :], 0.2, self.training))

    def follow(self, mel: Tensor) -> Tensor:
        """The (steps, components) of a track of any length, from windows that fade into each other."""
        steps, length = len(mel) // COLUMNS_PER_STEP + 1, WINDOW_SECONDS * STEP_RATE
        hop, size = length // 2, (length + self.delay) * COLUMNS_PER_STEP
        padded = pad(mel, (0, 0, hop * COLUMNS_PER_STEP, size + COLUMNS_PER_STEP), value=audio.SILENCE)
        windows = self(padded.unfold(0, size, hop * COLUMNS_PER_STEP).mT)
        windows = windows * torch.hann_window(length, device=mel.device)[:, None]
        total = (len(windows) + 1) * hop
        summed = fold(windows.mT.flatten(1).T, (total, 1), (length, 1), stride=(hop, 1))
        return summed[..., 0].T[hop : hop + steps]


class Painter(nn.Module):
    """Pix2Pix's U-Net. It paints the blank, and leaves the rest of the face as it is."""

    def __init__(self, config: ObamaNetConfig) -> None:
        super().__init__()
        self.rows, self.columns = config.blanked()
        widths = config.channels
        self.down = nn.ModuleList(map(blocks, (3, *widths), ([Conv(width, 4, 2)] for width in widths)))
        steps_up = (
            [Conv(width, 4, 2, residuals=config.residuals, transposed=True)] for width in widths[-2::-1]
        )
        self.up = nn.ModuleList(map(blocks, (widths[-1], *(2 * width for width in widths[-2::-1])), steps_up))
        self.to_colour = nn.ConvTranspose2d(2 * widths[0], 3, 4, 2, 1)
        with torch.no_grad():  # the pixels of one position start alike, or a chequerboard lingers
            self.to_colour.weight.copy_(self.to_colour.weight[..., :1, :1].clone() / 4)

    def forward(self, sketches: Tensor) -> Tensor:
        """Both are (batch, 3, size, size) RGB in 0..1."""
        x, skips = sketches, []
        for level in self.down:
            skips.append(x := level(x))
        for level, skip in zip(self.up, skips[-2::-1], strict=True):
            x = torch.cat([level(x), skip], dim=1)
        faces = sketches.clone()
        faces[..., self.rows, self.columns] = self.to_colour(x)[..., self.rows, self.columns].sigmoid()
        return faces

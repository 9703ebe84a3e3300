"""The inside of a mouth, for faces that never show their own.

A small network says how much of the teeth and tongue a movement shows, and these are drawn as layers.
Training draws them as blurred as its crops are, and a dub as sharp as its picture is.
"""

import torch
from torch import Tensor, nn

# The limits keep one speaker's teeth from becoming everyone's.
# Shares of the aperture that the upper teeth, lower teeth and tongue fill, and that the arch of teeth spans.
_LAYOUT_LIMITS = ((0.35, 0.03, 0.2, 0.55), (0.55, 0.16, 0.4, 0.8))
# Brightness and colourfulness of shadow, tongue, lower teeth and upper teeth, beside the face's own.
_TONE_LIMITS = (
    ((0.12, 1.0), (0.35, 1.2), (0.6, 0.2), (1.05, 0.2)),
    ((0.24, 1.6), (0.5, 1.6), (0.85, 0.5), (1.25, 0.45)),
)
_LONGEST_TEETH, _LIP_SHADOW = 0.1, 0.02  # in head sizes
_UPPER_TEETH_ACROSS, _LOWER_TEETH_ACROSS, _GAP_SHADE = 5.5, 8.0, 0.22


class Interior(nn.Module):
    def __init__(self, measures: int) -> None:
        super().__init__()
        self.layout = nn.Sequential(nn.Linear(measures, 32), nn.GELU(), nn.Linear(32, 4))
        self.tones = nn.Parameter(torch.zeros(4, 2))

    def forward(self, movements: Tensor, places: Tensor, blur: float) -> Tensor:
        """Brightness and colourfulness at (mouths, rows, columns, 3) places.

        A place is its share of the way across the aperture, and its depths within the upper and the
        lower lip. Those and `blur` are in head sizes.
        """
        across, below_upper, above_lower = places.unsqueeze(-1).unbind(dim=3)
        aside = 2 * across - 1
        layout = _within(_LAYOUT_LIMITS, self.layout(movements * 20))[:, None, None, :, None]
        upper, lower, tongue, arch = layout.unbind(dim=3)
        gap = (below_upper + above_lower).amax(dim=(1, 2), keepdim=True)
        shadow_tone, tongue_tone, lower_tone, upper_tone = _within(_TONE_LIMITS, self.tones)
        tongue_cover = (((lower + tongue) * gap * (1 - 2 * aside**2) - above_lower) / (blur + 0.01)).sigmoid()
        tones = shadow_tone.lerp(tongue_tone, tongue_cover)
        lit = (-((aside / arch) ** 4)).exp()
        for share, depth, tone, count in (
            (lower, above_lower, lower_tone, _LOWER_TEETH_ACROSS),
            (upper, below_upper, upper_tone, _UPPER_TEETH_ACROSS),
        ):
            # Teeth look narrower towards the corners, where the arch turns away.
            between = (torch.pi * count * (aside + 0.35 * aside**3) / 2).cos() ** 16 / (1 + 60 * blur)
            length = (share * gap).clamp(max=_LONGEST_TEETH) * (1 - 0.15 * between - 0.5 * aside**2)
            cover = ((length - depth) / blur).sigmoid() * (1 - 0.5 * (-depth.relu() / _LIP_SHADOW).exp())
            tones = tones.lerp(tone, cover * lit * (1 - _GAP_SHADE * between))
        return tones


def _within(limits: tuple[object, object], free: Tensor) -> Tensor:
    low, high = free.new_tensor(limits)
    return low.lerp(high, free.sigmoid())

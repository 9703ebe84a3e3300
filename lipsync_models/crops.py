"""What a face crop shows."""

from dataclasses import dataclass

RIGID = "rigid-1"
"""A levelled square from the brows to below the chin, placed by the eyes and the nose."""
BOX = "box-1"
"""The Wav2Lip authors': an upright box from the forehead to the chin, stretched to a square."""
GEOMETRIES = {"rigid": RIGID, "box": BOX}


@dataclass(frozen=True)
class CropSpec:
    """A model works only on crops of the size and geometry that it was trained on."""

    size: int = 96
    geometry: str = RIGID

    @property
    def shard_options(self) -> str:
        """What makes a dataset of such crops."""
        return f"--crop-size {self.size} --geometry {self.geometry.partition('-')[0]}"

    def __str__(self) -> str:
        return f"{self.size} px {self.geometry} crops"

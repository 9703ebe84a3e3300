"""The size and geometry of the face crops that a dataset holds and a model expects."""

from dataclasses import dataclass

RIGID = "rigid-1"
"""A levelled square from the brows to below the chin, placed by the eyes and the nose."""
BOX = "box-1"
"""The Wav2Lip authors' geometry: an upright box from the forehead to the chin, stretched to a square."""
GEOMETRIES = {"rigid": RIGID, "box": BOX}
"""Maps each value of `--geometry` to the versioned name that is stored."""


@dataclass(frozen=True)
class CropSpec:
    """A kind of square face crop. A model works only on the kind that it was trained on.

    The field names are stored in weight files and datasets, and must not change.
    """

    size: int = 96
    """The side in pixels."""
    geometry: str = RIGID

    @property
    def shard_options(self) -> str:
        """The options with which `lipsync shard` makes a dataset of such crops."""
        return f"--crop-size {self.size} --geometry {self.geometry.partition('-')[0]}"

    def __str__(self) -> str:
        return f"{self.size} px {self.geometry} crops"

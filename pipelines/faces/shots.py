"""`CutDetector` is defined in `tracking`."""

from pipelines.faces.tracking import CutDetector

__all__ = ["CutDetector"]

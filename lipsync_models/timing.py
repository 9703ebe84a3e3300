"""The clock that datasets and models share."""

FPS = 25

"""Comparing models on pairs of video and audio: `evaluate`, `promote`, `ablate` and viewer studies."""

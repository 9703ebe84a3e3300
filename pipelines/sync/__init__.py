"""Predicting lip movements from audio, and comparing them with the movements that a video shows."""

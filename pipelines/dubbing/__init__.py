"""Dubbing one video. Read `dubber` to follow a dub from start to end, and `engine` to write an engine."""

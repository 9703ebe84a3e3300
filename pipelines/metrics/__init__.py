"""Measuring one video: how well its lips follow its audio, and what a dub did to its frames."""

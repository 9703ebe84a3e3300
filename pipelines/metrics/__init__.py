"""Measuring one video: how well its lips follow its audio, and what a dub did to its frames.

`definitions` lists the metrics, and `measurement` computes them all for `lipsync evaluate`. `scoring` is
behind `lipsync score`, which needs no source video to compare with.
"""

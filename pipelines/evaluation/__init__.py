"""Comparing models on pairs of video and audio: `evaluate`, `promote`, `ablate` and viewer studies.

A benchmark is a fixed set of pairs, in one or more categories. A system is one column of the comparison: a
model, or one of the two baselines, `real` and `undubbed`. A trial dubs and measures one video with one
system, and leaves a record. Start at `run`, which plans the trials, runs them and summarises their records.
"""

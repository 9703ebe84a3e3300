"""Stretches of a sequence."""

import numpy as np


def true_runs(chosen: np.ndarray) -> list[slice]:
    """Each run of true values."""
    edges = np.flatnonzero(np.diff(chosen, prepend=False, append=False))
    return [slice(start, stop) for start, stop in edges.reshape(-1, 2).tolist()]


def sustained_runs(weak: np.ndarray, strong: np.ndarray, count: int = 1) -> np.ndarray:
    """The runs of `weak` in which `strong` is true at least so many times."""
    kept = np.zeros(len(weak), bool)
    for span in true_runs(weak):
        kept[span] = strong[span].sum() >= count
    return kept


def dilate(chosen: np.ndarray, before: int, after: int) -> np.ndarray:
    wide = np.zeros(len(chosen), bool)
    for span in true_runs(chosen):
        wide[max(span.start - before, 0) : span.stop + after] = True
    return wide

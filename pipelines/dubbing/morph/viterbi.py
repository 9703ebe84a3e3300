"""The cheapest way through a table of choices."""

import numpy as np


def cheapest_path(costs: np.ndarray, changes: np.ndarray, previous: int | None = None) -> list[int]:
    """A column for each row of `costs`, where going from column i to j costs `changes[i, j]` more."""
    totals = costs[0] + (0 if previous is None else changes[previous])
    origins = []
    for row in costs[1:]:
        routes = totals[:, None] + changes
        origins.append(routes.argmin(axis=0))
        totals = routes.min(axis=0) + row
    path = [int(totals.argmin())]
    for origin in reversed(origins):
        path.append(int(origin[path[-1]]))
    return path[::-1]

"""The cheapest way through a table of choices."""

import numpy as np


def cheapest_path(costs: np.ndarray, changes: np.ndarray, previous: int | None = None) -> list[int]:
    """A column for each row of `costs`, where going from column i to j costs `changes[i, j]` more."""
    totals = costs[0] + (0 if previous is None else changes[previous])
    origins, columns = [], np.arange(len(totals))
    arrivals = np.ascontiguousarray(changes.T)  # a minimum along a row is much faster than down a column
    for row in costs[1:]:
        routes = arrivals + totals
        origins.append(routes.argmin(axis=1))
        totals = routes[columns, origins[-1]] + row
    path = [int(totals.argmin())]
    for origin in reversed(origins):
        path.append(int(origin[path[-1]]))
    return path[::-1]

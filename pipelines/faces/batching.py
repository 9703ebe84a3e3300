"""Spending a costly detector well: on several pictures at once, and not twice on the same view."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np

from pipelines.faces.detectors import Detector
from pipelines.faces.networks import Region
from pipelines.faces.stillness import Snapshot
from pipelines.media.frame import Frame

_MOST_BYTES_AHEAD = 256 * 2**20


class BatchedSearch:
    """Passes pictures on, and searches the latest when asked.

    Which pictures will need a search is known only once the mesh has seen those before. So a batch is a
    guess, as long as the run of searches that leads up to it, and what is asked for never depends on it.
    """

    def __init__(self, pictures: Iterable[Frame], detector: Detector, batch_size: int | None) -> None:
        self._pictures, self._detector = iter(pictures), detector
        self._batch_size = batch_size or detector.batch_size
        self._ahead: deque[tuple[Frame, list[Region]]] = deque()
        self._found: list[Region] | None = None
        self._last_search: tuple[Snapshot, list[Region]] | None = None
        self._run = 0

    def __iter__(self) -> Iterator[Frame]:
        while True:
            picture, self._found = (
                self._ahead.popleft() if self._ahead else (next(self._pictures, None), None)
            )
            if picture is None:
                return
            run = self._run
            yield picture
            if self._run == run:
                self._run = 0

    def looks(self, picture: Frame, afresh: bool) -> Iterator[list[Region]]:
        """The faces in the latest picture, then the small ones. Unless `afresh`, a still view is free."""
        if afresh or not self._last_search or not self._last_search[0].matches(picture):
            corners = np.array([[0, 0], [picture.width, picture.height]], np.float32)
            self._last_search = Snapshot(picture, corners), self._search(picture)
        yield self._last_search[1]
        yield self._detector.detect_small(picture)

    def _search(self, picture: Frame) -> list[Region]:
        self._run += 1
        if self._found is not None:
            return self._found
        more = min(self._run - 1, self._batch_size - 1, _MOST_BYTES_AHEAD // picture.nbytes)
        later = list(islice(self._pictures, more))
        found, *found_later = self._detector.detect([picture, *later])
        self._ahead.extend(zip(later, found_later, strict=True))
        return found

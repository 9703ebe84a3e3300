"""Letting threads work while others wait."""

from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_REQUESTS_AT_ONCE, _QUEUED = 32, 4096


def ahead(items: Iterator[Item], count: int) -> Generator[Item, None, None]:
    """The same items, of which another thread keeps so many ready. Close it to stop that thread."""
    with ThreadPoolExecutor(1) as background:
        coming = deque(background.submit(next, items, None) for _ in range(count))
        while (item := coming.popleft().result()) is not None:
            coming.append(background.submit(next, items, None))
            yield item


def in_threads(request: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """For work that mostly waits for storage."""
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as threads:
        parts = (items[first : first + _QUEUED] for first in range(0, len(items), _QUEUED))
        return [result for part in parts for result in threads.map(request, part)]

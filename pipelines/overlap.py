"""Letting one stage of a stream work while the next does."""

from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")


def ahead(items: Iterator[Item], count: int) -> Generator[Item, None, None]:
    """The same items, of which another thread keeps so many ready. Close it to stop that thread."""
    with ThreadPoolExecutor(1) as background:
        coming = deque(background.submit(next, items, None) for _ in range(count))
        while (item := coming.popleft().result()) is not None:
            coming.append(background.submit(next, items, None))
            yield item

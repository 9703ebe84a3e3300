"""Letting threads work while others wait."""

import errno
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from itertools import islice
from threading import Thread
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_REQUESTS_AT_ONCE, _QUEUED = 32, 4096


def prefetch(items: Iterator[Item], count: int) -> Generator[Item, None, None]:
    """The same items, of which another thread keeps so many ready. Close it to stop that thread."""
    with ThreadPoolExecutor(1) as background:
        coming = deque(background.submit(next, items, None) for _ in range(count))
        while (item := coming.popleft().result()) is not None:
            coming.append(background.submit(next, items, None))
            yield item


def batched(items: Iterator[Item], count: int) -> Iterator[list[Item]]:
    while batch := list(islice(items, count)):
        yield batch


def map_ahead(
    work: Callable[[Item], Result], items: Iterator[Item], threads: int
) -> Generator[Result, None, None]:
    """Each item's result, with so many threads at work on the next ones. Close it to stop them."""
    if not threads:
        yield from map(work, items)
        return
    background = ThreadPoolExecutor(threads)
    try:
        coming = deque(background.submit(work, item) for item in islice(items, threads))
        while coming:
            coming.extend(background.submit(work, item) for item in islice(items, 1))
            yield coming.popleft().result()
    finally:
        background.shutdown(cancel_futures=True)


def call_with_timeout(seconds: float | None, name: str, work: Callable[[], Result]) -> Result:
    """Give up on work that waits for a disk which has stopped answering. Its thread is left behind."""
    outcome: Future[Result] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    Thread(target=run, daemon=True).start()
    if not wait([outcome], seconds).done:
        raise TimeoutError(errno.ETIMEDOUT, f"its disk has not answered for {seconds:g} s", name)
    return outcome.result()


def map_in_threads(
    request: Callable[[Item], Result], items: Sequence[Item], at_once: int = _REQUESTS_AT_ONCE
) -> list[Result]:
    """For work that mostly waits for storage."""
    with ThreadPoolExecutor(at_once) as threads:
        parts = (items[first : first + _QUEUED] for first in range(0, len(items), _QUEUED))
        return [result for part in parts for result in threads.map(request, part)]

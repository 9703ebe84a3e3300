"""Helpers that overlap work by running it in threads."""

import errno
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from itertools import islice
from threading import Thread
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_MAX_QUEUED_CALLS = 4096


def prefetch(items: Iterator[Item], count: int) -> Generator[Item, None, None]:
    """Yield the same items, while another thread keeps the next `count` of them ready.

    No item may be None. Closing the generator stops the thread.
    """
    with ThreadPoolExecutor(1) as background:
        pending = deque(background.submit(next, items, None) for _ in range(count))
        while (item := pending.popleft().result()) is not None:
            pending.append(background.submit(next, items, None))
            yield item


def batched(items: Iterator[Item], count: int) -> Iterator[list[Item]]:
    """Yield lists of `count` items. The last list may be shorter."""
    while batch := list(islice(items, count)):
        yield batch


def map_ahead(
    work: Callable[[Item], Result], items: Iterator[Item], threads: int
) -> Generator[Result, None, None]:
    """Yield the result for each item in order, while `threads` threads work on the following items.

    With zero threads the work is done in the caller's thread. Closing the generator stops the threads.
    """
    if not threads:
        yield from map(work, items)
        return
    background = ThreadPoolExecutor(threads)
    try:
        pending = deque(background.submit(work, item) for item in islice(items, threads))
        while pending:
            pending.extend(background.submit(work, item) for item in islice(items, 1))
            yield pending.popleft().result()
    finally:
        background.shutdown(cancel_futures=True)


def map_in_threads(
    request: Callable[[Item], Result], items: Sequence[Item], at_once: int = 32
) -> list[Result]:
    """Return the result for each item in order. This suits calls that mostly wait for storage."""
    results: list[Result] = []
    with ThreadPoolExecutor(at_once) as threads:
        for batch in batched(iter(items), _MAX_QUEUED_CALLS):
            results += threads.map(request, batch)
    return results


def in_background(work: Callable[[], Result]) -> Future[Result]:
    """Start work on a daemon thread. An executor's thread would keep an interrupted command from exiting."""
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    Thread(target=run, daemon=True).start()
    return future


def call_with_timeout(seconds: float | None, name: str, work: Callable[[], Result]) -> Result:
    """Return the result of work on the file `name`, or raise `TimeoutError` if its disk stops answering.

    A call that is stuck in the kernel cannot be cancelled, so its thread is left behind.
    """
    future = in_background(work)
    if not wait([future], seconds).done:
        raise TimeoutError(errno.ETIMEDOUT, f"its disk has not answered for {seconds:g} s", name)
    return future.result()

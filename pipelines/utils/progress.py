"""Showing that work goes on, to people and to whatever watches for a hang."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from tqdm import tqdm

Item = TypeVar("Item")

heartbeat_listeners: list[Callable[[], None]] = []


def heartbeat() -> None:
    for watcher in heartbeat_listeners:
        watcher()


def format_time(seconds: float) -> str:
    minutes, tenths = divmod(round(seconds * 10), 600)
    return f"{minutes}:{tenths / 10:04.1f}"


def format_times(times: Sequence[float], most: int = 5) -> str:
    return ", ".join(map(format_time, times[:most])) + (
        f" and {len(times) - most} more" if times[most:] else ""
    )


def progress_bar(label: str, total: float | None, unit: str, shown: bool = True) -> tqdm:
    """A bar with an estimate on a terminal, and an occasional update in a log."""
    terminal = sys.stderr.isatty()
    return tqdm(
        desc=label,
        total=total,
        unit=f" {unit}",
        disable=not shown,
        leave=False,
        bar_format="{l_bar}{bar}| [{elapsed}<{remaining}{postfix}]" if unit == "%" else None,
        dynamic_ncols=True,
        smoothing=0.05,
        mininterval=0.2 if terminal else 30,
        maxinterval=60,
        delay=0 if terminal else 10,
    )


def with_heartbeat(items: Iterable[Item]) -> Iterator[Item]:
    for item in items:
        yield item
        heartbeat()


def with_progress(items: Iterable[Item], bar: tqdm) -> Iterator[Item]:
    for item in with_heartbeat(items):
        yield item
        bar.update()

"""The Ray actor through which training workers and their driver talk.

It has a module of its own, and its messages stay pickled, so that its process never imports torch.
"""

import asyncio

_MAX_UNREAD_MESSAGES = 32
_POLL_SECONDS = 0.25


class ReportQueue:
    """Carries reports to the driver and a request to stop to the workers. It runs on the driver's node."""

    def __init__(self) -> None:
        self._messages: asyncio.Queue[bytes] = asyncio.Queue(_MAX_UNREAD_MESSAGES)
        self._asked_to_stop = asyncio.Event()

    async def post(self, message: bytes) -> None:
        """Add a message. This waits while the driver is far behind."""
        await self._messages.put(message)

    async def collect(self) -> list[bytes]:
        """Wait a moment, and return all the messages that have come."""
        await asyncio.sleep(_POLL_SECONDS)
        return [self._messages.get_nowait() for _ in range(self._messages.qsize())]

    async def ask_to_stop(self) -> None:
        """Let every call of `until_asked_to_stop` return."""
        self._asked_to_stop.set()

    async def until_asked_to_stop(self) -> None:
        """Return once the driver has asked the workers to stop."""
        await self._asked_to_stop.wait()

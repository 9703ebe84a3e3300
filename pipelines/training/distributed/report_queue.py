"""The actor through which training workers and their driver talk."""

import asyncio

_MOST_UNREAD, _SECONDS_BETWEEN_LOOKS = 32, 0.25


class ReportQueue:
    """On the driver's node, so that it outlives any other. Messages stay pickled, which spares it torch."""

    def __init__(self) -> None:
        self._messages: asyncio.Queue[bytes] = asyncio.Queue(_MOST_UNREAD)
        self._asked = asyncio.Event()

    async def post(self, message: bytes) -> None:
        await self._messages.put(message)

    async def collect(self) -> list[bytes]:
        await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
        return [self._messages.get_nowait() for _ in range(self._messages.qsize())]

    async def ask_to_stop(self) -> None:
        self._asked.set()

    async def until_asked_to_stop(self) -> None:
        await self._asked.wait()

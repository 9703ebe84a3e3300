"""Where a worker keeps the files of the job in hand."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from pipelines import storage
from pipelines.errors import LipsyncError
from pipelines.scratch import scratch_folder
from pipelines.storage import patiently


class Desk:
    """The local files of one job, and the locations that they stand for."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.locations: dict[Path, str] = {}
        self.fetch, self.digest = cache(self._fetch), cache(self._digest)

    def place_for(self, location: str) -> Path:
        path = self._folder / f"{len(self.locations)}{Path(location).suffix}"
        self.locations[path] = location
        return path

    def in_users_terms(self, message: str) -> str:
        """With the locations in place of their local copies."""
        for path, location in self.locations.items():
            message = message.replace(str(path), location)
        return message

    def _digest(self, location: str) -> str:
        return storage.digest(str(self.fetch(location)))

    def _fetch(self, location: str) -> Path:
        if storage.is_local(location):
            return Path(location)
        patiently(storage.download, location, path := self.place_for(location))
        return path


@contextmanager
def clean_desk() -> Iterator[Desk]:
    with scratch_folder() as folder:
        desk = Desk(folder)
        try:
            yield desk
        except LipsyncError as error:
            raise LipsyncError(desk.in_users_terms(str(error))) from error

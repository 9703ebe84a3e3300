"""Getting the stamps of many files with few requests."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import partial

from pipelines import storage
from pipelines.errors import LipsyncError, one_line
from pipelines.utils.threads import batched, call_with_timeout, map_in_threads

_MIN_FILES_FOR_LISTING = 20  # with fewer in one remote folder, each is asked for by name
_FILES_PER_TIME_LIMIT = 100
_TIME_LIMIT_AFTER_A_HANG = 5  # seconds


class Stamps(dict[str, str]):
    """The stamps of some files, by location. One that cannot be reached is left out, and has a `problem`."""

    def __init__(
        self, locations: Iterable[str], trust_listings: bool = False, time_limit: float | None = None
    ) -> None:
        """Fetch the stamps.

        With `trust_listings`, a file that its folder does not list is not asked for by name. With a
        `time_limit`, a local folder that does not answer for that many seconds is given up on.
        """
        super().__init__()
        self._problems: dict[str, str] = {}
        folders: dict[str, list[str]] = defaultdict(list)
        for location in dict.fromkeys(locations):
            folders[storage.parent(location)].append(location)
        for folder in list(filter(storage.is_local, folders)):
            if not self._stamp_local_folder(folder, folders.pop(folder), time_limit):
                time_limit = min(
                    time_limit or 0, _TIME_LIMIT_AFTER_A_HANG
                )  # the next may be on the same disk

        def list_folder(folder: str) -> None:
            with suppress(Exception):  # a reader need not have the right to list
                listed = storage.stamps_in(folder)
                self.update(
                    (location, listed[location]) for location in folders[folder] if location in listed
                )
                if trust_listings:
                    folders[folder] = []

        crowded = [name for name, files in folders.items() if len(files) >= _MIN_FILES_FOR_LISTING]
        map_in_threads(list_folder, [name for name in crowded if not storage.is_web(name)])
        map_in_threads(
            self._stamp_one, [each for files in folders.values() for each in files if each not in self]
        )

    def problem(self, locations: Iterable[str]) -> str | None:
        """Return why the first of these files that has no stamp has none, or None if all have one."""
        return next((self._problems[location] for location in locations if location not in self), None)

    def _stamp_local_folder(self, folder: str, files: list[str], time_limit: float | None) -> bool:
        """Fetch the stamps of files in one local folder, and return whether the folder answered in time."""
        for batch in batched(iter(files), _FILES_PER_TIME_LIMIT):
            try:
                call_with_timeout(time_limit, folder, partial(self._stamp_each, batch))
            except TimeoutError as error:
                self._problems |= dict.fromkeys(files, one_line(error))
                return False
        return True

    def _stamp_each(self, files: list[str]) -> None:
        for location in files:
            self._stamp_one(location)

    def _stamp_one(self, location: str) -> None:
        try:
            self[location] = storage.stamp(location)
        except (OSError, LipsyncError) as error:
            self._problems[location] = one_line(error)

"""Finding out whether many files have changed, with few requests."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import partial

from pipelines import storage
from pipelines.errors import LipsyncError, one_line
from pipelines.utils.threads import batched, call_with_timeout, map_in_threads

_WORTH_A_LISTING = 20  # files in one folder
_FILES_IN_A_TIME_LIMIT, _SECONDS_AFTER_A_HANG = 100, 5


class Stamps(dict[str, str]):
    """The stamp of each of some locations. Those that have none are left out."""

    def __init__(
        self, locations: Iterable[str], trust_listings: bool = False, time_limit: float | None = None
    ) -> None:
        """With `trust_listings`, a file that its folder does not list is not asked for by name.

        With a `time_limit`, the files of a local folder that does not answer for so many seconds have none.
        """
        super().__init__()
        self._problems: dict[str, str] = {}
        folders: dict[str, list[str]] = defaultdict(list)
        for location in dict.fromkeys(locations):
            folders[storage.parent(location)].append(location)
        for folder in list(filter(storage.is_local, folders)):
            if not self._ask_on_disk(folder, folders.pop(folder), time_limit):
                time_limit = min(time_limit or 0, _SECONDS_AFTER_A_HANG)  # the next may be on the same disk

        def list_folder(folder: str) -> None:
            with suppress(Exception):  # a reader need not have the right to list
                listed = storage.stamps_in(folder)
                self.update(
                    (location, listed[location]) for location in folders[folder] if location in listed
                )
                folders[folder] = [] if trust_listings else folders[folder]

        crowded = [name for name, files in folders.items() if len(files) >= _WORTH_A_LISTING]
        map_in_threads(list_folder, [name for name in crowded if not storage.is_web(name)])
        map_in_threads(self._ask, [each for files in folders.values() for each in files if each not in self])

    def problem(self, locations: Iterable[str]) -> str | None:
        """Why the first of these that has no stamp has none."""
        return next((self._problems[location] for location in locations if location not in self), None)

    def _ask_on_disk(self, folder: str, files: list[str], time_limit: float | None) -> bool:
        """Return whether the folder has answered."""
        for batch in batched(iter(files), _FILES_IN_A_TIME_LIMIT):
            try:
                call_with_timeout(time_limit, folder, partial(list, map(self._ask, batch)))
            except TimeoutError as error:
                self._problems |= dict.fromkeys(files, one_line(error))
                return False
        return True

    def _ask(self, location: str) -> None:
        try:
            self[location] = storage.stamp(location)
        except (OSError, LipsyncError) as error:
            self._problems[location] = one_line(error)

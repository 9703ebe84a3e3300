"""Finding out whether many files have changed, with few requests."""

import posixpath
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

from pipelines import storage
from pipelines.errors import one_line
from pipelines.overlap import in_threads

_WORTH_A_LISTING = 20  # files in one folder


class Stamps(dict[str, str]):
    """The stamp of each of some locations. Those that have none are left out."""

    def __init__(self, locations: Iterable[str], trust_listings: bool = False) -> None:
        """With `trust_listings`, a file that its folder does not list is not asked for by name."""
        super().__init__()
        self._problems: dict[str, str] = {}
        folders: dict[str, list[str]] = defaultdict(list)
        for location in dict.fromkeys(locations):
            if storage.is_local(location):
                self._ask(location)
            else:
                folders[posixpath.dirname(location)].append(location)

        def list_folder(folder: str) -> None:
            with suppress(Exception):  # a reader need not have the right to list
                listed = storage.stamps_in(folder)
                self.update(
                    (location, listed[location]) for location in folders[folder] if location in listed
                )
                folders[folder] = [] if trust_listings else folders[folder]

        in_threads(list_folder, [name for name, files in folders.items() if len(files) >= _WORTH_A_LISTING])
        in_threads(self._ask, [each for files in folders.values() for each in files if each not in self])

    def problem(self, locations: Iterable[str]) -> str | None:
        """Why the first of these that has no stamp has none."""
        return next((self._problems[location] for location in locations if location not in self), None)

    def _ask(self, location: str) -> None:
        try:
            self[location] = storage.patiently(storage.stamp, location)
        except Exception as error:  # each storage client has errors of its own
            self._problems[location] = one_line(error)

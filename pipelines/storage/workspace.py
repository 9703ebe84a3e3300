"""The temporary folder in which a worker keeps the files of one job."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from pipelines import storage
from pipelines.errors import InternalError, LipsyncError, LostResource, classify_error
from pipelines.utils.redaction import redact
from pipelines.utils.scratch import scratch_folder


class Workspace:
    """The local files of one job, and the locations that they stand for.

    `fetch(location)` gives an input as a local path, and `digest(location)` its SHA-256. Both are cached.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.locations: dict[Path, str] = {}
        self._versions: dict[str, str] = {}
        self.fetch = cache(self._fetch)
        self.digest = cache(self._digest)

    def local_path_for(self, location: str) -> Path:
        """Return a new local path that stands for a location. Error messages will name the location."""
        path = self._folder / f"{len(self.locations)}{storage.suffix_of(location)[:16]}"
        self.locations[path] = location
        return path

    def _in_users_terms(self, message: str) -> str:
        """Replace the local paths in a message by the locations that they stand for."""
        for path, location in self.locations.items():
            message = message.replace(str(path), redact(location))
        return message

    def require_unchanged(self) -> None:
        """Refuse to go on if an input has changed. Call this before storing a result.

        Local inputs are not copied, and are read more than once, so they could change in the middle of a job.
        """
        for location, version in self._versions.items():
            storage.require_unchanged(location, version)

    def failure(self, error: Exception) -> LipsyncError:
        """Return an error of the job as one of the three kinds, with the locations that the user knows."""
        failure = classify_error(error)
        kind = next(each for each in (InternalError, LostResource, LipsyncError) if isinstance(failure, each))
        renamed = kind(self._in_users_terms(str(failure)))
        renamed.trace = failure.trace
        return renamed

    def _digest(self, location: str) -> str:
        return storage.digest(str(self.fetch(location)))

    def _fetch(self, location: str) -> Path:
        if storage.is_local(location):
            self._versions[location] = storage.version_of(location)
            return Path(location)
        path = self.local_path_for(location)
        storage.download(location, path)
        return path


@contextmanager
def temporary_workspace() -> Iterator[Workspace]:
    """Give an empty workspace, which is removed afterwards."""
    with scratch_folder() as folder:
        yield Workspace(folder)

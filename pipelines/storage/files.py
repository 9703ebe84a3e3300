"""Reading, listing, moving and removing files."""

import errno
import hashlib
import json
import os
import posixpath
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from fsspec.callbacks import Callback

from pipelines.errors import UnusableFile
from pipelines.storage.clients import filesystem, with_retries
from pipelines.storage.locations import is_local, is_web, join, suffix_of
from pipelines.utils.progress import heartbeat
from pipelines.utils.scratch import scratch_folder

_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG)
_UNVERSIONED = "unversioned-"
_BYTES_AT_ONCE = 2**22


class ChangedWhileRead(UnusableFile):
    """What was read of it may be of two versions. The next try can succeed."""


class Pulsing(Callback):
    """Shows whatever watches for a hang that a transfer goes on."""

    def call(self, *_: object, **__: object) -> None:
        heartbeat()


@with_retries
def exists(location: str) -> bool:
    fs, path = filesystem(location)
    return _status(path) is not None if is_local(location) else bool(fs.exists(path))


def _status(path: str) -> os.stat_result | None:
    """`os.path.exists` would take a disk that fails for a file that is gone."""
    try:
        return os.stat(path)
    except OSError as error:
        if error.errno not in _ABSENT:
            raise
        return None


@with_retries
def is_folder(location: str) -> bool:
    fs, path = filesystem(location)
    return not is_web(location) and bool(fs.isdir(path))  # fsspec would fetch a file to look for links in it


@with_retries
def remove(location: str) -> None:
    """Delete a file or a folder, if it is there."""
    fs, path = filesystem(location)
    if is_local(location) and fs.isdir(path):
        shutil.rmtree(path)
        return
    for file in fs.find(path):  # `fs.rm` would take brackets in a name for a pattern
        fs.rm_file(file)


@with_retries
def remove_file(location: str) -> None:
    fs, path = filesystem(location)
    with suppress(FileNotFoundError):
        fs.rm_file(path)


@with_retries
def move(origin: str, target: str) -> None:
    """Within one filesystem. The file is at one of the two at every moment."""
    (fs, old), (_, new) = filesystem(origin), filesystem(target)
    if is_local(origin):
        os.makedirs(os.path.dirname(new), exist_ok=True)
        os.replace(old, new)
    else:
        fs.cp_file(old, new)  # `fs.mv` would take brackets in a name for a pattern
        fs.rm_file(old)


@contextmanager
def _as_a_file(location: str) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, NotADirectoryError) as error:
        raise UnusableFile(location, "no such file") from error
    except IsADirectoryError as error:
        raise UnusableFile(location, "is a folder, not a file") from error


def open_file(location: str, block_size: int | None = None) -> BinaryIO:
    """A remote one is fetched `block_size` bytes at a time, by default tens of megabytes.

    Reading it is not tried again, unless the function that reads it is `with_retries`.
    """
    with _as_a_file(location):
        return _open(location, block_size)


@with_retries
def _open(location: str, block_size: int | None) -> BinaryIO:
    fs, path = filesystem(location)
    return fs.open(path, "rb", block_size=block_size)


@with_retries
def read_bytes(location: str) -> bytes:
    with open_file(location) as file:
        return file.read()


def read_text(location: str) -> str:
    try:
        return (content := read_bytes(location)).decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        raise UnusableFile(location, "not UTF-8 text", "save it as UTF-8") from error


@with_retries
def list_files(folder: str) -> dict[str, str]:
    """Every file below a folder: its relative name, and a stamp that changes when it does."""
    fs, root = filesystem(folder)
    if not fs.isdir(root):
        return {}
    found = _local_files(root) if is_local(folder) else fs.find(root, detail=True).items()
    return dict(sorted((path.removeprefix(root).lstrip("/"), _stamp(info)) for path, info in found))


def _local_files(root: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """fsspec does not follow links, and footage is often linked in."""

    def complain(error: OSError) -> None:  # or the files of a folder that cannot be read would seem gone
        if not os.path.basename(error.filename).startswith((".", "lost+found")):
            raise error

    above: dict[str, tuple[str, ...]] = {}
    for at, folders, names in os.walk(root, onerror=complain, followlinks=True):
        way_here, here = above.get(os.path.dirname(at), ()), os.path.realpath(at)
        if here in way_here:  # a link that leads in a circle
            folders.clear()
            continue
        above[at] = (*way_here, here)
        for path in (join(at, name) for name in names):
            if status := _status(path):
                yield path, {"size": status.st_size, "mtime": status.st_mtime}


def stamp(location: str) -> str:
    """Return a string that changes when the file does.

    A web server without ETags cannot tell that, so the stamp of its files is different each time.
    """
    with _as_a_file(location):
        info = _info(location)
    if info["type"] != "file":
        raise UnusableFile(
            location, "is a folder, not a file" if info["type"] == "directory" else "not a file"
        )
    if is_web(location) and not info.get("ETag"):
        return f"{info['size'] or 0}:{_UNVERSIONED}{uuid.uuid4().hex}"
    # Two files that swap names may differ in nothing else.
    return f"{_stamp(info)}|{info['changed']}" if is_local(location) else _stamp(info)


@with_retries
def _info(location: str) -> dict[str, Any]:
    fs, path = filesystem(location)
    if is_local(location):
        return {**fs.info(os.path.realpath(path)), "changed": os.stat(path).st_ctime_ns}
    return fs.info(path)


def version_of(location: str) -> str:
    """Return what tells within one run whether a file was replaced. New rights or links do not change it."""
    current = stamp(location)
    if not is_local(location):
        return current
    status = os.stat(filesystem(location)[1])
    return f"{status.st_ino}:{status.st_size}:{status.st_mtime_ns}"


def require_unchanged(location: str, version: str) -> None:
    """Refuse a file that was replaced, or has grown, since it had this version."""
    if _UNVERSIONED in version:
        return
    with suppress(UnusableFile):
        if version_of(location) == version:
            return
    raise ChangedWhileRead(location, "changed while it was being read", "run this again once it is complete")


def stamps_in(folder: str) -> dict[str, str]:
    """Of the files right in a remote folder, by location."""
    fs, path = filesystem(folder)
    files = (info for info in fs.ls(path, detail=True) if info["type"] == "file")
    return {join(folder, posixpath.basename(info["name"])): _stamp(info) for info in files}


def size_from_stamp(stamp: str) -> int:
    return int(stamp.partition(":")[0])


@with_retries
def digest(location: str) -> str:
    sha256 = hashlib.sha256()
    with open_file(location) as file:
        while block := file.read(_BYTES_AT_ONCE):
            sha256.update(block)
            heartbeat()
    return sha256.hexdigest()


def _stamp(info: dict[str, Any]) -> str:
    version = next((info[key] for key in ("ETag", "etag", "mtime", "created") if key in info), "")
    return f"{info['size']}:{version}"


def fingerprint(*parts: object) -> str:
    """A short name for a piece of work, from everything that decides its result."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


@contextmanager
def local_copy(location: str) -> Iterator[Path]:
    """Give one version of a file on this machine's disk. A remote file is downloaded for the duration.

    If a local file changes meanwhile, the block ends in that error, whatever else it raises.
    """
    if is_local(location):
        before = version_of(location)
        try:
            yield Path(filesystem(location)[1])
        except Exception:
            require_unchanged(location, before)
            raise
        require_unchanged(location, before)
        return
    with scratch_folder() as folder:
        download(location, copy := folder / f"input{suffix_of(location)[:16]}")
        try:
            yield copy
        except UnusableFile as error:
            if error.path != str(copy):
                raise
            raise UnusableFile(location, error.reason, error.detail) from error


def download(location: str, path: Path) -> None:
    """A large file is fetched in pieces, so it is refused if it is replaced on the way."""
    before = version_of(location)
    _get(location, path)
    require_unchanged(location, before)


@with_retries
def _get(location: str, path: Path) -> None:
    fs, remote = filesystem(location)
    fs.get_file(remote, str(path), callback=Pulsing())

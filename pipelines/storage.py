"""Files on any fsspec filesystem. A location is a local path or a URL such as `s3://bucket/key`."""

import hashlib
import json
import os
import posixpath
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO

import fsspec

from pipelines.errors import LipsyncError, UnusableFile

_ABANDONED_AFTER_SECONDS = 12 * 3600


def is_local(location: str) -> bool:
    return "://" not in location or location.startswith("file://")


def absolute(location: str | os.PathLike[str]) -> str:
    """The location spelled so that it means the same in any process."""
    text = os.fspath(location)
    if is_local(text):
        return os.path.abspath(os.path.expanduser(text.removeprefix("file://")))
    return text.rstrip("/")


def join(folder: str, *names: str) -> str:
    return posixpath.join(folder, *names)


def parent(location: str) -> str:
    return posixpath.dirname(absolute(location))


def filesystem(location: str) -> tuple[fsspec.AbstractFileSystem, str]:
    if is_local(location):
        return fsspec.filesystem("file", auto_mkdir=True), absolute(location)
    try:
        # Other processes write to the same folders, so a cached listing would be wrong.
        return fsspec.url_to_fs(location, use_listings_cache=False)
    except (ValueError, ImportError) as error:
        raise LipsyncError(f"{location}: {error}") from error


def exists(location: str) -> bool:
    fs, path = filesystem(location)
    return bool(fs.exists(path))


def is_folder(location: str) -> bool:
    fs, path = filesystem(location)
    return bool(fs.isdir(path))


def same_file(first: str, second: str) -> bool:
    first, second = absolute(first), absolute(second)
    if os.path.exists(first) and os.path.exists(second):
        return os.path.samefile(first, second)
    return first == second


def remove(location: str) -> None:
    """Delete a file or a folder, if it is there."""
    fs, path = filesystem(location)
    if is_local(location) and fs.isdir(path):
        shutil.rmtree(path)
        return
    for file in fs.find(path):  # `fs.rm` would take brackets in a name for a pattern
        fs.rm_file(file)


def open_file(location: str) -> BinaryIO:
    fs, path = filesystem(location)
    try:
        return fs.open(path, "rb")
    except FileNotFoundError as error:
        raise UnusableFile(location, "no such file") from error
    except IsADirectoryError as error:
        raise UnusableFile(location, "is a folder, not a file") from error


def read_bytes(location: str) -> bytes:
    with open_file(location) as file:
        return file.read()


def read_text(location: str) -> str:
    try:
        return read_bytes(location).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UnusableFile(location, "not UTF-8 text", "save it as UTF-8") from error


def write_bytes(location: str, content: bytes) -> None:
    with publishing(location) as draft:
        draft.write_bytes(content)


def list_files(folder: str) -> dict[str, str]:
    """Every file below a folder: its relative name, and a stamp that changes when it does."""
    fs, root = filesystem(folder)
    if not fs.isdir(root):
        return {}
    if is_local(folder):  # fsspec does not follow links, and footage is often linked in
        paths = [join(at, name) for at, _, names in os.walk(root, followlinks=True) for name in names]
        found = {path: fs.info(os.path.realpath(path)) for path in paths if os.path.exists(path)}
    else:
        found = fs.find(root, detail=True)
    return {posixpath.relpath(path, root): _stamp(found[path]) for path in sorted(found)}


def size(location: str) -> int:
    fs, path = filesystem(location)
    return int(fs.size(path))


def stamp(location: str) -> str:
    """A string that changes when the file does."""
    fs, path = filesystem(location)
    try:
        return _stamp(fs.info(os.path.realpath(path) if is_local(location) else path))
    except FileNotFoundError as error:
        raise UnusableFile(location, "no such file") from error


def _stamp(info: dict[str, Any]) -> str:
    version = next((info[key] for key in ("ETag", "etag", "mtime", "created") if key in info), "")
    return f"{info['size']}:{version}"


def fingerprint(*parts: object) -> str:
    """A short name for a piece of work, from everything that decides its result."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


@contextmanager
def local_copy(location: str) -> Iterator[Path]:
    """The file on this machine's disk, downloaded for the duration if it is remote."""
    fs, path = filesystem(location)
    if not fs.isfile(path):
        raise UnusableFile(location, "is a folder, not a file" if fs.isdir(path) else "no such file")
    if is_local(location):
        yield Path(path)
        return
    with TemporaryDirectory(prefix="lipsync-") as folder:
        copy = Path(folder, posixpath.basename(path))
        fs.get_file(path, str(copy))
        try:
            yield copy
        except UnusableFile as error:
            if error.path != str(copy):
                raise
            raise UnusableFile(location, error.reason, error.detail) from error


@contextmanager
def publishing(location: str) -> Iterator[Path]:
    """A local draft to write. It appears at `location` whole, or on any error not at all."""
    fs, path = filesystem(location)
    if not is_local(location):
        with TemporaryDirectory(prefix="lipsync-") as folder:
            draft = Path(folder, "draft")
            yield draft
            fs.put_file(str(draft), path)
        return
    draft = Path(path).with_name(f".{uuid.uuid4().hex}.draft")
    draft.parent.mkdir(parents=True, exist_ok=True)
    try:
        draft.touch()  # a folder that cannot be written to fails before the work
        yield draft
        draft.replace(path)
    except OSError as error:
        if error.filename != str(draft):
            raise
        raise OSError(error.errno, error.strerror, location) from error
    finally:
        draft.unlink(missing_ok=True)


def remove_abandoned_drafts(folder: str) -> None:
    """Those of killed workers. A recent one may belong to a run that is still going."""
    if is_local(folder):
        for draft in Path(absolute(folder)).glob("." + "[0-9a-f]" * 32 + ".draft"):
            with suppress(FileNotFoundError):
                if time.time() - draft.stat().st_mtime > _ABANDONED_AFTER_SECONDS:
                    draft.unlink()

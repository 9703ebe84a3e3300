"""Reaching a filesystem through fsspec, and trying again when it does not answer."""

import errno
import logging
import math
import re
import time
from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from typing import Concatenate, ParamSpec, TypeVar
from urllib.parse import quote

import fsspec

from pipelines.errors import LipsyncError, one_line
from pipelines.storage.locations import absolute, is_local, is_web
from pipelines.utils.progress import heartbeat
from pipelines.utils.redaction import redact, remember_secrets

Arguments = ParamSpec("Arguments")
Outcome = TypeVar("Outcome")

_RETRY_PAUSES = (1, 2, 4, 8, 15, 15, 15)  # in seconds
_TRANSIENT_ERRNOS = (errno.EIO, errno.EBUSY, errno.ESTALE, getattr(errno, "EREMOTEIO", errno.EIO))
_TRANSIENT_CLASS_NAMES = {
    "ConnectionError",
    "TimeoutError",
    "FSTimeoutError",
    "HTTPClientError",
    "ClientConnectionError",
    "ClientPayloadError",
}
_CLIENT_LIBRARIES = ("botocore", "aiobotocore", "aiohttp")
_HTTP_TIMEOUT_SECONDS = 60

_log = logging.getLogger(__name__)
_is_retrying = ContextVar("is_retrying", default=False)
_given_up_at: dict[str, float] = {}


def filesystem(location: str) -> tuple[fsspec.AbstractFileSystem, str]:
    """Return the filesystem that holds a location, and the path in it."""
    if is_local(location):
        return fsspec.filesystem("file", auto_mkdir=True), absolute(location)
    if is_web(location):
        from aiohttp import ClientTimeout

        # By default a download may take five minutes in all, and a URL is respelt, which breaks signatures.
        timeout = ClientTimeout(sock_connect=_HTTP_TIMEOUT_SECONDS, sock_read=_HTTP_TIMEOUT_SECONDS)
        web = fsspec.filesystem("http", encoded=True, client_kwargs={"timeout": timeout})
        return web, quote(location, safe="%/:?[]@!$&'()*+,;=#")
    try:
        # Other processes write to the same folders, so a cached listing would be wrong.
        fs, path = fsspec.url_to_fs(re.sub("::(?!.*://)", "\0", location), use_listings_cache=False)
        return fs, path.replace("\0", "::")  # in a name, fsspec would take that for a chain of filesystems
    except (ValueError, ImportError) as error:
        raise LipsyncError(f"{location}: {error}") from error


def with_retries(
    operation: Callable[Concatenate[str, Arguments], Outcome],
) -> Callable[Concatenate[str, Arguments], Outcome]:
    """Make an operation on a location outlast an outage of a minute, beyond its client's own retries.

    What a client raises becomes an `OSError` that names the location. Operations may call each other, and
    only the outermost is repeated.
    """

    @wraps(operation)
    def attempts(location: str, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Outcome:
        server = _server_of(remember_secrets(location))
        # Without this, each of a thousand files on a server that is down would take its own minute.
        is_down = time.monotonic() - _given_up_at.get(server, -math.inf) < sum(_RETRY_PAUSES)
        pauses = () if is_down or _is_retrying.get() else _RETRY_PAUSES
        token = _is_retrying.set(True)
        attempt = 0
        try:
            while True:
                heartbeat()
                try:
                    return operation(location, *args, **kwargs)
                except Exception as error:
                    failure = _with_location(error, location)
                    if not is_transient(failure) or attempt == len(pauses):
                        if is_transient(failure) and pauses and not is_local(location):
                            _given_up_at[server] = time.monotonic()
                        raise failure from None  # a client's own message would hold the whole URL
                if attempt == 1:
                    _log.warning("%s; trying again for a minute", one_line(failure))
                time.sleep(pauses[attempt])
                attempt += 1
        finally:
            _is_retrying.reset(token)

    return attempts


def is_transient(error: Exception) -> bool:
    """Return whether an error came from a server or a connection, and so is worth another try."""
    kinds = {kind.__name__ for kind in type(error).__mro__}
    return bool(kinds & _TRANSIENT_CLASS_NAMES) or getattr(error, "errno", None) in _TRANSIENT_ERRNOS


def _server_of(location: str) -> str:
    return "/".join(redact(location).split("/")[:3])


def _with_location(error: Exception, location: str) -> Exception:
    """Return the error as an `OSError` that says which location failed, and why."""
    if is_local(location) or isinstance(error, LipsyncError):
        return error
    if is_web(location) and isinstance(error, FileNotFoundError) and isinstance(error.__cause__, Exception):
        error = error.__cause__  # fsspec calls every failure of a web server a missing file
    shown = redact(location)
    status = getattr(error, "status", None)
    if status in (404, 410) or (isinstance(error, FileNotFoundError) and is_web(location)):
        return FileNotFoundError(errno.ENOENT, "no such file", shown)
    if status in (400, 401, 403):
        return PermissionError(
            errno.EACCES, f"HTTP {status}; the password or signature may have expired", shown
        )
    if status:
        return OSError(errno.EIO if status >= 500 or status == 429 else errno.EPROTO, f"HTTP {status}", shown)
    if isinstance(error, PermissionError) and not error.strerror:  # S3 says only "Forbidden"
        return PermissionError(errno.EACCES, f"{error}; check the credentials and their rights", shown)
    if is_transient(error) and getattr(error, "filename", None) != shown:
        return OSError(errno.EIO, f"the storage does not answer ({one_line(error)})", shown)
    if type(error).__module__.startswith(_CLIENT_LIBRARIES):
        return OSError(errno.EPROTO, one_line(error), shown)
    return error

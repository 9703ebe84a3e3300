"""The spelling of locations. A location is a local path, or a URL such as `s3://bucket/key`."""

import os
import posixpath
import re
from urllib.parse import unquote

from pipelines.utils.redaction import redact, remember_secrets

# The parts of a query that sign a request, in S3, CloudFront, Google Cloud Storage and Azure.
_SIGNING = re.compile(
    r"(?:x-amz-.*|x-goog-.*|awsaccesskeyid|googleaccessid|signature|expires|policy|key-pair-id"
    r"|sig|s[eiprstv]|sip|spr|s[rs]t|ss|sk[a-z]+|\w*token|password|key)=.*",
    re.IGNORECASE,
)


def is_local(location: str) -> bool:
    return "://" not in location or location.startswith("file://")


def is_web(location: str) -> bool:
    return location.lower().startswith(("http://", "https://"))


def absolute(location: str | os.PathLike[str]) -> str:
    """The location spelled so that it means the same in any process."""
    text = remember_secrets(os.fspath(location))
    if is_local(text):
        return os.path.abspath(os.path.expanduser(text.removeprefix("file://")))
    return text if is_web(text) and "?" in text else text.rstrip("/")


def resolved(location: str) -> str:
    """The same however links lead to it."""
    return os.path.realpath(absolute(location)) if is_local(location) else absolute(location)


def identity(location: str) -> str:
    """Return what names the same file whatever password or signature it is fetched with.

    It is for comparing and hashing. It must not be shown, since a query may hold secrets of other names.
    """
    if not is_web(location):
        return location
    address, _, query = location.partition("?")
    kept = "&".join(part for part in query.split("&") if not _SIGNING.fullmatch(part))
    return redact(address) + (f"?{kept}" if kept else "")


def join(folder: str, *names: str) -> str:
    return posixpath.join(folder, *names)


def parent(location: str) -> str:
    return posixpath.dirname(_without_query(absolute(location)))


def name_of(location: str) -> str:
    name = posixpath.basename(_without_query(location))
    return posixpath.basename(unquote(name)) if is_web(location) else name


def suffix_of(location: str) -> str:
    """Return the end of the file's name in lower case, such as `.mp4`."""
    return posixpath.splitext(name_of(location))[1].lower()


def same_file(first: str, second: str) -> bool:
    first, second = absolute(first), absolute(second)
    if os.path.exists(first) and os.path.exists(second):
        return os.path.samefile(first, second)
    return first == second


def _without_query(location: str) -> str:
    return re.split("[?#]", location)[0] if is_web(location) else location

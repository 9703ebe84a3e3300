"""Working with locations. A location is a local path, or a URL such as `s3://bucket/key`."""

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
    """Return whether a location is on a mounted disk."""
    return "://" not in location or location.startswith("file://")


def is_web(location: str) -> bool:
    """Return whether a location is an HTTP or HTTPS URL."""
    return location.lower().startswith(("http://", "https://"))


def absolute(location: str | os.PathLike[str]) -> str:
    """Return a location in a form that means the same in any process and working folder."""
    text = remember_secrets(os.fspath(location))
    if is_local(text):
        return os.path.abspath(os.path.expanduser(text.removeprefix("file://")))
    return text if is_web(text) and "?" in text else text.rstrip("/")


def resolved(location: str) -> str:
    """Return an absolute location with its symbolic links resolved."""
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
    """Join a folder and names with slashes."""
    return posixpath.join(folder, *names)


def parent(location: str) -> str:
    """Return the absolute location of the folder that holds a file."""
    return posixpath.dirname(_without_query(absolute(location)))


def name_of(location: str) -> str:
    """Return a file's name, without its folder or a URL's query."""
    name = posixpath.basename(_without_query(location))
    return posixpath.basename(unquote(name)) if is_web(location) else name


def suffix_of(location: str) -> str:
    """Return the end of the file's name in lower case, such as `.mp4`."""
    return posixpath.splitext(name_of(location))[1].lower()


def same_file(first: str, second: str) -> bool:
    """Return whether two locations name the same file, through links too."""
    first, second = absolute(first), absolute(second)
    if os.path.exists(first) and os.path.exists(second):
        return os.path.samefile(first, second)
    return first == second


def _without_query(location: str) -> str:
    return re.split("[?#]", location)[0] if is_web(location) else location

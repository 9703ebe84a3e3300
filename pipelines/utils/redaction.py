"""Keeping the passwords and signatures in URLs out of everything that is printed or stored.

Patterns find the secrets of well-formed URLs in any text. People also write URLs with spaces and other marks
unescaped, whose ends no pattern can find, so the secrets of each URL that lipsync is given are remembered.
"""

import re
from typing import Any, TextIO

_END_OF_URL = r"""[:;,.)'"\]>]*(?:\s|$)"""  # a URL in a sentence ends before the punctuation that follows it
# A user and a password. A number before a slash is a port, and in Azure's URLs the "user" is a container.
_USER = re.compile(r"(?<=://)(?<!abfs://)(?<!abfss://)(?:[^/\s:@]*:(?!\d*/)[^\s?]*@|[^/\s]*@)")
_QUERIES = [
    re.compile(rf"(\bhttps?://[^\s?#]*?)(?:[?#]|;\w+=)\S+?(?={_END_OF_URL})"),
    # Libraries also quote a path and its query without the host. In a bucket, "?" is part of a name.
    re.compile(rf"((?:\b(?!s3:|gs:|file:)[a-z+0-9]+://|url: )[^\s?]*)\?[\w.%~-]+=\S*?(?={_END_OF_URL})"),
]
_SCHEMES_WITHOUT_SECRETS = ("s3", "gs", "file", "abfs", "abfss")

_unusual_secrets: set[str] = set()


def redact(text: str) -> str:
    """Remove the user, the password, the query and the fragment from each URL in a text.

    No part of a query is kept, because each service has its own names for the parts that are secret.
    """
    for secret in sorted(_unusual_secrets, key=len, reverse=True):
        text = text.replace(secret, "")
    if "://" not in text and "url: " not in text:
        return text
    text = _USER.sub("", text)
    for pattern in _QUERIES:
        text = pattern.sub(r"\1", text)
    return text


def remember_secrets(url: str) -> str:
    """Return a URL as it is, having made sure that `redact` will remove its secrets from any text."""
    scheme, separator, rest = url.partition("://")
    if not separator or scheme in _SCHEMES_WITHOUT_SECRETS:
        return url
    is_web = scheme.lower() in ("http", "https")
    address = re.split(r"[?#;][\w.%~-]+=", rest)[0]
    host = address.partition("/")[0]
    if is_web and "@" in host:
        user = host[: host.rfind("@") + 1]
    elif scheme == "sqlite" or (is_web and re.match(r"[^/:@]*(:\d+)?/", address)):
        user = ""  # any "@" is part of the path
    else:
        user = address[: address.rfind("@") + 1]
    place = address.removeprefix(user)
    if is_web:
        place = re.split("[?#]", place)[0]
    if redact(url) != f"{scheme}://{place}":
        secrets = user, rest.removeprefix(user + place)
        _unusual_secrets.update(secret for secret in secrets if len(secret) > 1)
    return url


class RedactingStream:
    """Wraps a text stream, so that no message of ours or of a library can print a secret on it."""

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream

    def write(self, text: str) -> int:
        self.stream.write(redact(text))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)

"""Keeping the passwords and signatures in URLs out of everything that is printed or stored."""

import re
from typing import Any, TextIO

_END = r"""[:;,.)'"\]>]*(?:\s|$)"""  # a URL in a sentence ends before the punctuation that follows it
_SECRETS = [
    # A user and a password. People leave a slash in a password unescaped, but a number before one is a port.
    re.compile(r"(?<=://)(?:[^/\s:@]*:(?!\d*/)[^\s?]*@|[^/\s]*@)"),
    # A query. Libraries also quote a path and its query without the host.
    re.compile(rf"\?[\w.%~-]+=\S*?(?={_END})"),
]
_BARE_QUERY = re.compile(rf"(https?://[^\s?]*)\?\S+?(?={_END})")


def redacted(text: str) -> str:
    """Remove the user, the password and the whole query from each URL in a text.

    No part of a query is kept, because each service has its own names for the parts that are secret.
    """
    for pattern in _SECRETS:
        text = pattern.sub("", text)
    return _BARE_QUERY.sub(r"\1", text)


class RedactingStream:
    """Wraps a text stream, so that no message of ours or of a library can print a secret on it."""

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream

    def write(self, text: str) -> int:
        self.stream.write(redacted(text))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)

"""The identity of a model or a voice, and the text in which reports and catalog records store it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ModelIdentity:
    """Names a set of weights. It never holds a path, because published videos carry it."""

    digest: str
    """`sha256:` and the first 12 hex digits of the file's SHA-256. Equal digests mean the same model."""
    label: str | None = None
    """The registry URI of the model, or the name of a voice."""

    @classmethod
    def from_stored(cls, text: str) -> "ModelIdentity":
        """Read the text that `to_stored` wrote."""
        label, _, digest = text.rpartition(" ")
        return cls(digest, label or None)

    def to_stored(self) -> str:
        """Return `DIGEST` or `LABEL DIGEST`. Users' records hold this text, so it must not change."""
        return f"{self.label} {self.digest}" if self.label else self.digest

"""The one hash behind fingerprints, checkpoint keys and generated file names. Stored files depend on its values."""

from collections.abc import Iterable


def short_hash(chunks: Iterable[bytes | memoryview]) -> str:
    """Return the first 16 hexadecimal digits of the SHA-256 of the chunks, taken in order."""
    import hashlib  # It loads OpenSSL, which `--help` does not need.

    content = hashlib.sha256()
    for chunk in chunks:
        content.update(chunk)
    return content.hexdigest()[:16]


def digest(value: object) -> str:
    """Return the short hash of a value made of strings, numbers, lists and dicts."""
    return short_hash([ascii(value).encode()])

"""Knowing a scenario's files by their contents, so that a changed one cannot pass for the old."""

import hashlib
import os
from collections.abc import Iterable, Mapping
from typing import Any

from tf_gym.support.errors import InputError

# Among a scenario's `sources`, this and a path give the hash that the file must have.
_PREFIX = "sha256 of "


def checksum(path: str) -> str:
    """A file's hash. A pipe can be read only once, and a missing file is its reader's to report."""
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return path
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def with_checksums(values: Mapping[str, Any], paths: Iterable[str]) -> dict[str, Any]:
    """A scenario's plain values, tied to the present contents of some files."""
    sums = {_PREFIX + os.path.abspath(path): checksum(path) for path in paths}
    return {**values, "sources": {**values.get("sources", {}), **sums}}


def checked_sources(sources: Mapping[str, str], paths: Iterable[str]) -> dict[str, str]:
    """A scenario's other sources, or an error if one of these files has changed."""
    for path in filter(os.path.isfile, paths):
        if (known := sources.get(_PREFIX + os.path.abspath(path))) and known != checksum(path):
            raise InputError(
                f"{path} has changed since this environment was described, so its episodes would "
                "differ. Put the earlier file back, or make a new environment from the scenario."
            )
    return {key: source for key, source in sources.items() if not key.startswith(_PREFIX)}

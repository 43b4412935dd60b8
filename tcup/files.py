"""Files on disk: the cache folder, locks, short hashes and atomic writes."""

import os
from contextlib import AbstractContextManager
from pathlib import Path


def cache_folder() -> Path:
    """`$TCUP_CACHE`, or `tcup` in the user's cache folder. It may not exist yet."""
    if chosen := os.environ.get("TCUP_CACHE"):
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "tcup"


_STALE_SECONDS = 30.0
"""Every process that shares a lock must use the same value, so a later release cannot change it."""


def file_lock(path: str | os.PathLike[str]) -> AbstractContextManager[object]:
    """Wait for the lock on `path`, which is a file beside it that its holder keeps touching.

    A killed holder's lock is free at once on its own host, and after 30 seconds on any other.
    """
    from filelock import SoftFileLease  # slow to import, and a warm cache never needs it

    return SoftFileLease(f"{os.fspath(path)}.lease", lease_duration=_STALE_SECONDS)

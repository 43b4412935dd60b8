"""Files on disk: the cache folder, locks, short hashes and atomic writes."""

import hashlib
import os
import shutil
import stat
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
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


def short_hash(content: bytes | str, length: int = 16) -> str:
    """The first hexadecimal digits of its SHA-256."""
    encoded = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    return hashlib.sha256(encoded).hexdigest()[:length]


PARTIAL = ".partial-"
"""Starts the name of whatever is still being written."""


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Gives a free name beside `path`. The file or folder that the block makes there then replaces `path`.

    No part of it shows under its final name, even after a loss of power. If the block raises, `path` stays.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{PARTIAL}{uuid.uuid4().hex}")
    try:
        yield draft
        if draft.is_dir():
            settle(draft)
            remove(path)
        else:
            _flush(draft)
        draft.replace(path)
    except BaseException:
        remove(draft)
        raise


def remove(path: Path) -> None:
    """Delete a file or a folder, if it is there."""
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def settle(folder: Path) -> None:
    """Flush what a writer has put in a new folder, and give it the permissions that the folder got.

    safetensors and tempfile make what only its owner can read, whatever the umask.
    """
    allowed = stat.S_IMODE(folder.stat().st_mode)
    for path in folder.rglob("*"):
        found = path.lstat()
        is_folder = stat.S_ISDIR(found.st_mode)
        # A hard link was settled with the checkpoint that it comes from.
        if is_folder or (stat.S_ISREG(found.st_mode) and found.st_nlink == 1):
            mode = stat.S_IMODE(found.st_mode)
            if (wanted := mode | allowed & (0o777 if is_folder else 0o666)) != mode:
                with suppress(OSError):  # Some file systems have no permissions.
                    path.chmod(wanted)
            if not is_folder:
                _flush(path)


def _flush(path: Path) -> None:
    # Without this, a machine that loses power can keep the rename and lose the content.
    with path.open("rb") as file:
        os.fsync(file.fileno())

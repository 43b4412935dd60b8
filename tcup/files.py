"""Files on disk: the cache folder, locks, short hashes, atomic writes, and reading what people hand in."""

import hashlib
import io
import json
import os
import shutil
import stat
import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

from tcup.errors import InputError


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


def link(source: str | Path, target: str | Path) -> None:
    """A hard link takes no space, and is still a whole file when its folder is copied."""
    try:
        os.link(source, target)
    except OSError:  # Another file system, or one without hard links.
        shutil.copyfile(source, target)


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


MAX_BYTES = 64 * 2**20
MAX_DEPTH = 64


def read_text(path: Path, limit: int = MAX_BYTES) -> str:
    """The text of a file of at most `limit` bytes, with Unix line ends."""
    try:
        with open(path, "rb") as file:
            content = file.read(limit + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None
    if len(content) > limit:
        raise InputError(f"{path}: larger than the limit of {limit:,} bytes")
    return decode_text(content, str(path))


def decode_text(content: bytes, source_name: str) -> str:
    """Decode UTF-8, -16 or -32, with any line ends. `source_name` names the file in messages."""
    try:
        return io.TextIOWrapper(io.BytesIO(content), json.detect_encoding(content)).read()
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{source_name}: line {line} is neither UTF-8 nor UTF-16; save it as UTF-8"
        ) from None


def read_json(path: Path, limit: int = MAX_BYTES) -> Any:
    return parse_json(read_text(path, limit), str(path))


def parse_json(text: str, source_name: str) -> Any:
    """Parse JSON that has no duplicate key and is nested at most MAX_DEPTH deep."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        mapping = dict(pairs)
        if len(mapping) < len(pairs):
            [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
            raise InputError(f"{source_name}: duplicate key {key!r}")
        return mapping

    if not text or text.isspace():
        raise InputError(f"{source_name}: the file is empty")
    try:
        document = json.loads(text, object_pairs_hook=unique)
    except InputError:
        raise
    except ValueError as error:
        at = text[error.pos : error.pos + 20] if isinstance(error, json.JSONDecodeError) else ""
        raise InputError(f"{source_name}: not valid JSON: {error}" + (f", at {at!r}" if at else "")) from None
    except RecursionError:
        pass
    else:
        if _is_shallow(document):
            return document
    raise InputError(f"{source_name}: nested deeper than the limit of {MAX_DEPTH} levels")


def _is_shallow(document: Any) -> bool:
    level: list[Any] = [[document]]
    for _ in range(MAX_DEPTH + 1):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, (dict, list))
        ]
    return not level

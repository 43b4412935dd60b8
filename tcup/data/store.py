"""Keeps prepared corpora in the cache, addressed by the content that they were made from."""

import gzip
import hashlib
import json
import os
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypedDict

from pydantic import Field, NonNegativeInt

from tcup.data.archive import Archive
from tcup.errors import InputError, TcupError
from tcup.files import atomic_write, cache_folder, file_lock, remove, short_hash
from tcup.protocol.settings import FiniteSettings

# Raise this when a reader starts to refuse something. Cached corpora are then read again, and keep their
# fingerprints.
_CHECKS = 2


class SplitSize(TypedDict):
    dialogues: int
    turns: int


class Summary(TypedDict):
    """What every prepared corpus says of itself."""

    name: str
    fingerprint: str
    splits: dict[str, SplitSize]


def prepared_folder(
    source: Path,
    kind: str,
    select: Callable[[Archive], Iterable[str]],
    build: Callable[[Archive, Path, str], None],
    files: Sequence[Path] | None = None,
) -> Path:
    """The cache folder that `build(archive, empty_folder, fingerprint)` fills from `source`, once.

    `kind` names the reader and its version, such as `multiwoz-1`. `select` names the members that the
    result depends on; the fingerprint is a hash of those and `kind`, so an archive and its unpacked folder
    share one. A source that has not been touched since the last call is not read again. `files` stand for
    a source that is no archive.
    """
    corpora = cache_folder() / "corpora"
    shortcut = cache_folder() / "sources" / digest(kind, _CHECKS, *map(stamp, files or [source]))
    with suppress(OSError):
        if (name := shortcut.read_text()) and (corpora / name).is_dir():
            return corpora / name
    with Archive(source, files=files) as archive:
        fingerprint = digest(kind, _member_digests(archive, set(select(archive))))
        folder = corpora / f"{kind}-{fingerprint}-{_CHECKS}"
        build_once(folder, lambda draft: build(archive, draft, fingerprint))
    # Losing the shortcut only costs time, and a half-written one names no folder.
    with suppress(OSError):
        shortcut.parent.mkdir(exist_ok=True)
        shortcut.write_text(folder.name)
    return folder


def build_once(folder: Path, build: Callable[[Path], None]) -> Path:
    """Unless `folder` exists, have `build` fill a draft and rename that. Racing processes wait for one."""
    if folder.is_dir():
        return folder
    with writing_to(folder.parent), file_lock(folder):
        if not folder.is_dir():
            with atomic_write(folder) as draft:
                draft.mkdir()
                build(draft)
    return folder


def build_among(folder: Path, build: Callable[[Path], None], keep: int) -> Path:
    """`build_once`, and of its siblings only the last `keep` stay, and any that was used in the last hour."""
    mark_as_used(build_once(folder, build))
    with suppress(OSError):  # Another stage may be doing the same.
        used = sorted((each.stat().st_mtime, each) for each in folder.parent.iterdir() if each.is_dir())
        for when, unused in used[:-keep]:
            if when < time.time() - 3600:
                # Renamed first, so that no stage finds half of it.
                remove(unused.rename(unused.with_name(f"{unused.name}.old")))
    return folder


def mark_as_used(folder: Path) -> None:
    with suppress(OSError):  # The cache may be read-only.
        os.utime(folder)


def cached(key: Sequence[Any], compute: Callable[[], Iterable[Any]]) -> Iterator[Any]:
    """The JSON documents that `compute` gives, from the cache after the first call with this key."""
    name = "lines.jsonl.gz"
    folder = build_among(
        cache_folder() / "derived" / digest(key), lambda draft: write_lines(draft / name, compute()), keep=100
    )
    return read_lines(folder / name)


@contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    """Create a folder, and turn a failure to write there into a message."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        hint = "; set TCUP_CACHE to another folder" if folder.is_relative_to(cache_folder()) else ""
        raise TcupError(f"{folder}: cannot write there ({error.strerror or error}){hint}") from None


def digest(*values: Any) -> str:
    """A short hash of JSON values."""
    return short_hash(json.dumps(values), 20)


def write_lines(path: Path, documents: Iterable[Any]) -> None:
    """Store JSON documents, one a line, compressed. The same documents give the same bytes."""
    with gzip.GzipFile(path, "wb", compresslevel=4, mtime=0) as file:
        for document in documents:
            file.write(json.dumps(document, separators=(",", ":")).encode() + b"\n")


def read_lines(path: Path) -> Iterator[Any]:
    """The documents that `write_lines` stored, one at a time."""
    try:
        with gzip.open(path) as file:
            yield from map(json.loads, file)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise InputError(
            f"{path}: missing or damaged ({error}); if it is in the cache, delete its folder"
        ) from None


def stamp(source: Path) -> list[Any]:
    """The sizes and times of the files at `source`, which change whenever their content does."""
    try:
        paths = [source]
        if source.is_dir():
            with Archive(source) as folder:
                paths = [source / name for name in folder.names]
        return [
            (str(path.absolute()), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
            for path, stat in zip(paths, map(Path.stat, paths), strict=True)
        ]
    except OSError as error:
        raise InputError(f"{source}: {error.strerror}") from None


def _member_digests(archive: Archive, selected: set[str]) -> list[tuple[str, str]]:
    digests = []
    for name in filter(selected.__contains__, archive.names):
        content = hashlib.sha256()
        for chunk in archive.chunks(name):
            content.update(chunk)
        digests.append((name.rpartition("/")[2], content.hexdigest()))
    return sorted(digests)


class ShareSettings(FiniteSettings):
    """Trains on a part of the training split."""

    train_fraction: float = Field(1.0, gt=0, le=1)
    """The share of the training dialogues to train on."""
    train_seed: NonNegativeInt = 0
    """Which ones. With one seed, a smaller share is part of every larger one."""

    def active(self) -> dict[str, Any]:
        unused = {"train_fraction", "train_seed"} if self.train_fraction == 1 else set()
        return self.model_dump(mode="json", exclude=unused)

    def chosen(self, ids: Sequence[str]) -> set[str]:
        """The dialogues to train on, and at least two. The order of `ids` makes no difference."""
        order = sorted(ids, key=lambda name: digest(self.train_seed, name))
        return set(order[: max(2, round(self.train_fraction * len(ids)))])

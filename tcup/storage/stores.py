"""Where a sweep's files are kept, and how to wait for a store that has stopped answering.

The state is the process's own, so that all its threads and stores spend one allowance on one outage.
"""

import logging
import os
import re
import shutil
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TypeVar

from tcup.errors import InputError
from tcup.files import atomic_write, remove
from tcup.protocol.stage import Writer
from tcup.storage.checksums import dump_json, parse_json

PATIENCE_SECONDS = 300
_PAUSE_SECONDS = 1

T = TypeVar("T")

interrupted = False
"""Set while a signal is being heeded. It ends every wait for a store."""

_has_answered: set[str] = set()
_deadlines: dict[str, float] = {}
"""By location, when to stop waiting for the present outage."""


def expect(location: str) -> None:
    """Wait even at the first request, because another process has had an answer from this store."""
    _has_answered.add(location)


def expected(location: str) -> bool:
    return location in _has_answered


def retry(location: str, request: Callable[[], T], is_outage: Callable[[OSError], bool]) -> T:
    """Repeat `request` while the store is away. One that has never answered is more likely mistyped."""
    try:
        while True:
            try:
                answer = request()
            except OSError as error:
                if not (expected(location) and is_outage(error)):
                    raise
                _pause(location, error)
            else:
                _has_answered.add(location)
                _deadlines.pop(location, None)
                return answer
    except KeyboardInterrupt:
        if location in _deadlines:  # What tidies up after Ctrl-C must not wait again.
            _deadlines[location] = 0.0
        raise


def _pause(location: str, error: OSError) -> None:
    """Raises once waiting is over. From then until the store is back, each request gets a single try."""
    own = time.monotonic() + PATIENCE_SECONDS
    deadline = _deadlines.setdefault(location, own)
    if interrupted or time.monotonic() >= deadline:
        raise error
    if deadline is own:
        message = "%s does not answer; trying again for up to %d seconds (%s)"
        logging.getLogger(__name__).warning(message, location, PATIENCE_SECONDS, error)
    time.sleep(_PAUSE_SECONDS)


_CLUTTER = re.compile(
    r"\.DS_Store|\._.*|__MACOSX|Icon\r|Thumbs\.db|desktop\.ini|\.directory|@eaDir|lost\+found"
    r"|\.ipynb_checkpoints|\.nfs[0-9a-f]+|.*:Zone\.Identifier",
    re.IGNORECASE,
)


class StorageError(OSError):
    """A store failed to read or write. What a caller's own writer raises passes through as it is."""


@contextmanager
def storage_errors() -> Iterator[None]:
    """Raises the block's OSError as a StorageError, with the same number and message."""
    try:
        yield
    except OSError as error:
        details = (error.errno, error.strerror, error.filename) if error.errno else error.args
        raise StorageError(*details) from error


class Store(ABC):
    """Files by relative name. Every failure is a StorageError."""

    location: str
    """An absolute path or a URI, from which `open_store` gives the same store."""
    folder: Path | None = None
    """None if the store is remote."""

    def uri(self, name: str) -> str:
        base, mark, options = (self.location, "", "") if self.folder else self.location.partition("?")
        return f"{base.rstrip('/')}/{name}{mark}{options}"

    def shown(self, name: str = "") -> str:
        """For messages: without a URI's options, so that a file's name can follow."""
        return (self.uri(name) if self.folder else self.uri(name).partition("?")[0]).rstrip("/")

    @abstractmethod
    def read(self, name: str) -> bytes | None:
        """None if there is no such file."""

    def read_many(self, names: Sequence[str]) -> list[bytes | None]:
        return [self.read(name) for name in names]

    @abstractmethod
    def write(self, name: str, content: bytes) -> None:
        """A reader sees the old content or the new, never a part."""

    @abstractmethod
    def names(self, folder: str = "") -> list[str]:
        """What a folder holds, sorted; nothing if it does not exist."""

    @abstractmethod
    def delete(self, name: str) -> None:
        """Remove a file or a folder, if it is there."""

    @abstractmethod
    def put_folder(self, name: str, writer: Writer) -> None:
        """Store a new folder. Only a later `write` can tell readers that it is whole.

        To save a request, S3 does not clear the name first. If it may be in use, call `delete`.
        """

    @abstractmethod
    def fetch(self, name: str, into: Path) -> Path:
        """A local folder to read: the store's own, or else a copy made at `into`.

        Raises FileNotFoundError if there is no such folder.
        """

    def read_json(self, name: str) -> Any:
        """Raises Damaged, which is a ValueError."""
        content = self.read(name)
        return None if content is None else parse_json(content, self.uri(name))

    def write_json(self, name: str, document: Any) -> None:
        self.write(name, dump_json(document))


def is_clutter(name: str) -> bool:
    """Whether a file manager or a file system leaves this in folders unasked."""
    return _CLUTTER.fullmatch(name) is not None


def files_in(folder: Path) -> list[str]:
    """The relative names of its files at any depth, without clutter."""
    names: list[str] = []
    with os.scandir(folder) as entries:
        for each in entries:
            if not is_clutter(each.name):
                inner = files_in(folder / each.name) if each.is_dir() else None
                names += [each.name] if inner is None else [f"{each.name}/{name}" for name in inner]
    return sorted(names)


def copy_of(
    source: Path,
    wanted: Callable[[Path], bool] = lambda path: True,
    copy: Callable[[Path, Path], object] = shutil.copyfile,
) -> Writer:
    """A writer that fills its folder with what `source` holds. It follows links, and the umask."""

    def write(origin: Path, folder: Path, entered: tuple[Path, ...]) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        entered = (*entered, origin.resolve())
        for each in origin.iterdir():
            if is_clutter(each.name) or not wanted(each):
                continue
            if each.is_symlink():
                _link_target(each, (*entered, folder.resolve()))
            if each.is_dir():
                write(each, folder / each.name, entered)
            else:
                copy(each, folder / each.name)

    return lambda folder: write(source, folder, ())


def replace_links(folder: Path) -> None:
    """Put a copy of the file or folder that each symbolic link names in the link's place."""
    for path in list(folder.iterdir()):
        if path.is_symlink():
            target = _link_target(path, [folder.resolve()])
            path.unlink()
            if target.is_dir():
                copy_of(target)(path)
            else:
                shutil.copyfile(target, path)
        elif path.is_dir():
            replace_links(path)


def _link_target(link: Path, inside: Sequence[Path]) -> Path:
    """What the link names. It must exist, and must not hold the folders that are being copied."""
    if not link.exists():
        raise InputError(f"{link}: is a link to {link.readlink()}, which does not exist")
    target = link.resolve()
    if any(folder.is_relative_to(target) for folder in inside):
        raise InputError(f"{link}: is a link to a folder that holds it, so it cannot be copied")
    return target


class FolderStore(Store):
    folder: Path

    def __init__(self, folder: Path) -> None:
        self.folder = folder.expanduser().resolve()
        self.location = str(self.folder)

    @storage_errors()
    def read(self, name: str) -> bytes | None:
        try:
            with open(os.path.join(self.location, name), "rb") as file:
                return file.read()
        except (FileNotFoundError, NotADirectoryError):
            return None

    @storage_errors()
    def write(self, name: str, content: bytes) -> None:
        with atomic_write(self.folder / name) as draft:
            draft.write_bytes(content)

    @storage_errors()
    def names(self, folder: str = "") -> list[str]:
        try:
            return sorted(os.listdir(self.folder / folder))
        except (FileNotFoundError, NotADirectoryError):
            return []

    @storage_errors()
    def delete(self, name: str) -> None:
        remove(self.folder / name)

    def put_folder(self, name: str, writer: Writer) -> None:
        with ExitStack() as writing:
            with storage_errors():
                draft = writing.enter_context(atomic_write(self.folder / name))
                draft.mkdir()
            writer(draft)
            with storage_errors():
                writing.close()

    def fetch(self, name: str, into: Path) -> Path:
        path = self.folder / name
        if not path.is_dir():
            raise FileNotFoundError(f"{path}: no such folder")
        return path

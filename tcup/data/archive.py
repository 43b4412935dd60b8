"""Reads the files of a zip, a tar or a folder alike. Nothing is ever extracted to disk."""

import io
import lzma
import os
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any, Self

from tcup.documents import decode_text, parse_json
from tcup.errors import InputError

MAX_MEMBER_BYTES = 2 * 2**30
MAX_TOTAL_BYTES = 4 * 2**30
MAX_MEMBERS = 100_000

# zipfile raises RuntimeError for an encrypted member or an unknown compression.
_DAMAGE = (
    zipfile.BadZipFile,
    tarfile.TarError,
    EOFError,
    zlib.error,
    lzma.LZMAError,
    RuntimeError,
    ValueError,
)

_Member = tuple[str, int, Callable[[], Any]]
"""Its name, its size, and a function that opens it."""


class Archive:
    """The regular files of a zip, a tar or a folder. Use it in a `with` block."""

    def __init__(self, source: Path, content: bytes | None = None) -> None:
        """With `content`, `source` only names the archive in messages."""
        self.source = source
        self._resources = ExitStack()
        self._members: dict[str, tuple[int, Callable[[], IO[bytes]]]] = {}
        try:
            with self._explaining_damage():
                if content is None and source.is_dir():
                    self._index(_folder_members(source), packed=False)
                else:
                    file = io.BytesIO(content) if content is not None else source.open("rb")
                    self._index(self._packed_members(self._resources.enter_context(file)), packed=True)
        except BaseException:
            self._resources.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    @property
    def names(self) -> list[str]:
        """Paths with forward slashes, in stored order, which is the quick order to read a tar in."""
        return list(self._members)

    def find(self, *file_names: str) -> str | None:
        """The member nearest the top that has the first of these file names to occur, in any case."""
        for wanted in file_names:
            found = [name for name in self._members if name.rpartition("/")[2].lower() == wanted.lower()]
            found.sort(key=lambda name: name.count("/"))
            if len(found) > 1 and found[0].count("/") == found[1].count("/"):
                raise InputError(f"{self.source}: holds both {found[0]} and {found[1]}; give one corpus")
            if found:
                return found[0]
        return None

    def origin(self, name: str) -> str:
        """How a message names a member."""
        return f"{self.source}/{name}"

    def chunks(self, name: str) -> Iterator[bytes]:
        size, open_member = self._members[name]
        if size > MAX_MEMBER_BYTES:
            raise InputError(f"{self.origin(name)}: larger than the limit of {MAX_MEMBER_BYTES:,} bytes")
        with self._explaining_damage(), open_member() as file:
            yield from iter(partial(file.read, 2**20), b"")

    def read(self, name: str) -> bytes:
        content = io.BytesIO()
        content.writelines(self.chunks(name))
        return content.getvalue()

    def text(self, name: str) -> str:
        return decode_text(self.read(name), self.origin(name))

    def json(self, name: str) -> Any:
        return parse_json(self.text(name), self.origin(name))

    def nested(self, name: str) -> "Archive":
        """A member that is an archive itself."""
        return Archive(Path(self.origin(name)), self.read(name))

    def _index(self, members: Iterator[_Member], packed: bool) -> None:
        total = 0
        for count, (name, size, open_member) in enumerate(members, 1):
            total += size
            if count > MAX_MEMBERS:
                raise InputError(f"{self.source}: more than the limit of {MAX_MEMBERS:,} files")
            if packed and total > MAX_TOTAL_BYTES:
                raise InputError(
                    f"{self.source}: unpacks to more than the limit of {MAX_TOTAL_BYTES:,} bytes"
                )
            path = PurePosixPath(name.replace("\\", "/"))
            if path.is_absolute() or ".." in path.parts:
                raise InputError(f"{self.source}: the member {name!r} points outside the archive")
            if "__MACOSX" not in path.parts and not path.name.startswith("._"):
                self._members[str(path)] = size, open_member

    def _packed_members(self, file: IO[bytes]) -> Iterator[_Member]:
        start = file.read(512)
        file.seek(0)
        if start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
            zipped = self._resources.enter_context(zipfile.ZipFile(file))
            for info in zipped.infolist():
                if not info.is_dir():
                    yield info.filename, info.file_size, partial(zipped.open, info)
        elif start.startswith((b"\x1f\x8b", b"BZh", b"\xfd7zXZ")) or start[257:262] == b"ustar":
            tar = self._resources.enter_context(tarfile.open(fileobj=file))  # noqa: SIM115
            for entry in tar:
                if entry.isfile():
                    yield entry.name, entry.size, partial(tar.extractfile, entry)
        else:
            raise InputError(f"{self.source}: not a zip archive, a tar archive or a folder")

    @contextmanager
    def _explaining_damage(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except (OSError, *_DAMAGE) as error:
            if isinstance(error, OSError) and error.filename:
                raise InputError(f"{error.filename}: {error.strerror}") from None
            raise InputError(
                f"{self.source}: the archive is cut off or damaged ({error}); download it again"
            ) from None


def _folder_members(folder: Path) -> Iterator[_Member]:
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for path in (Path(parent, name) for name in sorted(files)):
            if path.is_file():
                yield path.relative_to(folder).as_posix(), path.stat().st_size, partial(path.open, "rb")

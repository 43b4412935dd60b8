"""Reads the files of a zip, a tar or a folder alike. Nothing is ever extracted to disk."""

import bz2
import gzip
import io
import lzma
import os
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple, Self

from tcup.data.limits import MAX_ENTRIES, MAX_FILE_BYTES, MAX_UNPACKED_BYTES
from tcup.errors import InputError
from tcup.files import decode_text, parse_json

_MAX_ZIP_INDEX_BYTES = 32 * 2**20
_MAX_TAR_INDEX_BYTES = 256 * 2**20  # a header is padded to at least 512 bytes
_DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZ": bz2.open,
    b"\xfd7": lzma.open,
}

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


class _Entry(NamedTuple):
    name: str
    size: int = 0
    open: Callable[[], Any] | None = None
    """None for a folder."""


class _Metered:
    """A file that refuses to give more than `budget` bytes, as long as that is set.

    zipfile and tarfile load an index of whatever size the archive claims, before any entry can be checked.
    """

    def __init__(self, file: IO[bytes], source: Path, budget: int) -> None:
        self.budget: int | None = budget
        self._file, self._source, self._asked = file, source, 0

    def read(self, size: int = -1) -> bytes:
        self._asked += max(size, 0)
        if self.budget is not None and self._asked > self.budget:
            raise InputError(
                f"{self._source}: its headers are larger than the limit of {self.budget:,} bytes"
            )
        return self._file.read(size)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)


class Archive:
    """The files of a zip, a tar or a folder. Use it in a `with` block."""

    def __init__(
        self, source: Path, content: bytes | None = None, files: Sequence[Path] | None = None
    ) -> None:
        """With `content`, or with `files` of one folder, `source` only names the archive in messages."""
        self.source, self._top = source, files[0].parent if files else source
        self._resources = ExitStack()
        self._members: dict[str, tuple[int, Callable[[], Any]]] = {}
        try:
            with self._explaining_damage():
                if files:
                    entries = (
                        _Entry(each.name, each.stat().st_size, partial(each.open, "rb")) for each in files
                    )
                    self._index(entries, packed=False)
                elif content is None and source.is_dir():
                    self._index(_folder_entries(source), packed=False)
                else:
                    file = io.BytesIO(content) if content is not None else source.open("rb")
                    self._index(self._packed_entries(self._resources.enter_context(file)), packed=True)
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
        return f"{self._top}/{name}"

    def chunks(self, name: str) -> Iterator[bytes]:
        size, open_member = self._members[name]
        self._check_size(name, size)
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

    def _check_size(self, name: str, size: int) -> None:
        if size > MAX_FILE_BYTES:
            raise InputError(f"{self.origin(name)}: larger than the limit of {MAX_FILE_BYTES:,} bytes")

    def _index(self, entries: Iterator[_Entry], packed: bool) -> None:
        total = 0
        for count, (name, size, open_member) in enumerate(entries, 1):
            if count > MAX_ENTRIES:
                raise InputError(f"{self.source}: more than the limit of {MAX_ENTRIES:,} files and folders")
            if packed:  # To reach its next entry, a tar must unpack this one.
                self._check_size(name, size)
                total += size
            if total > MAX_UNPACKED_BYTES:
                raise InputError(
                    f"{self.source}: unpacks to more than the limit of {MAX_UNPACKED_BYTES:,} bytes"
                )
            path = PurePosixPath(name.replace("\\", "/"))
            if open_member is None or "__MACOSX" in path.parts or path.name.startswith("._"):
                continue
            if path.is_absolute() or ".." in path.parts:
                raise InputError(f"{self.source}: the member {name!r} points outside the archive")
            self._members[str(path)] = size, open_member

    def _packed_entries(self, file: IO[bytes]) -> Iterator[_Entry]:
        start = file.read(512)
        file.seek(0)
        metered: Any
        if start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
            metered = _Metered(file, self.source, _MAX_ZIP_INDEX_BYTES)
            zipped = self._resources.enter_context(zipfile.ZipFile(metered))
            for info in zipped.infolist():
                read = self._refuse_link if stat.S_ISLNK(info.external_attr >> 16) else zipped.open
                yield _Entry(
                    info.filename, info.file_size, None if info.is_dir() else partial(read, info.filename)
                )
        elif start[257:262] == b"ustar" or start[:2] in _DECOMPRESSORS:
            if start[257:262] != b"ustar":
                file = self._resources.enter_context(_DECOMPRESSORS[start[:2]](file))
            metered = _Metered(file, self.source, _MAX_TAR_INDEX_BYTES)
            tar = self._resources.enter_context(tarfile.TarFile(fileobj=metered))
            for entry in tar:
                if entry.issym() or entry.islnk():
                    yield _Entry(entry.name, 0, partial(self._refuse_link, entry.name))
                else:
                    yield _Entry(
                        entry.name, entry.size, partial(tar.extractfile, entry) if entry.isfile() else None
                    )
        else:
            raise InputError(f"{self.source}: not a zip archive, a tar archive or a folder")
        metered.budget = None

    def _refuse_link(self, name: str) -> None:
        raise InputError(
            f"{self.origin(name)}: a link inside an archive is not followed; give the unpacked folder"
        )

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


def _folder_entries(top: Path) -> Iterator[_Entry]:
    """Links are followed, but never to a folder above `top`, nor to one that has been read."""
    seen = set(top.resolve().parents)
    for parent, folders, files in os.walk(top, followlinks=True):
        folder = Path(parent)
        if folder.resolve() in seen:
            folders.clear()
            continue
        seen.add(folder.resolve())
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield _Entry(parent)
        for path in (folder / name for name in sorted(files)):
            if path.is_file():
                yield _Entry(path.relative_to(top).as_posix(), path.stat().st_size, partial(path.open, "rb"))
            elif path.is_symlink() and not path.exists() and not path.name.startswith("."):
                raise InputError(f"{path}: a link to {path.readlink()}, which is not there")

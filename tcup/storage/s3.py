"""A store in S3, through pyarrow."""

import re
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar
from urllib.parse import quote

from pyarrow import ArrowException, fs

from tcup.errors import InputError
from tcup.protocol.stage import Writer
from tcup.storage import outages
from tcup.storage.stores import StorageError, Store

_REQUESTS_AT_ONCE = 16
# pyarrow raises every fault as a plain OSError. Its own retries end after 6 seconds.
_OUTAGE = re.compile(
    r"AWS Error (NETWORK_CONNECTION|REQUEST_TIMEOUT|SERVICE_UNAVAILABLE|INTERNAL_FAILURE|SLOW_DOWN|THROTTLING"
    r"|\w+ \(HTTP status (5\d\d|429)\))"
)

T = TypeVar("T")


class S3Store(Store):
    def __init__(self, uri: str) -> None:
        self.location = uri.rstrip("/")
        try:
            self._files, root = self._connect()
        except (OSError, ArrowException) as error:
            raise InputError(f"{uri}: {error}") from None
        if not root:
            raise InputError(f"{uri}: expected s3://BUCKET/FOLDER")
        self._root = PurePosixPath(root)
        self._fetched: dict[int, tuple[Path, str]] = {}
        """By inode, each file that was downloaded, and where from."""

    def _connect(self) -> tuple[fs.FileSystem, str]:
        place, mark, options = self.location.partition("?")
        connect = partial(fs.FileSystem.from_uri, quote(place, safe=":/%") + mark + options)
        # This asks for the bucket's region, unless it is given. So success is no sign of an answer.
        return self._ask(connect) if outages.expected(self.location) else connect()

    def _ask(self, request: Callable[..., T], *arguments: Any, **options: Any) -> T:
        """Every request comes through here, and must be safe to repeat."""
        call = partial(request, *arguments, **options)
        try:
            return outages.retry(self.location, call, lambda error: bool(_OUTAGE.search(str(error))))
        except FileNotFoundError:
            raise
        except OSError as error:
            raise StorageError(str(error)) from error

    def _path(self, name: str) -> str:
        return str(self._root / name)

    def read(self, name: str) -> bytes | None:
        return self._ask(self._read, name)

    def _read(self, name: str) -> bytes | None:
        try:
            return self._get(name)
        except OSError as error:
            if _OUTAGE.search(str(error)):
                raise
            # A read is two requests, the size and then the bytes, and a write can fall between them.
            return self._get(name)

    def _get(self, name: str) -> bytes | None:
        try:
            with self._files.open_input_file(self._path(name)) as file:
                content: bytes = file.read()
            if self._files.get_file_info(self._path(name)).size not in (len(content), None):
                return self._get(name)
        except FileNotFoundError:
            return None
        return content

    def read_many(self, names: Sequence[str]) -> list[bytes | None]:
        contents: list[bytes | None] = []

        def read_the_rest() -> None:
            with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
                contents.extend(pool.map(self._read, names[len(contents) :]))

        if names:
            self._ask(read_the_rest)  # The waiting is done in this thread, where Ctrl-C can end it.
        return contents

    def write(self, name: str, content: bytes) -> None:
        # An output stream commits whatever it holds when an exception leaves it, and cannot be aborted.
        # The copy of a whole file is one call into C++, which no signal handler can enter.
        with tempfile.TemporaryDirectory(prefix="tcup-") as scratch:
            Path(scratch, "content").write_bytes(content)
            self._upload(Path(scratch, "content"), name)

    def _upload(self, source: Path, name: str) -> None:
        self._ask(fs.copy_files, str(source), self._path(name), destination_filesystem=self._files)

    def names(self, folder: str = "") -> list[str]:
        selector = fs.FileSelector(self._path(folder), allow_not_found=True)
        return sorted(info.base_name for info in self._ask(self._files.get_file_info, selector))

    def delete(self, name: str) -> None:
        kind = self._ask(self._files.get_file_info, self._path(name)).type
        with suppress(FileNotFoundError):
            if kind == fs.FileType.Directory:
                self._ask(self._files.delete_dir, self._path(name))
            elif kind == fs.FileType.File:
                self._ask(self._files.delete_file, self._path(name))

    def put_folder(self, name: str, writer: Writer) -> None:
        with tempfile.TemporaryDirectory(prefix="tcup-") as scratch:
            writer(Path(scratch))
            self.delete(name)
            self._ask(self._files.create_dir, self._path(name))
            for file in [file for file in Path(scratch).rglob("*") if file.is_file()]:
                if self._copy_on_server(file, self._path(f"{name}/{file.relative_to(scratch).as_posix()}")):
                    file.unlink()
            self._upload(Path(scratch), name)

    def _copy_on_server(self, file: Path, target: str) -> bool:
        """A hard link to a file that came from here need not be uploaded."""
        if found := self._fetched.get(file.stat().st_ino):
            with suppress(OSError):  # Either copy of the original may be gone by now.
                if file.samefile(found[0]):
                    self._ask(self._files.copy_file, found[1], target)
                    return True
        return False

    def fetch(self, name: str, into: Path) -> Path:
        into.mkdir(parents=True, exist_ok=True)
        self._ask(fs.copy_files, self._path(name), str(into), source_filesystem=self._files)
        for file in into.rglob("*"):
            origin = self._path(name) + "/" + file.relative_to(into).as_posix()
            self._fetched[file.stat().st_ino] = file, origin
        return into

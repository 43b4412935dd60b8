"""A store in S3, through pyarrow."""

import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path, PurePosixPath

from pyarrow import ArrowException, fs

from tcup.errors import InputError
from tcup.protocol.stage import Writer
from tcup.record.store import Store

_REQUESTS_AT_ONCE = 16


class S3Store(Store):
    def __init__(self, uri: str) -> None:
        self.location = uri.rstrip("/")
        try:
            self._files, root = fs.FileSystem.from_uri(self.location)
        except (OSError, ArrowException) as error:
            raise InputError(f"{uri}: {error}") from None
        self._root = PurePosixPath(root)
        self._fetched: dict[int, tuple[Path, str]] = {}
        """By inode, each file that was downloaded, and where from."""

    def _path(self, name: str) -> str:
        return str(self._root / name)

    def read(self, name: str) -> bytes | None:
        try:
            return self._get(name)
        except OSError:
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
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
            return list(pool.map(self.read, names))

    def write(self, name: str, content: bytes) -> None:
        with self._files.open_output_stream(self._path(name), compression=None) as file:
            file.write(content)

    def names(self, folder: str = "") -> list[str]:
        selector = fs.FileSelector(self._path(folder), allow_not_found=True)
        return sorted(info.base_name for info in self._files.get_file_info(selector))

    def delete(self, name: str) -> None:
        kind = self._files.get_file_info(self._path(name)).type
        with suppress(FileNotFoundError):
            if kind == fs.FileType.Directory:
                self._files.delete_dir(self._path(name))
            elif kind == fs.FileType.File:
                self._files.delete_file(self._path(name))

    def put_folder(self, name: str, writer: Writer) -> None:
        with tempfile.TemporaryDirectory(prefix="tcup-") as scratch:
            writer(Path(scratch))
            self.delete(name)
            self._files.create_dir(self._path(name))
            for file in [file for file in Path(scratch).rglob("*") if file.is_file()]:
                if self._copy_on_server(file, self._path(f"{name}/{file.relative_to(scratch).as_posix()}")):
                    file.unlink()
            fs.copy_files(scratch, self._path(name), destination_filesystem=self._files)

    def _copy_on_server(self, file: Path, target: str) -> bool:
        """A hard link to a file that came from here need not be uploaded."""
        if found := self._fetched.get(file.stat().st_ino):
            with suppress(OSError):  # Either copy of the original may be gone by now.
                if file.samefile(found[0]):
                    self._files.copy_file(found[1], target)
                    return True
        return False

    def fetch(self, name: str, into: Path) -> Path:
        into.mkdir(parents=True, exist_ok=True)
        fs.copy_files(self._path(name), str(into), source_filesystem=self._files)
        for file in into.rglob("*"):
            origin = self._path(name) + "/" + file.relative_to(into).as_posix()
            self._fetched[file.stat().st_ino] = file, origin
        return into

"""Where a record's files live: a folder, or a prefix in S3."""

import json
import os
import shutil
import uuid
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tcup.core.credentials import without_credentials
from tcup.core.stage import Writer
from tcup.errors import InputError

PARTIAL = ".partial-"
"""Starts the name of whatever is still being written."""


class Store(ABC):
    """Files by relative name. Every failure is an OSError."""

    location: str
    """An absolute path or a URI, from which `open_store` gives the same store."""
    folder: Path | None = None
    """None if the store is remote."""

    def uri(self, name: str) -> str:
        base, mark, options = (self.location, "", "") if self.folder else self.location.partition("?")
        return f"{base.rstrip('/')}/{name}{mark}{options}"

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
        """Replace a folder. Only a later `write` can tell readers that it is whole."""

    @abstractmethod
    def fetch(self, name: str, into: Path) -> Path:
        """A local folder to read: the store's own, or else a copy made at `into`."""

    def read_json(self, name: str) -> Any:
        content = self.read(name)
        return None if content is None else json.loads(content)

    def write_json(self, name: str, document: Any) -> None:
        self.write(name, json.dumps(document, indent=1, allow_nan=False).encode())


class FolderStore(Store):
    folder: Path

    def __init__(self, folder: Path) -> None:
        self.folder = folder.expanduser().resolve()
        self.location = str(self.folder)

    def read(self, name: str) -> bytes | None:
        try:
            with open(os.path.join(self.location, name), "rb") as file:
                return file.read()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def write(self, name: str, content: bytes) -> None:
        path = self.folder / name
        partial = _partial_beside(path)
        try:
            partial.write_bytes(content)
            _flush(partial)
            partial.replace(path)
        except BaseException:
            partial.unlink(missing_ok=True)
            raise

    def names(self, folder: str = "") -> list[str]:
        try:
            return sorted(os.listdir(self.folder / folder))
        except (FileNotFoundError, NotADirectoryError):
            return []

    def delete(self, name: str) -> None:
        path = self.folder / name
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)

    def put_folder(self, name: str, writer: Writer) -> None:
        path = self.folder / name
        partial = _partial_beside(path)
        try:
            partial.mkdir()
            writer(partial)
            for file in partial.rglob("*"):
                if file.is_file():
                    _flush(file)
            self.delete(name)
            partial.replace(path)
        except BaseException:
            shutil.rmtree(partial, ignore_errors=True)
            raise

    def fetch(self, name: str, into: Path) -> Path:
        path = self.folder / name
        if not path.is_dir():
            raise FileNotFoundError(f"{path}: no such folder")
        return path


def _partial_beside(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f"{PARTIAL}{uuid.uuid4().hex}")


def _flush(path: Path) -> None:
    # Without this, a machine that loses power can keep the rename and lose the content.
    with path.open("rb") as file:
        os.fsync(file.fileno())


def copy_of(source: Path) -> Writer:
    """A writer that fills its folder with what `source` holds."""

    def write(folder: Path) -> None:
        shutil.copytree(source, folder, dirs_exist_ok=True)

    return write


def open_store(location: str | os.PathLike[str]) -> Store:
    text = os.fspath(location)
    scheme, separator, rest = text.partition("://")
    if not separator:
        return FolderStore(Path(text))
    if scheme == "file":
        return FolderStore(Path(rest))
    if scheme != "s3":
        raise InputError(f"{without_credentials(text)}: a sweep lives in a folder or at an s3:// URI")
    if without_credentials(text) != text:
        raise InputError(
            f"{without_credentials(text)}: give the credentials in AWS_ACCESS_KEY_ID and "
            "AWS_SECRET_ACCESS_KEY, not in the URI, which is shown and logged"
        )
    from tcup.core.s3_store import S3Store

    return S3Store(text)

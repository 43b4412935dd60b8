"""What a record needs from the place where its files live."""

import json
import shutil
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tcup.protocol.stage import Writer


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


def copy_of(source: Path) -> Writer:
    """A writer that fills its folder with what `source` holds."""

    def write(folder: Path) -> None:
        shutil.copytree(source, folder, dirs_exist_ok=True)

    return write

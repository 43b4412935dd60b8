"""Puts a corpus's files into a folder. A file gets its name only once it is whole and checked."""

import hashlib
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tcup.data.archive import Archive
from tcup.data.store import writing_to
from tcup.errors import InputError, TcupError

_TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class Remote:
    """An archive on the web."""

    url: str
    sha256: str | None = None
    """Where none is published, the check is that the archive opens."""

    def fetch(self, folder: Path, mirror: str | None, progress: bool) -> Path:
        """Download it, unless `folder` has it. `mirror` is the URL of a folder with a file of its name."""
        path = folder / self.url.rpartition("/")[2]
        url = f"{mirror.rstrip('/')}/{path.name}" if mirror else self.url
        if path.exists():
            if fault := self._fault(path):
                raise InputError(f"{path} is in the way and {fault}; remove it, or choose a folder with --to")
            return path
        with _drafting(path) as draft:
            _download(url, draft, progress)
            if fault := self._fault(draft):
                raise TcupError(f"what {url} sent {fault}; nothing was kept")
        return path

    def _fault(self, path: Path) -> str | None:
        try:
            with Archive(path), path.open("rb") as file:
                found = hashlib.file_digest(file, "sha256").hexdigest()
        except (InputError, OSError):
            return "is not a whole archive"
        if self.sha256 not in (None, found):
            return f"has the wrong checksum (SHA-256 {found}, not {self.sha256})"
        return None


@dataclass(frozen=True)
class Generated:
    """An archive that tcup makes itself."""

    name: str
    write: Callable[[Path], None]

    def fetch(self, folder: Path, mirror: str | None, progress: bool) -> Path:
        with _drafting(folder / self.name) as draft:
            self.write(draft)
        return folder / self.name


@contextmanager
def _drafting(path: Path) -> Iterator[Path]:
    with writing_to(path.parent), tempfile.TemporaryDirectory(dir=path.parent, prefix=".draft-") as scratch:
        yield (draft := Path(scratch, path.name))
        draft.replace(path)


def _download(url: str, path: Path, progress: bool) -> None:
    import pooch  # slow to import

    if not url.startswith(("http://", "https://")):
        raise InputError(f"{url}: a mirror's address starts with http:// or https://")
    downloader = pooch.HTTPDownloader(progressbar=progress, chunk_size=2**16, timeout=_TIMEOUT_SECONDS)
    with path.open("wb") as file:
        try:
            downloader(url, file, None)
        except OSError as error:  # those of `requests` included
            raise TcupError(
                f"could not download {url} ({error}); get the file another way and give its path to --data"
            ) from None

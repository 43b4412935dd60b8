"""Puts a corpus's files into a folder. A file gets its name only once it is whole and checked."""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tcup.data.archive import Archive
from tcup.data.store import writing_to
from tcup.errors import InputError, TcupError
from tcup.patching import patched

_TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class Remote:
    """An archive on the web."""

    url: str
    sha256: str | None = None
    """Where none is published, the check is that the archive opens."""

    def fetch(self, folder: Path, mirror: str | None, progress: bool) -> Path:
        """Download it, unless `folder` has it. `mirror` is the URL of a folder with a file of its name."""
        import pooch  # slow to import

        path = folder / self.url.rpartition("/")[2]
        url = f"{mirror.rstrip('/')}/{path.name}" if mirror else self.url
        wrong_checksum = f"has the wrong checksum (its SHA-256 is not {self.sha256})"
        if path.exists():  # pooch would overwrite it
            fault = _damage(path) or (self.sha256 not in (None, pooch.file_hash(path)) and wrong_checksum)
            if fault:
                raise InputError(f"{path} is in the way and {fault}; remove it, or choose a folder with --to")
            return path
        if not url.startswith(("http://", "https://")):
            raise InputError(f"{url}: a mirror's address starts with http:// or https://")

        def download(url: str, file: str, _: object) -> None:
            pooch.HTTPDownloader(progress, chunk_size=2**16, timeout=_TIMEOUT_SECONDS)(url, file, None)
            if fault := _damage(Path(file)):
                raise TcupError(f"what {url} sent {fault}; nothing was kept")

        with _drafting(path) as draft, patched(pooch.get_logger(), disabled=True):
            try:
                checked = pooch.retrieve(url, self.sha256, path=draft.parent, downloader=download)
            except OSError as error:  # those of `requests` included
                advice = "get the file another way and give its path to --data"
                raise TcupError(f"could not download {url} ({error}); {advice}") from None
            except ValueError:
                raise TcupError(f"what {url} sent {wrong_checksum}; nothing was kept") from None
            shutil.copyfile(checked, draft)  # pooch's own file is readable by its owner alone
        return path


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


def _damage(path: Path) -> str | None:
    try:
        with Archive(path), path.open("rb"):  # which refuses a folder
            return None
    except (InputError, OSError):
        return "is not a whole archive"

"""The corpora that tcup knows: how to recognise, describe and download each one."""

import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from difflib import get_close_matches
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from typing import NotRequired

from tcup.data.acts import prepared
from tcup.data.acts.corpus import Kind
from tcup.data.acts.dstc2 import is_dstc2
from tcup.data.acts.frames import frames_members
from tcup.data.archive import Archive
from tcup.data.demo import write_demo_archive
from tcup.data.multiwoz import prepare_corpus
from tcup.data.multiwoz.layout import is_multiwoz
from tcup.data.store import Summary, writing_to
from tcup.data.unified import reader as unified
from tcup.errors import InputError, TcupError
from tcup.files import atomic_write, cache_folder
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

        with (
            writing_to(folder),
            tempfile.TemporaryDirectory(dir=folder) as scratch,
            patched(pooch.get_logger(), disabled=True),
        ):
            try:
                checked = pooch.retrieve(url, self.sha256, path=scratch, downloader=download)
            except OSError as error:  # those of `requests` included
                advice = "get the file another way and give its path to --data"
                raise TcupError(f"could not download {url} ({error}); {advice}") from None
            except ValueError:
                raise TcupError(f"what {url} sent {wrong_checksum}; nothing was kept") from None
            with atomic_write(path) as draft:
                shutil.copyfile(checked, draft)  # pooch's own file is readable by its owner alone
        return path


@dataclass(frozen=True)
class Generated:
    """An archive that tcup makes itself."""

    name: str
    write: Callable[[Path], None]

    def fetch(self, folder: Path, mirror: str | None, progress: bool) -> Path:
        with writing_to(folder), atomic_write(folder / self.name) as draft:
            self.write(draft)
        return folder / self.name


def _damage(path: Path) -> str | None:
    try:
        with Archive(path), path.open("rb"):  # which refuses a folder
            return None
    except (InputError, OSError):
        return "is not a whole archive"


class DataInfo(Summary):
    """What `data_info` returns. For the unified format, it also has the keys of `Understood`."""

    path: str
    demo: NotRequired[bool]
    """MultiWOZ only."""
    human: NotRequired[dict[str, dict[str, float]]]
    """The unified format only: the Inform and Success of its own responses, by split."""
    venues: NotRequired[int]
    """DSTC2 only, as is `database`."""
    database: NotRequired[bool]


@dataclass(frozen=True)
class Entry:
    """One corpus of the catalogue."""

    recognises: Callable[[Archive], bool]
    describe: Callable[[Path], DataInfo]
    files: tuple[Remote | Generated, ...] = ()
    by_hand: str = ""
    """Without `files`, how a user gets it."""
    plain_file: str = ""
    """The corpus may also be given as a file that is no archive, with a name that fits this pattern."""


def _describe_multiwoz(source: Path) -> DataInfo:
    corpus = prepare_corpus(source)
    return DataInfo(
        path=str(source),
        name=corpus.name,
        demo=corpus.demo,
        fingerprint=corpus.fingerprint,
        splits=corpus.sizes,
    )


def _describe_acts(kind: Kind, source: Path) -> DataInfo:
    return {"path": str(source), **prepared.summary_of(prepared.prepare_corpus(source, kind))}


CORPORA = {
    "multiwoz": Entry(
        is_multiwoz,
        _describe_multiwoz,
        (
            Remote(
                "https://github.com/budzianowski/multiwoz/raw/"
                "fe0c8e65cfcd8462bd33c86e35f21addc84ca82b/data/MultiWOZ_2.1.zip",
                sha256="8db3f6afe591383b8523b271f07727693e73012ecce47f3ac7987191e09b7523",
            ),
        ),
        plain_file="data.json",
    ),
    # No checksum of these two is known.
    "dstc2": Entry(
        is_dstc2,
        partial(_describe_acts, "dstc2"),
        tuple(
            Remote(f"https://github.com/matthen/dstc/releases/download/v1/dstc2_{part}.tar.gz")
            for part in ("traindev", "test")
        ),
    ),
    "frames": Entry(
        lambda archive: bool(frames_members(archive)),
        partial(_describe_acts, "frames"),
        by_hand=f"{prepared.HOW_TO_GET['frames']}; get it there, and give its path to --data",
        plain_file="*.json",
    ),
    "demo": Entry(is_multiwoz, _describe_multiwoz, (Generated("tcup-demo.zip", write_demo_archive),)),
}


def data_info(path: Path | str) -> DataInfo:
    """Read a corpus as downloaded, and give its `name` and the `dialogues` and `turns` of its `splits`."""
    source = Path(path).expanduser()
    if unified.is_unified(source):
        corpus = unified.prepare_corpus(source)
        about = DataInfo(
            path=str(source), name=corpus.name, fingerprint=corpus.fingerprint, splits=corpus.sizes
        )
        return about | corpus.understood
    entries = [entry for entry in CORPORA.values() if fnmatch(source.name.lower(), entry.plain_file)]
    if not entries or source.is_dir():
        with Archive(source) as archive:
            entries = [entry for entry in CORPORA.values() if entry.recognises(archive)]
    if not entries:
        raise InputError(
            f"{source}: none of the corpora that tcup reads ({', '.join(CORPORA)}, or the unified format); "
            "give the archive itself, or its unpacked folder"
        )
    return entries[0].describe(source)


def download(
    name: str, to: Path | str | None = None, *, mirror: str | None = None, progress: bool = False
) -> Path:
    """Fetch a corpus into the folder `to`, by default in the cache, and return the path to give as data."""
    name = name.strip().lower()
    if name not in CORPORA:
        hint = "".join(f"did you mean {near}? " for near in get_close_matches(name, CORPORA, n=1))
        raise InputError(f"unknown corpus {name!r}; {hint}tcup knows {', '.join(CORPORA)}")
    entry = CORPORA[name]
    if not entry.files:
        raise InputError(entry.by_hand)
    folder = Path(to).expanduser().absolute() if to else cache_folder() / "downloads" / name
    if folder.is_file():
        raise InputError(f"{folder}: this is a file, and --to takes a folder")
    paths = [file.fetch(folder, mirror, progress) for file in entry.files]
    return paths[0] if len(paths) == 1 else folder

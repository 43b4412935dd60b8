"""The list of a folder's files with their checksums. A checkpoint has it in its provenance."""

import hashlib
import math
import stat
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tcup.protocol.stage import Writer
from tcup.storage.checksums import MISSING, Damaged, dump_entry, parse_entry, parse_versioned
from tcup.storage.migrations import is_cut_short
from tcup.storage.schema import PROVENANCE as PROVENANCE
from tcup.storage.schema import FileSum, Manifest, Provenance
from tcup.storage.stores import Store, files_in, replace_links

CHECKSUMS = ".checksums.json"
"""In a folder that is not a checkpoint."""
SMALL = 2**18
"""Hashing a file of up to this many bytes costs about as much as opening it."""


class _Verified(NamedTuple):
    path: Path
    modified: int
    sum: FileSum


_verified: dict[tuple[int, int], _Verified] = {}
"""By device and inode. Every RL checkpoint links its parent's weights, and a process hashes them once."""


def with_checksums(writer: Writer) -> Writer:
    """A writer that also lists what `writer` has written."""

    def write(folder: Path) -> None:
        writer(folder)
        write_manifest(folder, Manifest())

    return write


def write_manifest(folder: Path, manifest: Manifest) -> None:
    """Call it once the folder's other files are written. Symbolic links become the files that they name."""
    path = folder / (PROVENANCE if isinstance(manifest, Provenance) else CHECKSUMS)
    # If a writer has linked its parent's, writing through the link would change that one too.
    path.unlink(missing_ok=True)
    replace_links(folder)
    files = {name: _inherited(folder / name) or _sum(folder / name) for name in files_in(folder)}
    path.write_bytes(dump_entry(manifest.model_copy(update={"files": files})))


def verify(folder: Path, where: str, checkpoint: bool = True, hash_up_to: float = math.inf) -> None:
    """Raises Damaged. Of a file larger than `hash_up_to` bytes, only the size is checked."""
    name = PROVENANCE if checkpoint else CHECKSUMS
    files: Mapping[str, FileSum] | None = None
    try:
        if not folder.is_dir():
            raise Damaged(where, MISSING)
        if checkpoint:
            files = parse_versioned(Provenance, (folder / name).read_bytes(), f"{where}/{name}").files
        elif (folder / name).exists():
            files = parse_entry(Manifest, (folder / name).read_bytes(), f"{where}/{name}").files
        for name in files_in(folder) if files is None else files:
            path = folder / name
            if files is None:
                fault = "it is cut short" if is_cut_short(path, hash_up_to) else None
            else:
                fault = _differs(path, files[name], hash_up_to)
            if fault:
                raise Damaged(f"{where}/{name}", f"is damaged: {fault}")
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        raise Damaged(f"{where}/{name}", MISSING) from None


def read_verified(store: Store, checkpoint: str, name: str) -> bytes | None:
    """One file of a checkpoint, without fetching the rest. None if it is missing or damaged."""
    if (content := store.read(f"{checkpoint}/{name}")) is None:
        return None
    with suppress(Damaged):
        files = (
            parse_entry(Provenance, store.read(f"{checkpoint}/{PROVENANCE}") or b"", checkpoint).files or {}
        )
        if name not in files or files[name].sha256 == hashlib.sha256(content).hexdigest():
            return content
    return None


def _sum(path: Path) -> FileSum:
    with path.open("rb") as file:
        return FileSum(sha256=hashlib.file_digest(file, "sha256").hexdigest(), size=file.tell())


def _inherited(path: Path) -> FileSum | None:
    """A link takes the sum that its original was verified with, so damage since then is not signed off."""
    found = path.stat()
    if found.st_nlink > 1 and (known := _verified.get((found.st_dev, found.st_ino))):
        with suppress(OSError):  # The original may be gone, and its inode may be another file's by now.
            return known.sum if path.samefile(known.path) else None
    return None


def _differs(path: Path, expected: FileSum, hash_up_to: float) -> str | None:
    found = path.stat()
    if not stat.S_ISREG(found.st_mode):
        return "it is not a file"
    if found.st_size != expected.size:
        return f"it has {found.st_size:,} bytes, not {expected.size:,}"
    if found.st_size > hash_up_to:
        return None
    inode, now = (found.st_dev, found.st_ino), _Verified(path, found.st_mtime_ns, expected)
    known = _verified.get(inode)
    if not (known and known[1:] == now[1:]) and _sum(path) != expected:
        return "it does not match its checksum"
    if found.st_size > SMALL:
        _verified[inode] = now
    return None

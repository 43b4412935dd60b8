"""The files that a user asks for by name."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from tcup.analysis.figures.figure import Figure
from tcup.errors import InputError
from tcup.record.folder_store import FolderStore
from tcup.record.locations import Location
from tcup.record.record import HEADER


def checked_file(location: Location, suffixes: Sequence[str]) -> Path:
    """Refuses a wrong name before any work is done."""
    path = Path(location).expanduser()
    if path.is_dir():
        raise InputError(f"--to {location}: is a folder; name a file")
    if path.suffix.lower() not in suffixes:
        raise InputError(f"--to {location}: the name should end in {' or '.join(suffixes)}")
    if path.name == HEADER and path.exists():
        raise InputError(f"--to {location}: is a sweep's own file; choose another name")
    checked_folder(path.parent)
    return path


def checked_folder(location: Location, option: str = "--to") -> Path:
    path = Path(location).expanduser().absolute()
    nearest = next(each for each in (path, *path.parents) if os.path.exists(each))
    if not nearest.is_dir():
        raise InputError(f"{option}: {nearest} is a file, not a folder")
    return path


def write_file(path: Path, content: bytes) -> str:
    store = FolderStore(path.parent)
    try:
        store.write(path.name, content)
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror}") from None
    return store.uri(path.name)


def save_figures(figures: Iterable[Figure], folder: Path, kinds: Sequence[str] = ("png", "svg")) -> list[str]:
    from tcup.analysis.figures.pictures import picture

    return [
        write_file(folder / (re.sub(r"[^\w-]+", "_", figure.name) + f".{kind}"), picture(figure, kind))
        for figure in figures
        for kind in kinds
    ]

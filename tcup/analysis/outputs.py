"""The files that a user asks for by name."""

import os
from collections.abc import Sequence
from pathlib import Path

from tcup.errors import InputError
from tcup.storage.locations import Location
from tcup.storage.outputs import check_output
from tcup.storage.stores import FolderStore


def checked_file(location: Location, suffixes: Sequence[str] = (), option: str = "--to") -> Path:
    """Refuses a wrong name before any work is done."""
    path = Path(location).expanduser()
    if path.is_dir():
        raise InputError(f"{option} {location}: is a folder; name a file")
    if suffixes and path.suffix.lower() not in suffixes:
        raise InputError(f"{option} {location}: the name should end in {' or '.join(suffixes)}")
    check_output(location, option)
    checked_folder(path.parent, option)
    return path


def checked_folder(location: Location, option: str = "--to") -> Path:
    check_output(location, option)
    path = Path(location).expanduser().absolute()
    nearest = next(each for each in (path, *path.parents) if os.path.exists(each))
    if not nearest.is_dir():
        raise InputError(f"{option}: {nearest} is a file, not a folder")
    return path


def write_file(path: Path, content: bytes) -> str:
    """Replaces the file, or the one that it is a symbolic link to."""
    real = check_output(path, "cannot write")
    try:
        if path.exists() and not path.is_file():  # A pipe or a terminal.
            path.write_bytes(content)
        else:
            FolderStore(real.parent).write(real.name, content)
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror}") from None
    return FolderStore(path.parent).uri(path.name)

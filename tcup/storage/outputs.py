"""Keeps every output path off the files of records and checkpoints."""

import os
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from pydantic import ValidationError

from tcup.errors import InputError
from tcup.storage.locations import Location
from tcup.storage.manifest import PROVENANCE
from tcup.storage.schema import Provenance
from tcup.storage.stores import FolderStore
from tcup.storage.sweep import CONFIG, SweepStorage

_PARTS = (
    *(CONFIG, "trials", "blends", "stages", "spare", "suspects", "data", "data.json", "logs"),
    *("driver.json", ".lock", "stop", "rungs.json", "tracking.json", "mlflow.db*", "mlflow-artifacts"),
    *("evaluations", "confirmations", "attachments"),
    *(f"ablation.{kind}" for kind in ("json", "csv", "md", "tex")),
)


def check_output(location: Location, option: str) -> Path:
    """Where the path leads, if writing there harms no record or checkpoint. It need not exist yet.

    Other names inside a sweep's folder or an export are the user's to use.
    """
    path = Path(os.path.realpath(os.path.expanduser(location)))
    for folder in path.parents:
        inside = path.relative_to(folder)
        if _is_part_of_record(folder, inside.parts[0].casefold()):
            raise InputError(f"{option} {location}: is a part of the sweep in {folder}; choose another name")
        if os.path.isfile(path) and _is_part_of_checkpoint(folder, inside.as_posix()):
            raise InputError(
                f"{option} {location}: is a part of the checkpoint {folder}; choose another name"
            )
    return path


def stored_provenance(folder: Path) -> Provenance | None:
    """None unless tcup wrote it. Its checksum is not looked at, as a damaged checkpoint is still one."""
    with suppress(OSError, ValidationError):
        return Provenance.model_validate_json((folder / PROVENANCE).read_bytes())
    return None


def _is_part_of_record(folder: Path, name: str) -> bool:
    # front.json is also the obvious name for an exported front, and only `keep: front` has a use for it.
    if name != "front.json" and not any(fnmatchcase(name, part) for part in _PARTS):
        return False
    try:
        storage = SweepStorage.find(FolderStore(folder))
    except InputError:  # A user's own spec may be called sweep.json too.
        return os.path.isdir(folder / "trials")
    return storage is not None and (name != "front.json" or storage.config.spec.get("keep") == "front")


def _is_part_of_checkpoint(folder: Path, name: str) -> bool:
    """Without a list of its files, any that is there may be one."""
    found = stored_provenance(folder)
    if found is None:
        return False
    return found.files is None or name.casefold() in map(str.casefold, (PROVENANCE, *found.files))

"""The one rule for output paths: none may take a name that a sweep or a checkpoint uses."""

import os
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from pydantic import ValidationError

from tcup.errors import InputError
from tcup.storage.lease import DRIVER
from tcup.storage.locations import Location
from tcup.storage.manifest import PROVENANCE
from tcup.storage.schema import Provenance
from tcup.storage.sweep import CONFIG

_LAYOUT = (
    *(CONFIG, DRIVER, "counts.json", "trials", "blends", "stages", "flagged", "data", "data.json", "logs"),
    *("stop", "rungs.json", "keep-front.json", "tracking.json", "mlflow.db*", "mlflow-artifacts"),
    *("evaluations", "confirmations", "attachments", "picks"),
    *(f"ablation.{kind}" for kind in ("json", "csv", "md", "tex")),
)
"""The names at the top of a sweep's folder."""


def check_output(location: Location, option: str) -> Path:
    """Where the path leads, if writing there harms no sweep or checkpoint. It need not exist yet.

    Other names inside a sweep's folder or an export are the user's to use.
    """
    path = Path(os.path.realpath(os.path.expanduser(location)))
    for folder in path.parents:
        inside = path.relative_to(folder)
        if _is_part_of_sweep(folder, inside.parts[0]):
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


def _is_part_of_sweep(folder: Path, name: str) -> bool:
    # One of these alone proves nothing: a user's own spec may be called sweep.json too.
    is_sweep = sum(os.path.exists(folder / mark) for mark in (CONFIG, DRIVER, "trials")) >= 2
    return is_sweep and any(fnmatchcase(name.casefold(), part) for part in _LAYOUT)


def _is_part_of_checkpoint(folder: Path, name: str) -> bool:
    """Without a list of its files, any that is there may be one."""
    found = stored_provenance(folder)
    if found is None:
        return False
    return found.files is None or name.casefold() in map(str.casefold, (PROVENANCE, *found.files))

"""Copies a checkpoint to a folder of the user's, over an earlier export and over nothing else."""

import shutil
import uuid
from contextlib import suppress
from pathlib import Path

from tcup.analysis.outputs import checked_folder
from tcup.analysis.results import SweepResults
from tcup.errors import InputError
from tcup.files import PARTIAL, settle
from tcup.protocol.resamples import RESAMPLES
from tcup.storage.checkpoint import OpenCheckpoint
from tcup.storage.locations import Location
from tcup.storage.manifest import PROVENANCE, verify, write_manifest
from tcup.storage.outputs import stored_provenance
from tcup.storage.stores import FolderStore, copy_of, files_in, is_clutter


def checked_target(to: Location, pool: SweepResults) -> Path:
    """It may hold an earlier export, and hidden files such as `.gitignore`, which stay."""
    target = checked_folder(to).resolve()
    try:
        visible = [name for name in FolderStore(target).names() if not (name[0] == "." or is_clutter(name))]
        own = _exported(target, pool)
        for name in visible:
            # Without an export there, it may be a folder far too large to list.
            inner = files_in(target / name) if any(each.startswith(f"{name}/") for each in own) else [""]
            if foreign := {f"{name}/{each}".rstrip("/") for each in inner} - own:
                raise InputError(f"--to {to}: exists, and holds more than a checkpoint ({min(foreign)})")
    except OSError as error:
        raise InputError(f"--to {to}: cannot be read: {error}") from None
    return target


def export(checkpoint: OpenCheckpoint, target: Path, pool: SweepResults) -> None:
    """Every file is copied, so a hard link in the sweep shares nothing with the export."""

    def write(folder: Path) -> None:
        copy_of(checkpoint.folder)(folder)
        verify(folder, str(checkpoint.folder))
        write_manifest(folder, checkpoint.provenance)

    draft = target / f"{PARTIAL}{uuid.uuid4().hex}"
    try:
        if not target.exists():
            FolderStore(target.parent).put_folder(target.name, write)
            return
        draft.mkdir()
        write(draft)
        settle(draft)
        _move_in(draft, target, _exported(target, pool))
    except OSError as error:
        raise InputError(f"--to {target}: cannot be written: {error}") from None
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _move_in(draft: Path, target: Path, earlier: set[str]) -> None:
    """File by file, so that what the user has put there since the folder was checked stays too.

    In this order, a folder that is left halfway is a damaged export, which the next one may replace.
    """
    new = files_in(draft)
    for name in set(new) - earlier:
        if (target / name).exists():
            raise InputError(f"--to {target}: has a {name} that is not part of an earlier export")
    for name in sorted(earlier.difference(new)):
        (target / name).unlink(missing_ok=True)
        for folder in Path(name).parents[:-1]:
            with suppress(OSError):
                (target / folder).rmdir()
    for name in sorted(new, key=PROVENANCE.__ne__):
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        (draft / name).replace(target / name)


def _exported(target: Path, pool: SweepResults) -> set[str]:
    """Those of its files that an earlier export put there."""
    earlier = stored_provenance(target)
    if earlier is None:
        return set()
    listed = {PROVENANCE, *(earlier.files or ())}
    if earlier.files is None:
        # A copy that lists no files may have those of any kind of checkpoint that these sweeps hold.
        listed.add(RESAMPLES)
        stored = (each for each in pool.checkpoints if each.sweep.state.has_weights(each))
        for each in {(each.sweep, each.name): each for each in (*stored, *pool.undominated)}.values():
            store = each.sweep.storage.store
            with suppress(OSError):
                listed.update(files_in(store.folder / each.path) if store.folder else store.names(each.path))
    # The list is a stranger's text, so it counts only for plain files that really are inside the folder.
    return {
        name
        for name in listed
        if (path := target / name).is_file()
        and path.resolve() == path.absolute()
        and path.is_relative_to(target)
    }

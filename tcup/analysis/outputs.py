"""Writes what a user asks for by name: a file, or an export of a checkpoint. None holds an absolute path."""

import os
import shutil
import uuid
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from tcup.errors import InputError
from tcup.files import PARTIAL, atomic_write, cache_folder, settle, short_hash
from tcup.protocol.resamples import RESAMPLES
from tcup.storage.checkpoint import OpenCheckpoint
from tcup.storage.locations import Location
from tcup.storage.manifest import PROVENANCE, verify, write_manifest
from tcup.storage.outputs import check_output, stored_provenance
from tcup.storage.schema import DataInfo, Provenance
from tcup.storage.state import SweepState
from tcup.storage.stores import FolderStore, copy_of, files_in, is_clutter
from tcup.storage.sweep import SweepStorage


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
    if "://" in os.fspath(location):
        raise InputError(f"{option}: takes a path on this machine, not a URI")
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
            with atomic_write(real) as draft:
                draft.write_bytes(content)
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror}") from None
    return FolderStore(path.parent).uri(path.name)


def with_relative_paths(document: Any, folders: Iterable[str], start: str = os.curdir) -> Any:
    """A copy in which each path into one of the local `folders` is relative to `start`."""
    roots = tuple(f"{each}/" for each in folders if os.path.isabs(each))

    def relative(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {relative(key): relative(each) for key, each in value.items()}
        if isinstance(value, list):
            return list(map(relative, value))
        is_path = isinstance(value, str) and f"{value}/".startswith(roots)
        return os.path.relpath(value, start) if is_path else value

    return relative(document)


def known_source(fingerprint: str) -> str | None:
    """Where this machine had the corpus when a checkpoint was last exported, if something is still there."""
    with suppress(OSError):
        source = os.fsdecode(_source_note(fingerprint).read_bytes())
        return source if os.path.exists(source) else None
    return None


def known_sweep(sweep: str | None) -> SweepStorage | None:
    """The sweep with this id, if it is still where this machine last exported from it."""
    with suppress(OSError, InputError):
        storage = SweepStorage.open(os.fsdecode(_source_note(f"sweep {sweep}").read_bytes()))
        return storage if storage.config.id == sweep else None
    return None


def _source_note(fingerprint: str) -> Path:
    return cache_folder() / "corpus-paths" / short_hash(fingerprint)


def checked_target(to: Location, sweeps: Sequence[SweepState], force: bool) -> Path:
    """The folder may hold an earlier export, and hidden files such as `.gitignore`, which stay."""
    target = checked_folder(to).resolve()
    try:
        earlier = stored_provenance(target)
        if earlier is None or earlier.files is not None:
            _refuse_other_files(target, _exported(target))
    except OSError as error:
        raise InputError(f"--to {to}: cannot be read: {error}") from None
    if earlier and not force and not any(_comes_from(earlier, state) for state in sweeps):
        raise InputError(
            f"--to {to}: holds an export of another sweep, which may be the only copy of that model. "
            "Choose another folder, or pass --force to replace it"
        )
    return target


def _refuse_other_files(target: Path, own: set[str]) -> None:
    for name in FolderStore(target).names():
        if name.startswith(".") or is_clutter(name):
            continue
        # Without an export there, it may be a folder far too large to list.
        inner = files_in(target / name) if any(each.startswith(f"{name}/") for each in own) else [""]
        if foreign := {f"{name}/{each}".rstrip("/") for each in inner} - own:
            raise InputError(f"--to {target}: exists, and holds more than a checkpoint ({min(foreign)})")


def _comes_from(earlier: Provenance, state: SweepState) -> bool:
    """An export that names no sweep counts as this one's if the sweep has that step, with the same scores."""
    if earlier.sweep is not None:
        return earlier.sweep == state.config.id
    run = state.stages.get(earlier.key)
    reports = run.reports if run else []
    return any((each.step, each.metrics) == (earlier.step, earlier.validation) for each in reports)


def export(checkpoint: OpenCheckpoint, target: Path, sweep: SweepStorage, corpus: Location | None) -> None:
    """Copy a checkpoint of the sweep. Links become files, so the export stands alone.

    The places of the sweep and the `corpus` stay behind in this machine's cache.
    """
    made = checkpoint.provenance
    sources = {"data": _named_only(made.data), "earlier_data": list(map(_named_only, made.earlier_data))}
    draft = target / f"{PARTIAL}{uuid.uuid4().hex}"

    def write(folder: Path) -> None:
        copy_of(checkpoint.folder)(folder)
        verify(folder, str(checkpoint.folder))
        write_manifest(folder, made.model_copy(update={"sweep": sweep.config.id, **sources}))

    try:
        if target.exists():
            write(draft)
            settle(draft)
            _move_in(draft, target)
        else:
            FolderStore(target.parent).put_folder(target.name, write)
    except OSError as error:
        raise InputError(f"--to {target}: cannot be written: {error}") from None
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    with suppress(OSError), atomic_write(_source_note(f"sweep {sweep.config.id}")) as note:
        note.write_bytes(os.fsencode(sweep.store.location))
    if corpus is not None:
        with suppress(OSError), atomic_write(_source_note(made.data.fingerprint)) as note:
            note.write_bytes(os.fsencode(Path(corpus).expanduser().resolve()))


def _named_only(data: DataInfo) -> DataInfo:
    return data.model_copy(update={"source": data.source and Path(data.source).name})


def _move_in(draft: Path, target: Path) -> None:
    """File by file, so that what the user has put there since the folder was checked stays too.

    In this order, a folder that is left halfway is a damaged export, which the next one may replace.
    """
    new = files_in(draft)
    earlier = _exported(target, unlisted=[*new, RESAMPLES])
    for name in sorted(set(new) - earlier):
        if os.path.lexists(target / name):
            raise InputError(f"--to {target}: has a {name} that is not part of an earlier export")
    for name in sorted(earlier.difference(new)):
        (target / name).unlink(missing_ok=True)
        for folder in Path(name).parents[:-1]:
            with suppress(OSError):
                (target / folder).rmdir()
    for name in sorted(new, key=lambda name: name != PROVENANCE):
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        (draft / name).replace(target / name)


def _exported(target: Path, unlisted: Sequence[str] = ()) -> set[str]:
    """The files that an earlier export put there. If it has no list of them, those of `unlisted`."""
    earlier = stored_provenance(target)
    if earlier is None:
        return set()
    listed = {PROVENANCE, *(unlisted if earlier.files is None else earlier.files)}
    # The list is a stranger's text, so it counts only for plain files that really are inside the folder.
    paths = {name: target / name for name in listed}
    return {
        name
        for name, path in paths.items()
        if path.is_file() and path.resolve() == path and path.is_relative_to(target)
    }

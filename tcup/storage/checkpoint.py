"""Opens a checkpoint: a folder that stands alone."""

import functools
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, ParamSpec, TypeVar

from pydantic import ValidationError

from tcup.errors import InputError
from tcup.protocol.trainable import Data, Trainable
from tcup.spec.messages import explain
from tcup.spec.plugins import stored_trainable
from tcup.storage.checksums import MISSING, Damaged, parse_versioned
from tcup.storage.lease import driver_is_alive
from tcup.storage.locations import Location, open_store
from tcup.storage.manifest import PROVENANCE, verify
from tcup.storage.migrations import migrate_provenance
from tcup.storage.schema import Provenance
from tcup.storage.stores import copy_of
from tcup.storage.sweep import CONFIG, REPAIR, SweepStorage

P = ParamSpec("P")
T = TypeVar("T")

_ATTEMPTS = 10
_HELD = 4
_held: ContextVar[dict[str, tuple[Path, ExitStack]] | None] = ContextVar("held", default=None)
"""Inside `despite_pruning`: by location, the latest checkpoints' folders, and what deletes their copies."""


class _Pruned(Exception):
    """A running sweep has deleted a checkpoint since the snapshot that listed it."""


class Home(NamedTuple):
    """Where a checkpoint lies in a sweep."""

    storage: SweepStorage
    key: str
    step: int


@dataclass(frozen=True)
class OpenCheckpoint:
    folder: Path
    provenance: Provenance
    trainable: Trainable

    def data(self, source: Location | None = None) -> Data:
        """The corpus at `source`, or else the one that the checkpoint was trained on."""
        trained_on = self.provenance.data
        if source is not None:
            return self.trainable.prepare(Path(source), self._data_settings())
        remembered = Path(trained_on.source) if trained_on.source else None
        if remembered and not remembered.exists():
            raise InputError(f"the corpus ({trained_on.name}) is no longer at {remembered}: pass --data PATH")
        data = self.trainable.prepare(remembered, self._data_settings())
        if remembered and data.fingerprint != trained_on.fingerprint:
            raise InputError(f"{remembered} has changed since training: pass it with --data to use it anyway")
        return data

    def _data_settings(self) -> Any:
        model, given = self.trainable.data_settings, self.provenance.data_settings
        try:
            return model.model_validate(given)
        except ValidationError as error:
            raise InputError(
                f"{self.folder / PROVENANCE}: {explain(error, model, given, 'data_settings')}"
            ) from None


def read_provenance(location: Location) -> Provenance:
    with _explained(location, home_of(location)):
        return _provenance(location)


def _provenance(location: Location) -> Provenance:
    store = open_store(location)
    try:
        content = store.read(PROVENANCE)
    except OSError as error:
        raise InputError(f"{location}: cannot be read: {error}") from None
    if content is None:
        if store.read(CONFIG) is not None:
            raise InputError(f"{location}: a sweep, not a checkpoint; `tcup pareto` lists its checkpoints")
        missing = store.folder and not store.folder.exists()
        raise InputError(
            f"{location}: not a checkpoint ({'no such folder' if missing else f'no {PROVENANCE}'})"
        )
    return migrate_provenance(parse_versioned(Provenance, content, store.uri(PROVENANCE)))


def home_of(location: Location) -> Home | None:
    inside = re.fullmatch(r"(.+)/stages/(\w+)/checkpoints/(\d+)/?(\?.*)?", open_store(location).location)
    with suppress(InputError):  # A checkpoint stands alone, whatever has become of its sweep.
        if inside and (storage := SweepStorage.find(open_store(inside[1] + (inside[4] or "")))):
            return Home(storage, inside[2], int(inside[3]))
    return None


@contextmanager
def open_checkpoint(location: Location, trainable: str | None = None) -> Iterator[OpenCheckpoint]:
    """`location` is a path or a URI. `trainable` is needed for one that is not an entry point.

    Its files have been verified, and a sweep that is running cannot take them away.
    """
    home, held, place = home_of(location), _held.get(), os.fspath(location)
    with ExitStack() as stack, _explained(location, home):
        copy = held[place][0] if held and place in held else None
        provenance = _provenance(copy or location)
        method = stored_trainable(provenance.trainable, str(location), trainable)
        folder = copy or _fetched(location, home, stack)
        if held is not None and not copy:
            held[place] = folder, stack.pop_all()
            if len(held) > _HELD:
                held.pop(next(iter(held)))[1].close()
        try:
            yield OpenCheckpoint(folder, provenance, method)
        except FileNotFoundError as error:  # Without checksums, only its trainable can miss a file.
            if provenance.files is None and Path(str(error.filename)).is_relative_to(folder):
                raise Damaged(error.filename, MISSING) from None
            raise


def _fetched(location: Location, home: Home | None, stack: ExitStack) -> Path:
    store, scratch = (
        open_store(location),
        Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tcup-"))),
    )
    try:
        folder = store.fetch("", scratch)
        if home and folder != scratch and driver_is_alive(home.storage.store):
            copy_of(folder, copy=_link_or_copy)(scratch)
            folder = scratch
        verify(folder, store.shown())
    except OSError as error:
        raise InputError(f"{location}: cannot be read: {error}") from None
    return folder


def _link_or_copy(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)


@contextmanager
def _explained(location: Location, home: Home | None) -> Iterator[None]:
    """Only its stage's file can tell a checkpoint that was deleted on purpose from one that is lost."""
    try:
        yield
    except Exception as error:
        run = home and home.storage.read_stage(home.key)
        if not home or not run:
            raise
        if home.step not in run.stored:
            if _held.get() is not None:
                raise _Pruned from error
            raise
        store = open_store(location)
        if isinstance(error, InputError) and store.read(PROVENANCE) is None:
            error = Damaged(store.shown(PROVENANCE), MISSING)
        if isinstance(error, Damaged) and f"{error.where}/".startswith(f"{store.shown()}/"):
            home.storage.suspect(home.key, home.step)
            raise Damaged(error.where, f"{error.fault}. {REPAIR}") from None
        raise


def despite_pruning(command: Callable[P, T]) -> Callable[P, T]:
    """For a command that opens the checkpoints of a snapshot, while the sweep may be running.

    What it has opened stays at hand. If a checkpoint went before that, the command starts over.
    """

    @functools.wraps(command)
    def patient(*arguments: P.args, **options: P.kwargs) -> T:
        held: dict[str, tuple[Path, ExitStack]] = {}
        token = _held.set(held)
        try:
            for _ in range(_ATTEMPTS):
                with suppress(_Pruned):
                    return command(*arguments, **options)
        finally:
            _held.reset(token)
            for _, stack in held.values():
                stack.close()
        return command(*arguments, **options)

    return patient

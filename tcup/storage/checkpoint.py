"""Opens a checkpoint, which is a folder that holds all that is needed to load and score a model."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from tcup.errors import InputError
from tcup.files import link
from tcup.protocol.trainable import Data, Reference, Trainable
from tcup.spec.messages import explain
from tcup.spec.plugins import stored_trainable
from tcup.storage.checksums import MISSING, Damaged, parse_versioned
from tcup.storage.lease import driver_is_alive
from tcup.storage.locations import Location, open_store
from tcup.storage.manifest import PROVENANCE, verify
from tcup.storage.migrations import migrate_provenance
from tcup.storage.schema import Provenance
from tcup.storage.state import stage_name
from tcup.storage.stores import copy_of
from tcup.storage.sweep import CONFIG, REPAIR, SweepStorage


class Home(NamedTuple):
    """Where a checkpoint lies in a sweep."""

    storage: SweepStorage
    key: str
    step: int


@dataclass(frozen=True)
class OpenCheckpoint:
    """A verified checkpoint in a local folder, with the trainable that can load it."""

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
            return self.trainable.load_data_settings(given)
        except ValidationError as error:
            raise InputError(
                f"{self.folder / PROVENANCE}: {explain(error, model, given, 'data_settings')}"
            ) from None


def read_provenance(location: Location) -> Provenance:
    home = home_of(location)
    with _explained(location, home):
        return _provenance(location, home)


def _provenance(location: Location, home: Home | None) -> Provenance:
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
    provenance = parse_versioned(Provenance, content, store.shown(PROVENANCE))
    # The copy of a warm start lies under another key than its own, as another sweep made it.
    return migrate_provenance(
        provenance, home.storage.config if home and home.key == provenance.key else None
    )


def home_of(location: Location) -> Home | None:
    """None for a checkpoint outside a sweep, such as an export."""
    inside = re.fullmatch(r"(.+)/stages/(\w+)/checkpoints/(\d+)/?(\?.*)?", open_store(location).location)
    with suppress(InputError):  # A checkpoint stands alone, whatever has become of its sweep.
        if inside and (storage := SweepStorage.find(open_store(inside[1] + (inside[4] or "")))):
            return Home(storage, inside[2], int(inside[3]))
    return None


@contextmanager
def open_checkpoint(location: Location, trainable: Reference | None = None) -> Iterator[OpenCheckpoint]:
    """`location` is a path or a URI. `trainable` is needed for one that is not an entry point.

    Its files have been verified, and a sweep that is running cannot take them away.
    """
    home = home_of(location)
    with tempfile.TemporaryDirectory(prefix="tcup-") as scratch:
        with _explained(location, home):
            provenance = _provenance(location, home)
            method = stored_trainable(provenance.trainable, provenance.sweep, str(location), trainable)
            folder = _fetched(location, home, Path(scratch))
        try:
            yield OpenCheckpoint(folder, provenance, method)
        except FileNotFoundError as error:  # Without checksums, only its trainable can miss a file.
            if provenance.files is None and Path(str(error.filename)).is_relative_to(folder):
                raise Damaged(error.filename, MISSING) from None
            raise


def _fetched(location: Location, home: Home | None, scratch: Path) -> Path:
    store = open_store(location)
    try:
        folder = store.fetch("", scratch)
        if home and folder != scratch and driver_is_alive(home.storage.store):
            copy_of(folder, copy=link)(scratch)
            folder = scratch
        verify(folder, store.shown())
    except OSError as error:
        raise InputError(f"{location}: cannot be read: {error}") from None
    return folder


@contextmanager
def _explained(location: Location, home: Home | None) -> Iterator[None]:
    """Only its stage's file can tell a checkpoint that was deleted on purpose from one that is lost."""
    try:
        yield
    except InputError as error:
        run = home.storage.read_stage(home.key) if home else None
        if not home or not run:
            raise
        if home.step not in run.stored:
            raise InputError(
                f"{location}: its sweep does not keep this checkpoint. A running sweep deletes one that has "
                "been beaten; `tcup pareto` lists the front as it is now."
            ) from None
        store = open_store(location)
        damage = Damaged(store.shown(PROVENANCE), MISSING) if store.read(PROVENANCE) is None else error
        if not isinstance(damage, Damaged):
            raise
        advice = f"If it is not on the front, first delete {home.storage.store.shown(stage_name(home.key))}."
        raise Damaged(damage.where, f"{damage.fault}. {REPAIR} {advice}") from None

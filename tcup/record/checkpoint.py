"""Opens a checkpoint: a folder that stands alone."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from tcup.errors import InputError
from tcup.protocol.trainable import Data, Trainable
from tcup.record.entries import Provenance
from tcup.record.locations import Location, open_store
from tcup.record.record import HEADER, parse_versioned
from tcup.spec.messages import explain
from tcup.spec.plugins import stored_trainable

PROVENANCE = "provenance.json"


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
    store = open_store(location)
    try:
        content = store.read(PROVENANCE)
    except OSError as error:
        raise InputError(f"{location}: cannot be read: {error}") from None
    if content is None:
        if store.read(HEADER) is not None:
            raise InputError(f"{location}: a sweep, not a checkpoint; `tcup pareto` lists its checkpoints")
        missing = store.folder and not store.folder.exists()
        raise InputError(
            f"{location}: not a checkpoint ({'no such folder' if missing else f'no {PROVENANCE}'})"
        )
    return parse_versioned(Provenance, content, store.uri(PROVENANCE))


@contextmanager
def open_checkpoint(location: Location, trainable: str | None = None) -> Iterator[OpenCheckpoint]:
    """`location` is a path or a URI. `trainable` is needed for one that is not an entry point."""
    store, provenance = open_store(location), read_provenance(location)
    method = stored_trainable(provenance.trainable, str(location), trainable)
    with tempfile.TemporaryDirectory(prefix="tcup-") as scratch:
        yield OpenCheckpoint(store.fetch("", Path(scratch)), provenance, method)

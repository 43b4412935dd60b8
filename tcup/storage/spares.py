"""Second copies of what training again cannot give back, and the list of files that a record should have.

They are written when a driver ends, so a trial costs no write of its own.
"""

import gzip
import zlib
from collections.abc import Collection
from contextlib import suppress

from pydantic import TypeAdapter

from tcup.storage.checksums import Damaged
from tcup.storage.lease import DRIVER
from tcup.storage.schema import FINISHED, Trial
from tcup.storage.state import SweepState, stage_name, trial_name
from tcup.storage.stores import Store

SPARE_HEADER = "spare/header.json"
"""Not called sweep.json, because that name marks a folder as a sweep."""
_TRIALS, _INVENTORY = "spare/trials.json.gz", "spare/inventory.json"
_Trials = TypeAdapter(list[Trial])


def write_spares(store: Store, state: SweepState, deleted: Collection[str] = ()) -> None:
    """The caller holds the record's lease. `deleted` names the files that are gone on purpose."""
    finished = (stage_name(run.key) for run in state.stages.values() if run.state in FINISHED)
    with suppress(OSError):  # A full disk is reported by the writes that matter.
        files = inventory(store).union([DRIVER], map(trial_name, state.entries), finished)
        store.write(_TRIALS, gzip.compress(_Trials.dump_json(list(state.entries.values())), 1, mtime=0))
        store.write_json(_INVENTORY, {"files": sorted(files.difference(deleted))})


def inventory(store: Store) -> set[str]:
    with suppress(Damaged):
        return set((store.read_json(_INVENTORY) or {}).get("files", ()))
    return set()


def spare_trials(store: Store) -> dict[str, Trial]:
    """By the name of the file that each is a copy of. gzip has a checksum of its own."""
    content = store.read(_TRIALS) or b""
    with suppress(ValueError, EOFError, gzip.BadGzipFile, zlib.error):
        return {trial_name(each.id): each for each in _Trials.validate_json(gzip.decompress(content))}
    return {}

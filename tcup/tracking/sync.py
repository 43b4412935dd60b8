"""The one writer to MLflow. A sweep's thread calls it every few seconds, and other commands once."""

import logging
import os
import tempfile
from collections.abc import Callable, Mapping, Set
from pathlib import Path
from typing import TYPE_CHECKING, NotRequired, TypedDict

from tcup.errors import InputError, TcupError
from tcup.storage.lease import driver_is_alive
from tcup.storage.state import Checkpoint, SweepState
from tcup.storage.stores import copy_of
from tcup.storage.sweep import SweepStorage
from tcup.tracking import content
from tcup.tracking.client import UploadError, mlflow_errors, upload
from tcup.tracking.database import exclusive
from tcup.tracking.location import Destination, destination, links, tracking_uri, write_links

if TYPE_CHECKING:
    from tcup.tracking.runs import Runs

logger = logging.getLogger(__name__)

_ATTACHMENTS = "attachments"
"""In the sweep's folder: the files that commands have put on the sweep's own run."""


class SyncResult(TypedDict):
    tracking_uri: str
    parent_run: str | None
    runs: int
    optuna_storage: NotRequired[str]


class Writer:
    """Brings one store up to date with a sweep. After any exception, make a new instance."""

    def __init__(
        self, storage: SweepStorage, target: Destination, state: SweepState, experiment: str | None = None
    ) -> None:
        from tcup.analysis.variants import stored_comparison
        from tcup.tracking.runs import Runs

        self.runs = Runs(storage, target, experiment, state)
        self._storage, self._target = storage, target
        self._comparison = stored_comparison(storage)
        self._front: dict[str, Checkpoint] = {}
        self._parents: set[str | None] = set()
        """The variants whose runs are written, and None once the sweep's own is."""

    def sync(
        self,
        state: SweepState,
        changed: Set[int] | None = None,
        files: Mapping[str, bytes] = {},
        progress: Callable[[], None] = lambda: None,
    ) -> None:
        """While a driver is at work, `changed` names the trials to write. Without it, everything is.

        `files` then go on the sweep's own run. `progress` is called after each trial.
        """
        live = changed is not None
        if not live:
            self._parents.clear()
        self._write_parent(state, None, live)
        moved = self._move_front(state)
        for number in state.entries if changed is None else sorted(changed | moved):
            trial = state.entries[number]
            if trial.variant is not None:
                self._write_parent(state, trial.variant, live)
            self.runs.write(number, content.trial_content(state, trial, self._front, self._comparison, live))
            progress()
        if not live:
            self.runs.remove_doubles()
            results = sum(state.status(trial) in ("complete", "pruned") for trial in state.trials.values())
            if results:
                self.runs.show(None, "hypervolume", state.hypervolume(), results)
            self._attach(files)

    def _write_parent(self, state: SweepState, variant: str | None, live: bool) -> None:
        runs, comparison = self.runs, self._comparison
        if variant in self._parents:
            return
        if variant is None:
            runs.write(None, content.sweep_content(state, live))
            # As the Share button of MLflow's pages stores it.
            view = content.view_state(state, runs.sweep, comparison)
            runs.client.set_experiment_tag(runs.experiment, f"mlflow.sharedViewState.{runs.sweep}", view)
        else:
            runs.write(content.safe_value(variant), content.variant_content(state, variant, comparison, live))
        self._parents.add(variant)

    def _move_front(self, state: SweepState) -> set[int]:
        """Returns the trials whose runs have a checkpoint that has joined or left the front."""
        before, self._front = self._front, {each.path: each for each in state.front()}
        moved = [(before | self._front)[path] for path in before.keys() ^ self._front.keys()]
        stages = {each.stage for each in moved}
        trials = {each.trial for each in moved}
        trials |= {trial.id for trial in state.entries.values() if trial.stages[-1] in stages}
        return {number for number in trials if self.runs.run_id(number)}

    def _attach(self, files: Mapping[str, bytes]) -> None:
        store, parent = self._storage.store, self.runs.run_id(None)
        assert parent is not None
        with tempfile.TemporaryDirectory(prefix="tcup-") as scratch:
            folder = Path(scratch, "files")
            folder.mkdir()
            if store.names(_ATTACHMENTS):
                copy_of(store.fetch(_ATTACHMENTS, Path(scratch, "fetched")))(folder)
            for name, data in files.items():
                (folder / name).write_bytes(data)
            try:
                if os.listdir(folder):
                    upload(self.runs.client, self._target, parent, folder, None)
            except UploadError as error:
                logger.warning("The sweep's plots and tables are not in MLflow. %s", error)


def summary_artifacts(storage: SweepStorage, state: SweepState) -> Mapping[str, bytes]:
    """The front's plot and tables. The runs are of use without them, so a failure is only a warning."""
    from tcup.analysis.front import front_files

    try:
        return front_files(storage, state)
    except Exception as error:  # whatever a plotting library raises
        logger.warning("The front's plot and table are not in MLflow: %s", error)
        return {}


def sync_to(storage: SweepStorage, target: Destination) -> "Runs":
    """Bring `target` up to date. While a driver is at work, the runs are left to it and only looked up."""
    with mlflow_errors(target), exclusive(storage.config.id):
        from tcup.tracking.runs import Runs

        if driver_is_alive(storage.store):
            return Runs(storage, target, None, None)
        state = storage.read()
        writer = Writer(storage, target, state)
        writer.sync(state, files=summary_artifacts(storage, state))
        if tracking_uri(storage) is None or links(storage, target):  # `--to` does not move the mirror
            write_links(storage, target, writer.runs.links())
    return writer.runs


def update_mirror(storage: SweepStorage, files: Mapping[str, bytes] = {}, uri: str | None = None) -> None:
    """For a command that has changed a sweep's folder: bring its mirror up to date, if it has one.

    `files` go on the sweep's own run. `uri` is the spec's `tracking.uri`, which may hold credentials.
    A failure is only a warning, since the folder has everything.
    """
    if tracking_uri(storage) is None:
        return
    try:
        for name, data in files.items():
            storage.store.write(f"{_ATTACHMENTS}/{name}", data)
        sync_to(storage, destination(storage, uri))
    except (TcupError, OSError) as error:
        logger.warning("MLflow is behind; `tcup sync` brings it up to date. %s", error)


def sync(
    folder: str | os.PathLike[str], to: str | None = None, optuna: str | os.PathLike[str] | None = None
) -> SyncResult:
    """Write the sweep in `folder` to its MLflow mirror, or to the tracking URI `to`.

    `optuna` names an SQLite file or a database URL that gets the sweep as a study, for optuna-dashboard.
    """
    storage = SweepStorage.open(folder)
    if driver_is_alive(storage.store):
        raise InputError(f"{folder}: the sweep is running, and its driver keeps the mirror up to date")
    study = None
    if optuna is not None:
        from tcup.tracking.optuna_export import export_to

        study = export_to(storage, os.fspath(optuna))
    target = destination(storage, to)
    ids = sync_to(storage, target).links()
    result = SyncResult(tracking_uri=str(target), parent_run=ids["parent"], runs=len(ids["trials"]))
    if study:
        result["optuna_storage"] = study
    return result

"""The one writer to MLflow. A sweep's thread calls it every few seconds, and other commands once."""

import dataclasses
import json
import logging
import os
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NotRequired, TypedDict

from tcup.analysis.variants import COMPARISON, stored_comparison
from tcup.errors import InputError, TcupError
from tcup.files import short_hash
from tcup.storage.lease import driver_is_alive
from tcup.storage.state import SweepState
from tcup.storage.stores import copy_of
from tcup.storage.sweep import CONFIG, SweepStorage
from tcup.tracking import content
from tcup.tracking.client import UploadError, mlflow_errors, upload
from tcup.tracking.database import exclusive
from tcup.tracking.location import Destination, Links, destination, links, tracking_uri, write_links

logger = logging.getLogger(__name__)

_HISTORY = 50
_LARGE = 500
"""From this many trials on, a sync first asks whether anything has changed since the last."""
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
        from tcup.tracking.runs import Runs

        self.runs = Runs(storage, target, experiment, state)
        self._storage, self._target = storage, target
        self._comparison = stored_comparison(storage)
        self._marks = content.Marks()
        self._parents: set[str | None] = set()
        """The variants whose runs are written, and None once the sweep's own is."""

    def write_front(
        self, state: SweepState, live: bool, progress: Callable[[], None] = lambda: None
    ) -> set[int]:
        """The sweep's own run, the front and the picks. It returns the trials that it has written.

        `live` says whether a driver is at work, and `progress` is called after each run.
        """
        state = dataclasses.replace(
            state, flags=self._storage.read_flags()
        )  # An audit may run beside a sweep.
        runs, marks = self.runs, content.Marks.of(state, self._storage.read_picks())
        self._marks = marks
        if not live:
            self._parents.clear()
        self.write_progress(state, live)
        outstanding = marks.checkpoints()
        others = {
            each.path: each
            for each in outstanding
            if each != content.shown_checkpoint(state, state.entries[each.trial])
        }
        runs.keep_points(others)
        numbers = {each.trial for each in outstanding}
        former = runs.marked() - numbers
        for number in [*former, *sorted(numbers)]:
            self.write_trial(state, number, live)
            progress()
        for path, each in others.items():
            runs.write((path,), content.point_content(state, each, marks))
            progress()
        return numbers | former

    def write_progress(self, state: SweepState, live: bool, behind: int | None = None) -> None:
        runs = self.runs
        runs.write(None, content.sweep_content(state, live, behind))
        runs.show("hypervolume", lambda whole: content.hypervolumes(state, _HISTORY if whole else 1))
        if None not in self._parents:
            # As the Share button of MLflow's pages stores it.
            view = content.view_state(state, runs.sweep, self._comparison)
            runs.client.set_experiment_tag(runs.experiment, f"mlflow.sharedViewState.{runs.sweep}", view)
            self._parents.add(None)

    def write_trial(self, state: SweepState, number: int, live: bool) -> None:
        """After `write_front`."""
        trial, comparison = state.entries[number], self._comparison
        if trial.variant is not None and trial.variant not in self._parents:
            self.runs.write(
                content.safe_value(trial.variant),
                content.variant_content(state, trial.variant, comparison, live),
            )
            self._parents.add(trial.variant)
        self.runs.write(number, content.trial_content(state, trial, self._marks, comparison, live))

    def finish(self, state: SweepState, files: Mapping[str, bytes], behind: int = 0) -> None:
        """Once no driver is at work. `files` go on the sweep's own run."""
        self.write_progress(state, False, behind)
        self.runs.remove_doubles()
        self.attach(files)
        if not behind and len(state.trials) >= _LARGE:
            self.runs.note_synced(_folder_digest(self._storage, state))

    def attach(self, files: Mapping[str, bytes]) -> None:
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


def _folder_digest(storage: SweepStorage, state: SweepState) -> str:
    stages = [(run.key, run.state, run.updated, run.kept, run.dropped) for run in state.stages.values()]
    beside = [storage.store.read(name) for name in (CONFIG, COMPARISON)] + [
        each.model_dump() for each in storage.read_picks()
    ]
    return short_hash(
        json.dumps([storage.store.location, stages, len(state.entries), sorted(state.flags), str(beside)])
    )


def sync_to(storage: SweepStorage, target: Destination, front_only: bool = False) -> Links:
    """Bring `target` up to date. While a driver is at work, the runs are left to it and only looked up."""
    with mlflow_errors(target), exclusive(storage.config.id):
        from tcup.tracking.runs import Runs, unchanged_since_sync

        if driver_is_alive(storage.store):
            return Runs(storage, target, None, None).links()
        state = storage.read()
        if len(state.trials) >= _LARGE and unchanged_since_sync(
            storage, target, _folder_digest(storage, state)
        ):
            return links(storage, target)
        writer = Writer(storage, target, state)
        written = writer.write_front(state, False)
        if not front_only:
            for number in sorted(state.entries.keys() - written):
                writer.write_trial(state, number, False)
            writer.finish(state, summary_artifacts(storage, state))
        if tracking_uri(storage) is None or links(storage, target):  # `--to` does not move the mirror
            write_links(storage, target, writer.runs.links())
    return writer.runs.links()


def update_mirror(
    storage: SweepStorage, files: Mapping[str, bytes] = {}, uri: str | None = None, front_only: bool = False
) -> None:
    """For a command that has changed a sweep's folder: bring its mirror up to date, if it has one.

    `files` go on the sweep's own run. `uri` is the spec's `tracking.uri`, which may hold credentials.
    A failure is only a warning, since the folder has everything.
    """
    if tracking_uri(storage) is None:
        return
    try:
        for name, data in files.items():
            storage.store.write(f"{_ATTACHMENTS}/{name}", data)
        sync_to(storage, destination(storage, uri), front_only)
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
    ids = sync_to(storage, target)
    result = SyncResult(tracking_uri=str(target), parent_run=ids["parent"], runs=len(ids["trials"]))
    if study:
        result["optuna_storage"] = study
    return result

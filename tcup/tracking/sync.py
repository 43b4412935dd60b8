"""Writes a sweep to MLflow in one go, with the files that belong on its parent run."""

import logging
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tcup.errors import InputError, TcupError
from tcup.storage.lease import driver_is_alive
from tcup.storage.outputs import check_output
from tcup.storage.sweep import SweepStorage
from tcup.tracking.client import mlflow_errors
from tcup.tracking.database import sqlite_uri
from tcup.tracking.findings import Analyse, findings, nothing, write_findings
from tcup.tracking.location import (
    Destination,
    destination,
    is_mirror,
    own_database,
    tracking_uri,
    write_links,
)
from tcup.tracking.turns import turn

if TYPE_CHECKING:
    from tcup.tracking.runs import Runs

logger = logging.getLogger(__name__)

_ATTACHMENTS = "attachments"


def rebuild(storage: SweepStorage, target: Destination, analyse: Analyse = nothing) -> "Runs":
    """Add to `target` whatever it lacks. While a driver is at work the mirror is left to it."""
    with mlflow_errors(target), turn(storage.config.id):
        from tcup.tracking.runs import Runs
        from tcup.tracking.writer import Writer

        runs = Runs(target, storage.config, None)
        if driver_is_alive(storage.store):
            return runs
        state = storage.read()
        for _ in Writer(runs).finish(state):
            pass
        write_findings(runs, state, analyse(storage, state))
        if storage.store.names(_ATTACHMENTS):
            with tempfile.TemporaryDirectory(prefix="tcup-") as scratch:
                runs.attach(storage.store.fetch(_ATTACHMENTS, Path(scratch)))
    if tracking_uri(storage) is None or is_mirror(storage, target):  # a copy does not move the mirror
        write_links(storage, target, runs.ids())
    return runs


def attach(
    storage: SweepStorage, files: Mapping[str, bytes], uri: str | None = None, analyse: Analyse = nothing
) -> None:
    """Put files on the sweep's parent run. The record keeps them too, so `tcup sync` restores them."""
    for name, content in files.items():
        storage.store.write(f"{_ATTACHMENTS}/{name}", content)
    rebuild(storage, destination(storage, uri), analyse)


def update_mirror(storage: SweepStorage, files: Mapping[str, bytes] = {}, uri: str | None = None) -> None:
    """For a command that has changed a sweep's folder: bring its mirror up to date, if it has one.

    `files` go on the sweep's own run. `uri` is the spec's `tracking.uri`, which may hold credentials.
    A failure is only a warning, since the folder has everything.
    """
    if tracking_uri(storage) is None:
        return
    try:
        attach(storage, files, uri, findings)
    except TcupError as error:
        logger.warning("MLflow is behind; `tcup sync` brings it up to date. %s", error)


def sync(
    folder: str | os.PathLike[str], to: str | None = None, optuna: str | os.PathLike[str] | None = None
) -> dict[str, Any]:
    """Write the sweep in `folder` to its MLflow mirror, or to the tracking URI `to`.

    `optuna` names an SQLite file or a database URL that gets the sweep as a study, for optuna-dashboard.
    """
    storage = SweepStorage.open(folder)
    if driver_is_alive(storage.store):
        raise InputError(f"{folder}: the sweep is running, and its driver keeps the mirror up to date")
    result = {} if optuna is None else {"optuna_storage": _export_study(storage, os.fspath(optuna))}
    target = destination(storage, to)
    ids = rebuild(storage, target, findings).ids()
    return {"tracking_uri": str(target), "parent_run": ids["parent"], "runs": len(ids["trials"]), **result}


def _export_study(storage: SweepStorage, target: str) -> str:
    from tcup.tracking.optuna_export import export_study

    study = Destination.at(target if "://" in target else sqlite_uri(Path(target)))
    if study.database == own_database(storage).database:
        raise InputError(f"--optuna {target}: that is the sweep's MLflow database; name another file")
    if study.database:
        check_output(study.database, "--optuna")
    with study.explaining("cannot export the study to"):
        export_study(storage.read(), study.uri)
    return str(study)

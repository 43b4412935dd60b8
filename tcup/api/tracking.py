"""Rebuilding a sweep's MLflow mirror."""

import os
from pathlib import Path
from typing import Any

from tcup.errors import InputError, TcupError
from tcup.record.lease import driver_is_alive
from tcup.record.record import Record
from tcup.tracking.database import sqlite_uri
from tcup.tracking.location import Destination, destination
from tcup.tracking.rebuild import rebuild


def sync(
    folder: str | os.PathLike[str], to: str | None = None, optuna: str | os.PathLike[str] | None = None
) -> dict[str, Any]:
    """Write the sweep in `folder` to its MLflow mirror, or to the tracking URI `to`.

    `optuna` names an SQLite file or a database URL that gets the sweep as a study, for optuna-dashboard.
    """
    record = Record.open(folder)
    if driver_is_alive(record.store):
        raise InputError(f"{folder}: the sweep is running, and its driver keeps the mirror up to date")
    result = {} if optuna is None else {"optuna_storage": _export_study(record, os.fspath(optuna))}
    target = destination(record, to)
    ids = rebuild(record, target).ids()
    return {"tracking_uri": str(target), "parent_run": ids["parent"], "runs": len(ids["trials"]), **result}


def _export_study(record: Record, target: str) -> str:
    from tcup.search.study import export_study

    storage = Destination(target if "://" in target else sqlite_uri(Path(target).expanduser().absolute()))
    try:
        export_study(record.snapshot(), storage.uri)
    except TcupError:
        raise
    except Exception as error:
        raise TcupError(f"cannot export the study to {storage}: {storage.explain(error)}") from None
    return str(storage)

"""Rebuilds and shows a sweep's MLflow mirror."""

import os
from collections.abc import Callable
from typing import Any

from tcup.record.record import Record
from tcup.record.snapshot import Snapshot
from tcup.tracking import rebuild, ui
from tcup.tracking.findings import Findings


def findings(record: Record, snapshot: Snapshot) -> Findings:
    """What the mirror shows beyond the record itself."""
    from tcup.analysis.comparison import stored_comparison
    from tcup.analysis.front_files import front_files

    return Findings(front_files(record, snapshot), stored_comparison(record))


def sync(
    folder: str | os.PathLike[str], to: str | None = None, optuna: str | os.PathLike[str] | None = None
) -> dict[str, Any]:
    """Write the sweep in `folder` to its MLflow mirror, or to the tracking URI `to`.

    `optuna` names an SQLite file or a database URL that gets the sweep as a study, for optuna-dashboard.
    """
    return rebuild.sync(folder, to, optuna, findings)


def show(
    folder: str, host: str, port: int | None, tell: Callable[[str], None], note: Callable[[str], None]
) -> None:
    """`tell` the address of a sweep's pages, and serve them unless a tracking server already does."""
    ui.show(folder, host, port, tell, note, findings)

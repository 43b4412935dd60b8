"""Rebuilding a sweep's MLflow mirror."""

import os
from typing import Any

from tcup.tracking import rebuild


def sync(
    folder: str | os.PathLike[str], to: str | None = None, optuna: str | os.PathLike[str] | None = None
) -> dict[str, Any]:
    """Write the sweep in `folder` to its MLflow mirror, or to the tracking URI `to`.

    `optuna` names an SQLite file or a database URL that gets the sweep as a study, for optuna-dashboard.
    """
    return rebuild.sync(folder, to, optuna)

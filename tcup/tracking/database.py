"""The SQLite database that MLflow gets when no server is named."""

import os
import secrets
import shutil
import sqlite3
from collections.abc import Callable
from contextlib import closing
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from tcup.cache import cache_folder

DATABASE = "mlflow.db"

# Every column in which MLflow keeps an absolute path.
_PATH_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)


def artifact_root(database: Path) -> str:
    return (database.parent / "mlflow-artifacts").as_uri()


def prepare_database(database: Path) -> None:
    """Make the file if it is missing, and point its artifacts at where its folder is now."""
    if not database.exists():
        # MLflow's migrations take seconds, and a kill among them leaves a file that it cannot open.
        template = cache_folder() / "mlflow" / f"empty-{version('mlflow')}.db"
        if not template.exists():
            _create(template, _migrate)
        _create(database, lambda path: shutil.copyfile(template, path))
    _relocate(database)


@cache
def reconnect_to_replaced_files() -> None:
    """MLflow pools its connections, and one would go on using a file that was deleted, moved or replaced.

    Opening a connection for each query instead nearly doubles the cost of a run.
    """
    from sqlalchemy import event, exc, pool

    def inode(path: str) -> int | None:
        return os.stat(path).st_ino if os.path.exists(path) else None

    @event.listens_for(pool.Pool, "connect")
    def note_file(connection: Any, entry: Any) -> None:
        if isinstance(connection, sqlite3.Connection):
            path = connection.execute("PRAGMA database_list").fetchone()[2]
            if Path(path).name == DATABASE:
                entry.info["tcup.file"] = path, inode(path)

    @event.listens_for(pool.Pool, "checkout")
    def check_file(connection: Any, entry: Any, proxy: Any) -> None:
        if (opened := entry.info.get("tcup.file")) and inode(opened[0]) != opened[1]:
            raise exc.DisconnectionError


def _create(target: Path, write: Callable[[Path], object]) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{target.name}.{secrets.token_hex(4)}")
    try:
        write(partial)
        os.replace(partial, target)
    finally:
        partial.unlink(missing_ok=True)


def sqlite_uri(database: Path) -> str:
    return "sqlite:///" + database.as_posix().replace("%", "%25").replace("?", "%3F")


def _migrate(database: Path) -> None:
    from mlflow import MlflowClient

    MlflowClient(sqlite_uri(database)).search_experiments()  # the first use makes the tables


def _relocate(database: Path) -> None:
    with closing(sqlite3.connect(database, timeout=20)) as connection, connection:
        # The default experiment cannot be deleted, so its location tells where the folder was.
        query = "SELECT artifact_location FROM experiments WHERE experiment_id = 0"
        old, new = connection.execute(query).fetchone()[0].removesuffix("/0"), artifact_root(database)
        if old == new:
            return
        for table, column in _PATH_COLUMNS:
            connection.execute(
                f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                f"WHERE substr({column}, 1, length(:old)) = :old",
                {"old": old, "new": new},
            )

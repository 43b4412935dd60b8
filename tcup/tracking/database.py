"""Makes MLflow's SQLite files, and keeps the one in a sweep's folder usable."""

import os
import secrets
import shutil
import sqlite3
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from tcup.files import cache_folder
from tcup.tracking.schema import Fault, is_intact, is_passing, migrate, schema_fault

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


def create_database(database: Path) -> None:
    """MLflow's migrations take seconds, and a kill among them leaves a file that it cannot open."""
    template = cache_folder() / "mlflow" / f"empty-{version('mlflow')}.db"
    if not template.exists() or _fault(template):
        _replace(template, _make_tables)

    def copy(partial: Path) -> None:
        shutil.copyfile(template, partial)
        _relocate(partial)
        if database.exists():  # an empty file, made to set who may use it
            shutil.copymode(database, partial)

    _replace(Path(os.path.realpath(database)), copy)


def prepare_own_database(database: Path, say: Callable[[str], None]) -> None:
    """Make, upgrade or replace the file, and point its artifacts at where its folder is now."""
    if not database.exists():
        create_database(database)
    elif fault := _fault(database):
        old = database.with_name(
            f"{database.name}.{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}.old"
        )
        if fault is Fault.OLDER and _upgrade(database, old):
            say(f"{database} is upgraded for MLflow {version('mlflow')}. The old file is {old.name}.")
        else:
            _move(database, old)
            say(
                f"{database} {fault.value}, so it is rebuilt from the sweep. Registered models, and whatever "
                f"you added in MLflow, stay behind in {old.name}; `tcup pick --register` registers one again."
            )
            create_database(database)
    _relocate(database)


def _fault(database: Path) -> Fault | None:
    return schema_fault(sqlite_uri(database)) if is_intact(database) else Fault.DAMAGED


def _upgrade(database: Path, old: Path) -> bool:
    """Migrate a copy, which takes the file's place only if all went well."""

    def write(partial: Path) -> None:
        with (
            closing(sqlite3.connect(database, timeout=20)) as source,
            closing(sqlite3.connect(partial)) as copy,
        ):
            source.backup(copy)
        shutil.copymode(database, partial)
        migrate(sqlite_uri(partial))
        _move(database, old)

    try:
        _replace(database, write)
    except Exception as error:  # whatever a migration raises
        if is_passing(error):
            raise
        return False
    return True


def _move(database: Path, to: Path) -> None:
    """With its journals, which SQLite would otherwise play into the next file of that name."""
    for suffix in ("-journal", "-wal", "-shm", ""):
        with suppress(FileNotFoundError):
            os.rename(f"{database}{suffix}", f"{to}{suffix}")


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


def _replace(target: Path, write: Callable[[Path], object]) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{target.name}.{secrets.token_hex(4)}")
    try:
        write(partial)
        os.replace(partial, target)
    finally:
        partial.unlink(missing_ok=True)


def sqlite_uri(database: Path) -> str:
    return "sqlite:///" + database.as_posix().replace("%", "%25").replace("?", "%3F")


def _make_tables(database: Path) -> None:
    from mlflow import MlflowClient

    MlflowClient(sqlite_uri(database)).search_experiments()  # the first use makes the tables


def _relocate(database: Path) -> None:
    with closing(sqlite3.connect(database, timeout=20)) as connection, connection:
        # The default experiment's location tells where the folder was.
        query = "SELECT artifact_location FROM experiments WHERE experiment_id = 0"
        found, new = connection.execute(query).fetchone(), artifact_root(database)
        if not found or (old := found[0].removesuffix("/0")) == new:
            return
        for table, column in _PATH_COLUMNS:
            connection.execute(
                f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                f"WHERE substr({column}, 1, length(:old)) = :old",
                {"old": old, "new": new},
            )

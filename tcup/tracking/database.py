"""Makes MLflow's SQLite files, and keeps a sweep's own one usable without losing a registered model."""

import json
import logging
import os
import secrets
import shlex
import shutil
import sqlite3
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypedDict
from urllib.parse import unquote

from tcup.errors import InputError
from tcup.files import atomic_write, cache_folder, file_lock, short_hash
from tcup.tracking.location import DATABASE, Destination, has_locks, sqlite_uri

logger = logging.getLogger(__name__)

ARTIFACTS = "mlflow-artifacts"
"""The folder beside an SQLite file that holds its runs' files."""
_SAVED_MODELS = f"{ARTIFACTS}/registry.json"


class _Version(TypedDict):
    number: int
    source: str
    run: str | None
    description: str | None
    stage: str
    tags: dict[str, str]


class _Model(TypedDict):
    name: str
    description: str | None
    tags: dict[str, str]
    aliases: dict[str, str]
    versions: list[_Version]


@contextmanager
def exclusive(subject: Path | str) -> Iterator[None]:
    """Wait for other users of a file, or of a name. Only commands that share a cache see a name's lock."""
    path = cache_folder() / "mlflow" / short_hash(subject) if isinstance(subject, str) else subject
    with ExitStack() as stack:
        with suppress(OSError):  # a read-only cache must not keep a sweep from its server
            path.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(file_lock(path))
        yield


def prepare_database(target: Destination) -> None:
    """Raises unless MLflow can use the database without migrating it, which it would do unasked."""
    _reconnect_to_replaced_files()
    if file := target.database:
        with suppress(OSError), tempfile.NamedTemporaryFile(dir=file.parent) as probe:
            if not has_locks(Path(probe.name)):
                raise InputError(
                    f"MLflow at {target}: that disk lacks the locks that SQLite needs. Name a server, "
                    "or a file on a local disk, in MLFLOW_TRACKING_URI."
                )
        if target.own:
            _prepare_own(file)
            return
        if not (file.exists() and file.stat().st_size):
            with atomic_write(Path(os.path.realpath(file))) as draft:
                shutil.copyfile(_template(), draft)
                if file.exists():  # an empty file, made to set who may use it
                    shutil.copymode(file, draft)
        if not _is_intact(file, "schema_version"):
            raise InputError(
                f"MLflow at {target} is damaged, or is not an MLflow database, and is left as it is. "
                "Restore it, or name another file."
            )
    if _schema(target.uri) not in ((), _schema(sqlite_uri(_template()))):
        raise InputError(
            f"MLflow at {target} has another schema than MLflow {version('mlflow')}, and is left as it is. "
            f"If it is older, back it up and run `mlflow db upgrade {shlex.quote(str(target))}`. "
            "If it is from a newer MLflow, upgrade MLflow here."
        )


def _prepare_own(file: Path) -> None:
    """Make, upgrade or replace the file, and point its registered models at where its folder is now."""
    from alembic.util import CommandError

    cached = cache_folder() / "mlflow" / file.parent.name  # where older releases kept an S3 sweep's
    if not file.exists() and (cached / DATABASE).exists():
        shutil.copytree(cached, file.parent, dirs_exist_ok=True)
        shutil.rmtree(cached)
    schema = file.exists() and _is_intact(file, "quick_check(1)") and _schema(sqlite_uri(file))
    if not schema:
        _rebuild(file, "is damaged")
    elif schema != _schema(sqlite_uri(_template())):
        try:
            with _copy(file) as draft:
                _upgrade(draft)
                old = _set_aside(file)
            logger.info("%s is upgraded for MLflow %s. The old file is %s.", file, version("mlflow"), old)
        except CommandError:  # a revision that this MLflow does not know
            _rebuild(file, "is from a newer MLflow")
    moved = [model for model in save_models(file) if _has_moved(model, file)]
    if moved:
        with _copy(file) as draft:
            for model in moved:
                _client(draft).delete_registered_model(model["name"])
                _register(model, draft, with_runs=True)


def _rebuild(file: Path, fault: str) -> None:
    """Start from empty tables and the registered models that were last saved. `sync` writes the runs."""
    saved = file.parent / _SAVED_MODELS
    with atomic_write(file) as draft:
        shutil.copyfile(_template(), draft)
        models: list[_Model] = json.loads(saved.read_bytes()) if saved.exists() else []
        for model in models:
            _register(model, draft, with_runs=False)
        existed, old = file.exists(), _set_aside(file)
    if existed:
        message = "%s %s, so it is rebuilt, with %d registered models. Anything else that you added is in %s."
        logger.warning(message, file, fault, len(models), old)


def _set_aside(file: Path) -> str:
    """Rename it with its journals, which SQLite would otherwise play into the next file of that name."""
    old = file.with_name(f"{file.name}.{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}.old")
    for suffix in ("-journal", "-wal", "-shm", ""):
        with suppress(FileNotFoundError):
            os.rename(f"{file}{suffix}", f"{old}{suffix}")
    return old.name


@contextmanager
def _copy(file: Path) -> Iterator[Path]:
    """A copy to change, which takes the file's place only if all goes well."""
    with atomic_write(file) as draft:
        with closing(sqlite3.connect(file, timeout=20)) as source, closing(sqlite3.connect(draft)) as copy:
            source.backup(copy)
        shutil.copymode(file, draft)
        yield draft


def _template() -> Path:
    """An empty database to copy. Making the tables takes seconds, and a kill meanwhile spoils the file."""
    template = cache_folder() / "mlflow" / f"tables-{version('mlflow')}.db"
    if not (template.exists() and template.stat().st_size and _is_intact(template, "schema_version")):
        with atomic_write(template) as draft:
            _upgrade(draft)
    return template


def _upgrade(file: Path) -> None:
    """Run `mlflow db upgrade`, in this process."""
    from mlflow.db import upgrade

    upgrade.main([sqlite_uri(file)], standalone_mode=False)


def _schema(uri: str) -> tuple[str, ...]:
    """Its revision, as Alembic has noted it. Empty if the database has no tables yet."""
    import sqlalchemy
    from alembic.migration import MigrationContext

    options = {"connect_timeout": 30} if uri.startswith("postgresql+psycopg") else {}
    try:
        engine = sqlalchemy.create_engine(uri, poolclass=sqlalchemy.NullPool, connect_args=options)
    except ModuleNotFoundError as error:
        package = "psycopg2-binary" if error.name == "psycopg2" else f"the package that has {error.name}"
        raise InputError(f"MLflow at {Destination(uri)} needs a database driver: install {package}") from None
    with engine.connect() as connection:
        return MigrationContext.configure(connection).get_current_heads()


def _is_intact(file: Path, pragma: str) -> bool:
    """`schema_version` reads the header, and `quick_check` everything. A busy or unreadable file raises."""
    try:
        with closing(sqlite3.connect(file, timeout=20)) as connection:
            [found] = connection.execute(f"PRAGMA {pragma}").fetchone()
    except sqlite3.OperationalError:
        raise
    except (sqlite3.DatabaseError, UnicodeDecodeError):
        return False
    return found == "ok" or isinstance(found, int)


def _client(file: Path) -> Any:
    from mlflow import MlflowClient

    return MlflowClient(sqlite_uri(file), registry_uri=sqlite_uri(file))


def save_models(file: Path) -> list[_Model]:
    """List the registered models beside the database, so that they outlive it."""
    client, saved = _client(file), file.parent / _SAVED_MODELS
    versions = client.search_model_versions()
    models = [
        _Model(
            name=model.name,
            description=model.description,
            tags=model.tags,
            aliases=model.aliases,
            versions=[
                _Version(
                    number=int(each.version),
                    source=client.get_model_version_download_uri(model.name, each.version),
                    run=each.run_id,
                    description=each.description,
                    stage=each.current_stage,
                    tags=each.tags,
                )
                for each in versions
                if each.name == model.name
            ],
        )
        for model in client.search_registered_models(max_results=1000)
    ]
    if models or saved.exists():
        with atomic_write(saved) as draft:
            draft.write_text(json.dumps(models, indent=1))
    return models


def _has_moved(model: _Model, file: Path) -> bool:
    return any(_source_now(each["source"], file) != each["source"] for each in model["versions"])


def _source_now(source: str, file: Path) -> str:
    """Where a model's files are, if they came along with the database."""
    _, found, inside = source.rpartition(f"/{ARTIFACTS}/")
    path = file.parent / ARTIFACTS / unquote(inside)
    return path.as_uri() if found and path.exists() else source


def _register(model: _Model, file: Path, with_runs: bool) -> None:
    """Register it again with the same version numbers. MLflow cannot change a version's source."""
    client, name = _client(file), model["name"]
    client.create_registered_model(name, model["tags"], model["description"])
    versions = {each["number"]: each for each in model["versions"]}
    for number in range(1, max(versions, default=0) + 1):
        if number not in versions:
            client.delete_model_version(name, client.create_model_version(name, "deleted").version)
            continue
        old = versions[number]
        source, run = _source_now(old["source"], file), old["run"] if with_runs else None
        client.create_model_version(name, source, run, old["tags"], description=old["description"])
        if old["stage"] != "None":
            client.transition_model_version_stage(name, str(number), old["stage"])
    for alias, target in model["aliases"].items():
        client.set_registered_model_alias(name, alias, target)


@cache
def _reconnect_to_replaced_files() -> None:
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
        opened = entry.info.get("tcup.file")
        if opened and inode(opened[0]) != opened[1]:
            raise exc.DisconnectionError

"""Where a sweep's MLflow mirror is. Imports no MLflow, so that `status` stays quick."""

import json
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlparse

from tcup.credentials import without_credentials
from tcup.errors import TcupError
from tcup.files import cache_folder
from tcup.storage.outputs import check_output
from tcup.storage.sweep import SweepStorage
from tcup.tracking.database import DATABASE, sqlite_uri

LINKS = "tracking.json"
"""In the record: the mirror's address, without credentials, and the ids of its runs."""

_SQLITE_FILE = re.compile(r"sqlite(?:\+pysqlite)?:///(?!file:|:memory:)([^?]+)(.*)")
_NO_LOGIN = re.compile(r"authenticat|no password|role \S+ does not exist|code 401", re.IGNORECASE)
_SECRET_VARIABLES = ("MLFLOW_TRACKING_TOKEN", "MLFLOW_TRACKING_PASSWORD")


@dataclass(frozen=True)
class Destination:
    """A tracking store. Its `str` is safe to show and to store."""

    uri: str = field(repr=False)
    database: Path | None = None
    """The file, if the store is SQLite."""
    own: bool = False
    """Whether that file is the sweep's. Any other store is the user's, and is never migrated or replaced."""
    experiment: str | None = None
    """The id of the experiment in which the sweep was last mirrored here."""

    @classmethod
    def at(cls, uri: str) -> "Destination":
        """In a spelling that works from any folder, and with the driver that is installed."""
        if found := _SQLITE_FILE.fullmatch(uri := uri.strip()):
            file = Path(os.path.abspath(os.path.expanduser(unquote(found[1]))))
            return cls(sqlite_uri(file) + found[2], file)
        if uri.startswith("postgresql://") and not find_spec("psycopg"):  # SQLAlchemy's default since 2.1
            uri = uri.replace("://", "+psycopg2://", 1)
        return cls(uri)

    def __str__(self) -> str:
        return self.uri if self.own else without_credentials(self.uri)

    @property
    def scheme(self) -> str:
        return self.uri.partition(":")[0].partition("+")[0].lower()

    @property
    def is_database(self) -> bool:
        return self.scheme in ("sqlite", "postgresql", "mysql", "mssql")

    @property
    def is_server(self) -> bool:
        return self.scheme in ("http", "https")

    def explain(self, error: BaseException) -> str:
        """An error in one line, without the credentials that MLflow and its drivers quote."""
        if isinstance(error, TcupError):
            return str(error)
        parts = [part for part in re.split(r"[@?&;]", self.uri.partition("://")[2]) if part not in str(self)]
        secrets = [re.split("[:=]", part, maxsplit=1)[-1] for part in parts]
        secrets += [*map(unquote, secrets), *(os.environ.get(name, "").strip() for name in _SECRET_VARIABLES)]
        text = without_credentials(str(error))
        for secret in filter(None, secrets):
            text = text.replace(secret, "***")
        text = " ".join(text.split()) or type(error).__name__
        if "Invalid Host header" in text:
            return f"the server refuses the name {urlparse(str(self)).netloc}; add it to its --allowed-hosts"
        short = text if len(text) <= 300 else f"{text[:150]} ... {text[-150:]}"
        if self.uri == str(self) and _NO_LOGIN.search(text):
            return f"{short} tcup stores no user or password: give the whole URI in MLFLOW_TRACKING_URI."
        return short

    @contextmanager
    def explaining(self, prefix: str) -> Iterator[None]:
        """Turn any failure into a TcupError without credentials."""
        try:
            yield
        except TcupError:
            raise
        except Exception as error:
            raise TcupError(f"{prefix} {self}: {self.explain(error)}") from None


def own_database(storage: SweepStorage) -> Destination:
    """SQLite in the sweep's folder or, as it cannot live in an object store, in the cache."""
    folder = storage.store.folder or cache_folder() / "mlflow" / storage.config.id
    database = folder / DATABASE
    if database.is_symlink():  # to a database that others may share
        return Destination.at(sqlite_uri(Path(os.path.realpath(database))))
    return Destination(sqlite_uri(database), database, own=True)


def destination(storage: SweepStorage, uri: str | None = None) -> Destination:
    """`uri`, else MLFLOW_TRACKING_URI, else where the mirror was last written, else the sweep's own file."""
    named = uri or variable("MLFLOW_TRACKING_URI")
    target = _store(storage, named or tracking_uri(storage))
    if target.database and target.database.name != DATABASE:
        check_output(target.database, "the MLflow database")
    return (
        replace(target, experiment=links(storage).get("experiment")) if is_mirror(storage, target) else target
    )


def _store(storage: SweepStorage, uri: str | None) -> Destination:
    own = own_database(storage)
    target = Destination.at(uri) if uri else own
    files = {store.database and os.path.realpath(store.database) for store in (target, own)}
    return own if len(files) == 1 else target


def is_mirror(storage: SweepStorage, target: Destination) -> bool:
    """Whether `target` is where the sweep was last mirrored, so that the ids in `links` are its ids."""
    last = tracking_uri(storage)
    return last is not None and str(_store(storage, last)).rstrip("/") == str(target).rstrip("/")


def variable(name: str) -> str | None:
    """An environment variable, unless it is blank."""
    return os.environ.get(name, "").strip() or None


def warn(message: str) -> None:
    warnings.warn(message, stacklevel=2)


def links(storage: SweepStorage) -> dict[str, Any]:
    """Empty if the sweep was never mirrored. The file can be rebuilt, so a damaged one counts as none."""
    try:
        found = json.loads(storage.store.read(LINKS) or b"{}")
    except ValueError:
        return {}
    return found if isinstance(found, dict) and isinstance(found.get("uri"), str | None) else {}


def tracking_uri(storage: SweepStorage) -> str | None:
    """Where the sweep is mirrored, without credentials."""
    found = links(storage)
    return (found.get("uri") or own_database(storage).uri) if found else None


def write_links(storage: SweepStorage, target: Destination, ids: dict[str, Any]) -> None:
    # The sweep's own database has no address here, so that the folder can move.
    uri = None if target.own else str(target)
    with suppress(OSError):  # the sweep itself reports a full disk
        storage.store.write_json(LINKS, {"format": 1, "uri": uri, **ids})

"""Where a sweep's MLflow mirror is. Imports no MLflow, so that `status` stays quick."""

import errno
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import TypedDict
from urllib.parse import unquote, urlparse

from tcup.credentials import without_credentials
from tcup.errors import TcupError
from tcup.storage.outputs import check_output
from tcup.storage.sweep import CONFIG, SweepStorage

DATABASE = "mlflow.db"
LINKS = "tracking.json"

_SQLITE_FILE = re.compile(r"sqlite(?:\+pysqlite)?:///(?!file:|:memory:)([^?]+)(.*)")
_NO_LOGIN = re.compile(r"authenticat|no password|role \S+ does not exist|code 401", re.IGNORECASE)
_SECRET_VARIABLES = ("MLFLOW_TRACKING_TOKEN", "MLFLOW_TRACKING_PASSWORD")


class Links(TypedDict, total=False):
    """tracking.json: where the sweep was last mirrored, and the ids that it has there."""

    uri: str | None
    """Without credentials. None for the sweep's own database, so that the folder can move."""
    folder: str | None
    """Where the sweep was when it wrote to another store, which tells a copy from the original."""
    sweep: str
    """The runs' tag `tcup.sweep`: the sweep's id, or a new one for a copy."""
    experiment: str
    parent: str | None
    trials: dict[str, str]


@dataclass(frozen=True)
class Destination:
    """A tracking store. Its `str` is safe to show and to store."""

    uri: str = field(repr=False)
    database: Path | None = None
    """The file, if the store is SQLite."""
    own: bool = False
    """Whether that file is the sweep's. Any other store is the user's, and is never migrated or replaced."""

    @classmethod
    def at(cls, uri: str) -> "Destination":
        """Spells the URI so that it works from any folder, and with the driver that is installed."""
        uri = uri.strip()
        if found := _SQLITE_FILE.fullmatch(uri):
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


def destination(storage: SweepStorage, uri: str | None = None) -> Destination:
    """`uri`, else MLFLOW_TRACKING_URI, else where the mirror was last written, else the sweep's own file."""
    target = _store_at(storage, uri or variable("MLFLOW_TRACKING_URI") or tracking_uri(storage))
    if target.database and target.database.name != DATABASE:
        check_output(target.database, "the MLflow database")
    return target


def _store_at(storage: SweepStorage, uri: str | None) -> Destination:
    own = own_database(storage)
    target = Destination.at(uri) if uri else own
    files = {store.database and os.path.realpath(store.database) for store in (target, own)}
    return own if len(files) == 1 else target


def own_database(storage: SweepStorage) -> Destination:
    """SQLite in the sweep's folder. In S3, or on a disk without locks, it goes to the user's data folder."""
    folder, database = storage.store.folder, data_folder() / "mlflow" / storage.config.id / DATABASE
    if folder:
        # An existing file decides, as the machines that share a disk may mount it differently.
        is_elsewhere = os.path.exists(database) or not has_locks(folder / CONFIG)
        if os.path.lexists(folder / DATABASE) or not is_elsewhere:
            database = folder / DATABASE
    if os.path.islink(database):  # to a database that others may share
        return Destination.at(sqlite_uri(Path(os.path.realpath(database))))
    return Destination(sqlite_uri(database), database, own=True)


def has_locks(file: Path) -> bool:
    """Whether its file system has the locks that SQLite needs. NFS and Lustre can be mounted without."""
    try:
        with file.open("rb") as opened:
            if os.name == "posix":
                os.lockf(opened.fileno(), os.F_TEST, 0)
    except OSError as error:
        return error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
    return True


def data_folder() -> Path:
    """For files that have no other place and, unlike those in the cache, cannot be made again."""
    return Path(variable("XDG_DATA_HOME") or Path.home() / ".local/share").absolute() / "tcup"


def sqlite_uri(database: Path) -> str:
    return "sqlite:///" + database.as_posix().replace("%", "%25").replace("?", "%3F")


def variable(name: str) -> str | None:
    """An environment variable, unless it is blank."""
    return os.environ.get(name, "").strip() or None


def tracking_uri(storage: SweepStorage) -> str | None:
    """Where the sweep is mirrored, without credentials. None if it never was."""
    found = _read_links(storage)
    return (found.get("uri") or own_database(storage).uri) if found else None


def links(storage: SweepStorage, target: Destination) -> Links:
    """Empty unless `target` is where the sweep was last mirrored."""
    found = _read_links(storage)
    return found if str(_store_at(storage, found.get("uri"))).rstrip("/") == str(target).rstrip("/") else {}


def _read_links(storage: SweepStorage) -> Links:
    """The file can be rebuilt, so a damaged one counts as none."""
    try:
        found: Links = json.loads(storage.store.read(LINKS) or b"{}")
    except ValueError:
        return {}
    return found if isinstance(found, dict) and isinstance(found.get("uri"), str | None) else {}


def write_links(storage: SweepStorage, target: Destination, ids: Links) -> None:
    uri = None if target.own else str(target)
    folder = str(storage.store.folder) if uri and storage.store.folder else None
    with suppress(OSError):  # the sweep itself reports a full disk
        storage.store.write_json(LINKS, {"format": 1, "uri": uri, "folder": folder, **ids})

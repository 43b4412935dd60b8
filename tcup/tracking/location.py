"""Where a sweep's MLflow mirror is. Imports no MLflow, so that `status` stays quick."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from tcup.cache import cache_folder
from tcup.credentials import without_credentials
from tcup.errors import TcupError
from tcup.record.record import Record
from tcup.tracking.database import DATABASE, sqlite_uri

LINKS = "tracking.json"
"""In the record: the mirror's address, without credentials, and the ids of its runs."""


@dataclass(frozen=True)
class Destination:
    """A tracking store. Its `str` is safe to show and to store."""

    uri: str = field(repr=False)
    database: Path | None = None
    """The file, if it is the sweep's own SQLite database."""

    def __str__(self) -> str:
        return self.uri if self.database else without_credentials(self.uri)

    def explain(self, error: BaseException) -> str:
        """An error in one line, without the credentials that MLflow and its drivers quote."""
        text = without_credentials(" ".join(str(error).split())) or type(error).__name__
        for part in re.split(r"[@?&;]", self.uri.partition("://")[2]):
            if part not in str(self):
                secret = re.split("[:=]", part, maxsplit=1)[-1]
                text = text.replace(secret, "***").replace(unquote(secret), "***") if secret else text
        return text if len(text) <= 300 else f"{text[:150]} ... {text[-150:]}"

    @contextmanager
    def explaining(self, prefix: str) -> Iterator[None]:
        """Turn any failure into a TcupError without credentials."""
        try:
            yield
        except TcupError:
            raise
        except Exception as error:
            raise TcupError(f"{prefix} {self}: {self.explain(error)}") from None


def own_database(record: Record) -> Destination:
    """SQLite in the sweep's folder or, as it cannot live in an object store, in the cache."""
    folder = record.store.folder or cache_folder() / "mlflow" / record.header.id
    database = folder / DATABASE
    return Destination(sqlite_uri(database), database)


def destination(record: Record, uri: str | None = None) -> Destination:
    """`uri`, else MLFLOW_TRACKING_URI, else where the mirror was last written, else the sweep's own file."""
    own = own_database(record)
    chosen = (uri or os.environ.get("MLFLOW_TRACKING_URI") or links(record).get("uri") or own.uri).strip()
    return own if chosen == own.uri else Destination(chosen)


def links(record: Record) -> dict[str, Any]:
    """Empty if the sweep was never mirrored. The file can be rebuilt, so a damaged one counts as none."""
    try:
        found = json.loads(record.store.read(LINKS) or b"{}")
    except ValueError:
        return {}
    return found if isinstance(found, dict) else {}


def tracking_uri(record: Record) -> str | None:
    """Where the sweep is mirrored, without credentials."""
    found = links(record)
    return (found.get("uri") or own_database(record).uri) if found else None


def write_links(record: Record, target: Destination, ids: dict[str, Any]) -> None:
    # The sweep's own database has no address here, so that the folder can move.
    uri = None if target.database else str(target)
    with suppress(OSError):  # the sweep itself reports a full disk
        record.store.write_json(LINKS, {"format": 1, "uri": uri, **ids})

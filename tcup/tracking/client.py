"""Opens MLflow without telemetry, chatter or minutes of retries."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING
from unittest.mock import patch

from tcup.errors import InputError, TcupError
from tcup.tracking.database import prepare_database
from tcup.tracking.location import Destination

if TYPE_CHECKING:
    from mlflow import MlflowClient

OFFLINE = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}

# By default one call to a dead server blocks for four minutes. Its retries can also make a run twice.
_IMPATIENT = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0", "MLFLOW_HTTP_REQUEST_TIMEOUT": "30"}

_SCHEMES = ("http", "https", "sqlite", "postgresql", "mysql", "mssql", "databricks", "arn")


def check_uri(destination: Destination) -> None:
    from importlib.metadata import entry_points

    plugins = entry_points(group="mlflow.tracking_store").names
    if destination.uri.partition(":")[0].partition("+")[0].lower() not in {*_SCHEMES, *plugins}:
        raise InputError(
            f"MLflow tracking URI {str(destination)!r}: expected a server (http://HOST:PORT) or a database "
            "(sqlite:///FILE, postgresql://HOST/NAME); MLflow no longer tracks into plain folders"
        )


@contextmanager
def quiet_mlflow() -> Iterator[None]:
    """Import MLflow, and hold its settings and its loggers, which quote credentials, while it is in use."""
    added = {name: value for name, value in (OFFLINE | _IMPATIENT).items() if name not in os.environ}
    os.environ.update(added)
    with ExitStack() as stack:
        for name in added:
            stack.callback(os.environ.pop, name, None)
        import mlflow  # noqa: F401  It sets up its loggers when first imported.

        for name in ("mlflow", "alembic"):
            silent = patch.multiple(
                logging.getLogger(name), handlers=[logging.NullHandler()], propagate=False
            )
            stack.enter_context(silent)
        yield


def connect(destination: Destination) -> "MlflowClient":
    from mlflow import MlflowClient

    if destination.database:
        prepare_database(destination.database)
    client = MlflowClient(destination.uri, registry_uri=destination.uri)
    if destination.database:
        # MLflow keeps its connections for good, also to a file that has since been replaced.
        client._tracking_client.store.engine.dispose()
    return client


@contextmanager
def mlflow_errors(destination: Destination) -> Iterator[None]:
    """For one piece of work that a user waits for: any failure becomes a message without credentials."""
    check_uri(destination)
    with quiet_mlflow():
        try:
            yield
        except TcupError:
            raise
        except Exception as error:
            raise TcupError(f"MLflow at {destination}: {destination.explain(error)}") from None

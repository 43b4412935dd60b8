"""Opens MLflow without telemetry, chatter or minutes of retries."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from tcup.errors import InputError
from tcup.patching import environment, patched
from tcup.tracking.database import prepare_database, reconnect_to_replaced_files
from tcup.tracking.location import Destination

if TYPE_CHECKING:
    from mlflow import MlflowClient

OFFLINE = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}

# By default one call to a dead server blocks for four minutes. Its retries can also make a run twice.
_IMPATIENT = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0", "MLFLOW_HTTP_REQUEST_TIMEOUT": "30"}
_QUIET = {"MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true"}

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
    """Import MLflow. While it is in use, apply our settings and mute its loggers, which quote credentials."""
    defaults = {name: value for name, value in (OFFLINE | _IMPATIENT).items() if name not in os.environ}
    with environment(defaults | _QUIET), ExitStack() as stack:
        import mlflow  # noqa: F401  It sets up its loggers when first imported.

        for logger in map(logging.getLogger, ("mlflow", "alembic")):
            stack.enter_context(patched(logger, handlers=[logging.NullHandler()], propagate=False))
        yield


def connect(destination: Destination) -> "MlflowClient":
    from mlflow import MlflowClient

    if destination.database:
        reconnect_to_replaced_files()
        prepare_database(destination.database)
    return MlflowClient(destination.uri, registry_uri=destination.uri)


@contextmanager
def mlflow_errors(destination: Destination) -> Iterator[None]:
    """For one piece of work that a user waits for: any failure becomes a message without credentials."""
    check_uri(destination)
    with quiet_mlflow(), destination.explaining("MLflow at"):
        yield

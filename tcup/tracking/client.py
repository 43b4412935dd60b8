"""Opens MLflow without telemetry or chatter, finds a sweep's experiment, and uploads files."""

import logging
import os
import secrets
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib.metadata import entry_points
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlparse

from tcup.credentials import without_credentials
from tcup.errors import InputError, TcupError
from tcup.patching import environment
from tcup.storage.schema import SweepConfig
from tcup.tracking.content import safe_value, sweep_filter
from tcup.tracking.database import ARTIFACTS, exclusive, prepare_database
from tcup.tracking.location import Destination, Links, data_folder, variable

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Experiment

logger = logging.getLogger(__name__)

OFFLINE = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}
_HOSTED = ("databricks", "databricks-uc", "uc", "arn")


class UploadError(TcupError):
    """The store takes runs, but not files from this machine."""


def check_uri(target: Destination) -> None:
    if target.scheme == "sqlite":
        usable = target.database is not None or target.uri.startswith("sqlite:///file:")
    else:
        hosted = {*_HOSTED, *entry_points(group="mlflow.tracking_store").names}
        usable = target.is_server or target.is_database or target.scheme in hosted
    if not usable:
        names = ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI")
        source = next((name for name in names if variable(name) == target.uri), "MLflow tracking URI")
        raise InputError(
            f"{source} {str(target)!r}: expected a server (http://HOST:PORT) or a database "
            "(sqlite:///FILE, postgresql://HOST/NAME); MLflow no longer tracks into plain folders"
        )


@contextmanager
def quiet_mlflow(thread: threading.Thread) -> Iterator[None]:
    """Import MLflow, and drop what it logs on `thread`, as that can quote credentials."""

    def is_shown(record: logging.LogRecord) -> bool:
        return record.thread != thread.ident or record.name.startswith("tcup")

    settings = {name: value for name, value in OFFLINE.items() if name not in os.environ}
    with environment(settings | {"MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true"}), ExitStack() as stack:
        import mlflow

        for handler in logging.getLogger(mlflow.__name__).handlers:
            handler.addFilter(is_shown)
            stack.callback(handler.removeFilter, is_shown)
        yield


@contextmanager
def mlflow_errors(target: Destination) -> Iterator[None]:
    """For work that a user waits for: any failure becomes a message without credentials."""
    check_uri(target)
    with quiet_mlflow(threading.current_thread()), target.explaining("MLflow at"):
        yield


@contextmanager
def ignoring(*codes: str) -> Iterator[None]:
    """As `contextlib.suppress`, for MLflow's error codes."""
    from mlflow import MlflowException

    try:
        yield
    except MlflowException as error:
        if error.error_code not in codes:
            raise


def connect(target: Destination) -> "MlflowClient":
    from mlflow import MlflowClient

    check_server(target)
    if not target.is_database:
        return MlflowClient(target.uri, registry_uri=target.uri)
    with exclusive(target.database or str(target)):  # the first client fills in an empty database
        prepare_database(target)
        return MlflowClient(target.uri, registry_uri=target.uri)


def check_server(target: Destination) -> None:
    """Raises at once if nothing answers. MLflow's client would go on trying for four minutes."""
    if target.is_server:
        import requests

        with suppress(requests.exceptions.SSLError):  # an answer too, which MLflow's own settings judge
            requests.get(f"{target.uri.rstrip('/')}/health", timeout=30, allow_redirects=False)


def open_experiment(
    client: "MlflowClient", target: Destination, config: SweepConfig, name: str | None, last: Links
) -> str:
    """Its id. The spec decides, then where the sweep's runs already are, then the environment."""
    name = name or (config.spec.get("tracking") or {}).get("experiment")
    found = None if name else _active(client, last.get("experiment"))
    ours = sweep_filter(last.get("sweep", config.id))
    if found and not client.search_runs([found.experiment_id], ours, max_results=1):
        found = None
    name = name or variable("MLFLOW_EXPERIMENT_NAME")
    number = variable("MLFLOW_EXPERIMENT_ID")
    # An id belongs to some store of the user's, never to the sweep's own file.
    if number and not (found or name or target.own):
        found = _active(client, number)
        if not found:
            logger.warning("MLFLOW_EXPERIMENT_ID is ignored: %s has no active experiment %r.", target, number)
    found = found or _by_name(client, target, safe_value(name or config.name)[:200])
    location = found.artifact_location
    if target.own and location.endswith(f"/{ARTIFACTS}/runs") and location != _artifact_location(target):
        # The folder has moved, and MLflow cannot change where an experiment keeps its files.
        client.rename_experiment(found.experiment_id, f"{found.name} (before move {found.experiment_id})")
        found = _by_name(client, target, found.name)
    return found.experiment_id


def _active(client: "MlflowClient", number: str | None) -> "Experiment | None":
    if number:
        with ignoring("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"):
            found = client.get_experiment(number)
            return found if found.lifecycle_stage == "active" else None
    return None


def _by_name(client: "MlflowClient", target: Destination, name: str, deleted: str = "") -> "Experiment":
    if client.get_experiment_by_name(name) is None:
        location = _artifact_location(target)
        with ignoring("RESOURCE_ALREADY_EXISTS"):  # another command has just made it
            client.create_experiment(name, location)
            if deleted:
                logger.warning("The MLflow experiment %r was deleted, so the runs go to %r.", deleted, name)
            if location and not target.database:
                logger.info(
                    "The new experiment %r keeps its files in %s.", name, without_credentials(location)
                )
    found = client.get_experiment_by_name(name)
    assert found is not None
    if found.lifecycle_stage == "deleted":  # which keeps its name taken
        return _by_name(client, target, f"{name} (rebuilt)", deleted=name)
    return found


def _artifact_location(target: Destination) -> str | None:
    """A server has its own. For a database, MLflow would use `./mlruns`, wherever the command ran."""
    if not target.is_database:
        return None
    root = variable("MLFLOW_DEFAULT_ARTIFACT_ROOT")
    if root and not target.own:
        return root
    if target.database:
        return (target.database.parent / ARTIFACTS / "runs").as_uri()
    return (data_folder() / ARTIFACTS).as_uri()


def upload(client: "MlflowClient", target: Destination, run: str, folder: Path, path: str | None) -> str:
    """Copy a folder's files to `path` among the run's artifacts, and return the URI of the artifacts."""
    uri = client.get_run(run).info.artifact_uri
    parts = urlparse(uri)
    if target.is_server and parts.scheme in ("", "file"):
        if not _server_sees(target, run, Path(unquote(parts.path) if parts.scheme else uri)):
            raise UploadError(
                f"MLflow at {target} keeps this experiment's artifacts on its own disk, which this machine "
                "cannot write to. Start it with --serve-artifacts and without --default-artifact-root, and "
                "use a new experiment."
            )
    elif target.is_database and parts.scheme == "mlflow-artifacts":
        raise UploadError(
            f"This experiment's artifacts go through a server: name that, in place of {target}."
        )
    try:
        client.log_artifacts(run, str(folder), path)
    except Exception as error:  # whatever the disk, the proxy or an object store's client raises
        check_server(target)  # an outage is worth waiting for
        where = without_credentials(uri)
        raise UploadError(f"Artifacts cannot be written to {where}: {target.explain(error)}") from None
    return uri


def _server_sees(target: Destination, run: str, root: Path) -> bool:
    """A server without the artifact proxy names a folder, and MLflow writes to that path on the client."""
    import requests

    user, password = variable("MLFLOW_TRACKING_USERNAME"), variable("MLFLOW_TRACKING_PASSWORD")
    token = variable("MLFLOW_TRACKING_TOKEN")
    insecure = (variable("MLFLOW_TRACKING_INSECURE_TLS") or "").lower() in ("true", "1")
    probe = root / f"tcup-probe-{secrets.token_hex(8)}"
    with suppress(OSError), ExitStack() as undo:
        for folder in reversed([folder for folder in probe.parents if not folder.exists()]):
            folder.mkdir(exist_ok=True)
            undo.callback(_remove_if_empty, folder)
        undo.callback(probe.unlink, missing_ok=True)
        probe.touch()
        # The client's `list_artifacts` would look at this machine's disk.
        listing = requests.get(
            f"{target.uri.rstrip('/')}/api/2.0/mlflow/artifacts/list",
            params={"run_id": run},
            auth=(user, password) if user and password else None,
            headers={"Authorization": f"Bearer {token}"} if token else {},
            verify=variable("MLFLOW_TRACKING_SERVER_CERT_PATH") or not insecure,
            cert=variable("MLFLOW_TRACKING_CLIENT_CERT_PATH"),
            timeout=30,
        )
        return probe.name in listing.text
    return False


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()

"""Puts files where a run keeps its artifacts, or says why they cannot get there."""

import secrets
from contextlib import ExitStack, suppress
from pathlib import Path
from urllib.parse import urlparse

from mlflow import MlflowClient
from mlflow.utils.credentials import get_default_host_creds
from mlflow.utils.file_utils import local_file_uri_to_path
from mlflow.utils.rest_utils import http_request

from tcup.credentials import without_credentials
from tcup.errors import TcupError
from tcup.storage.stores import copy_of
from tcup.tracking.location import Destination


class Unreachable(TcupError):
    """The store takes runs, but not files from this machine."""


def upload(client: MlflowClient, store: Destination, run: str, folder: Path, path: str | None) -> str:
    """Copy a folder's files to `path` among the run's artifacts, and return the URI of those."""
    uri = client.get_run(run).info.artifact_uri
    root = Path(local_file_uri_to_path(uri)) if urlparse(uri).scheme in ("", "file") else None
    if root and store.is_server and not _server_sees(store, run, root):
        raise Unreachable(
            f"MLflow at {store} keeps this experiment's artifacts on its own disk, which this machine "
            "cannot write to. Start it with --serve-artifacts and without --default-artifact-root, and "
            "use a new experiment."
        )
    if uri.startswith("mlflow-artifacts:") and store.is_database:
        raise Unreachable(f"This experiment's artifacts go through a server: name that, in place of {store}.")
    try:
        if root:  # `log_artifacts` would write to where a moved folder used to be
            copy_of(folder)(root / (path or ""))
        else:
            client.log_artifacts(run, str(folder), path)
    except Exception as error:  # whatever the disk, the proxy or an object store's client raises
        client.get_run(run)  # raises if it is an outage, which is worth waiting for
        raise Unreachable(
            f"Artifacts cannot be written to {without_credentials(uri)}: {store.explain(error)}"
        ) from None
    return uri


def _server_sees(store: Destination, run: str, root: Path) -> bool:
    """A server without the artifact proxy names a folder, and MLflow writes to that path on the client."""
    probe = root / f"tcup-probe-{secrets.token_hex(8)}"
    with suppress(OSError), ExitStack() as undo:
        for folder in reversed([folder for folder in probe.parents if not folder.exists()]):
            folder.mkdir(exist_ok=True)
            undo.callback(_remove_if_empty, folder)
        undo.callback(probe.unlink, missing_ok=True)
        probe.write_text(probe.name)
        query = {"run_id": run, "path": probe.name}
        return (
            http_request(get_default_host_creds(store.uri), "/get-artifact", "GET", params=query).text
            == probe.name
        )
    return False


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()

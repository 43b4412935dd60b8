"""Serves MLflow's web pages for a database."""

import os
import socket
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from tcup.errors import InputError, TcupError
from tcup.storage.lease import driver_is_alive
from tcup.storage.sweep import SweepStorage
from tcup.tracking.client import OFFLINE
from tcup.tracking.database import artifact_root
from tcup.tracking.findings import Analyse
from tcup.tracking.hosts import allowed, shown_name
from tcup.tracking.location import Destination, destination, is_mirror, links, tracking_uri, variable
from tcup.tracking.sync import rebuild
from tcup.tracking.view import page

_USUAL_PORT = 5000

_FOR_ANOTHER_SERVER = (
    "MLFLOW_ARTIFACTS_ONLY",
    "MLFLOW_GUNICORN_OPTS",
    "MLFLOW_READ_REPLICA_BACKEND_STORE_URI",
    "MLFLOW_REGISTRY_STORE_URI",
    "MLFLOW_WORKSPACE",
)
"""Inherited, these would show another database or keep the server from starting."""


def show(
    folder: str,
    host: str,
    port: int | None,
    tell: Callable[[str], None],
    note: Callable[[str], None],
    analyse: Analyse,
) -> None:
    """`tell` the address of a sweep's pages, and serve them unless a tracking server already does."""
    storage = SweepStorage.open(folder)
    target = destination(storage)
    if driver_is_alive(storage.store) and not is_mirror(storage, target):
        target = destination(storage, tracking_uri(storage))  # only the driver's mirror has the runs
    if not target.is_database:
        address = str(target).rstrip("/") + page(_ids_on_server(storage, target, note, analyse))
        tell(f"This sweep is mirrored to a server: open {address}")
        return
    port = free_port(host, port)
    ids = _ids(storage, target, analyse)
    prefix = variable("MLFLOW_STATIC_PREFIX") or ""
    note("Starting MLflow, which takes some seconds. Ctrl-C ends it.")
    tell(f"http://{shown_name(host)}:{port}{prefix}{page(ids)}")
    serve(target, host, port)


def _ids(storage: SweepStorage, target: Destination, analyse: Analyse) -> dict[str, Any]:
    ids = rebuild(storage, target, analyse).ids()
    if ids["view"] is None and is_mirror(storage, target):  # a driver is at work, and has stored it
        ids["view"] = links(storage).get("view")
    return ids


def _ids_on_server(
    storage: SweepStorage, target: Destination, note: Callable[[str], None], analyse: Analyse
) -> dict[str, Any]:
    """A browser may have the login or the route that this command lacks."""
    try:
        return _ids(storage, target, analyse)
    except TcupError as error:
        if not is_mirror(storage, target):
            raise
        note(f"The pages may be behind. {error}")
        return links(storage)


def free_port(host: str, wanted: int | None) -> int:
    """`wanted`, or else MLflow's usual port, or any if that is taken."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    for port in (_USUAL_PORT, 0) if wanted is None else (wanted,):
        try:
            with socket.create_server((host, port), family=family) as server:
                return server.getsockname()[1]
        except OSError as error:
            reason = error.strerror
    raise InputError(f"cannot listen on {host}, port {port}: {reason}")


def serve(target: Destination, host: str, port: int) -> NoReturn:
    """Become the server, so that signals reach it and nothing is left to clean up."""
    environment = {
        **OFFLINE,
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",  # a dozen processes that browsing does not need
        **{name: value for name, value in os.environ.items() if name not in _FOR_ANOTHER_SERVER},
        **allowed(host, port),
        "MLFLOW_BACKEND_STORE_URI": target.uri,  # not an argument, which other users could read
    }
    command = [sys.executable, "-m", "mlflow", "server", "--host", host, "--port", str(port)]
    command += ["--workers", "1", "--uvicorn-opts", "--no-access-log"]
    if target.own and target.database:
        command += ["--no-serve-artifacts", "--default-artifact-root", artifact_root(target.database)]
    sys.stdout.flush()
    os.execve(sys.executable, command, environment)

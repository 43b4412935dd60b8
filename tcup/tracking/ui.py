"""Serves MLflow's web pages for a database."""

import os
import socket
import sys
from collections.abc import Callable
from typing import NoReturn

from tcup.errors import InputError
from tcup.record.record import Record
from tcup.tracking.client import OFFLINE
from tcup.tracking.database import artifact_root
from tcup.tracking.findings import Analyse
from tcup.tracking.location import Destination, destination, links, tracking_uri
from tcup.tracking.rebuild import rebuild
from tcup.tracking.view import page

_USUAL_PORT = 5000


def show(
    folder: str,
    host: str,
    port: int | None,
    tell: Callable[[str], None],
    note: Callable[[str], None],
    analyse: Analyse,
) -> None:
    """`tell` the address of a sweep's pages, and serve them unless a tracking server already does."""
    record = Record.open(folder)
    target = destination(record)
    if target.uri.startswith(("http:", "https:")):
        tell(f"This sweep is mirrored to a server: open {str(target).rstrip('/')}{page(links(record))}")
        return
    port = free_port(host, port)
    ids = rebuild(record, target, analyse).ids()
    if ids["view"] is None and tracking_uri(record) == str(target):  # a driver is at work, and has stored it
        ids["view"] = links(record).get("view")
    shown = f"[{host}]" if ":" in host else host
    note("Starting MLflow, which takes some seconds. Ctrl-C ends it.")
    tell(f"http://{shown}:{port}{page(ids)}")
    serve(target, host, port)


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
        **os.environ,
        "MLFLOW_BACKEND_STORE_URI": target.uri,  # not an argument, which other users could read
    }
    command = [sys.executable, "-m", "mlflow", "server", "--host", host, "--port", str(port)]
    command += ["--workers", "1", "--uvicorn-opts", "--no-access-log"]
    if target.database:
        command += ["--no-serve-artifacts", "--default-artifact-root", artifact_root(target.database)]
    sys.stdout.flush()
    os.execve(sys.executable, command, environment)

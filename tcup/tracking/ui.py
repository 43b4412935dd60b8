"""`tcup ui`: serves MLflow's web pages for a sweep."""

import logging
import os
import re
import socket
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from tcup.errors import InputError, TcupError
from tcup.storage.lease import driver_is_alive
from tcup.storage.sweep import SweepStorage
from tcup.tracking.client import OFFLINE
from tcup.tracking.database import ARTIFACTS
from tcup.tracking.location import Destination, Links, destination, links, tracking_uri, variable
from tcup.tracking.sync import sync_to

logger = logging.getLogger(__name__)

_USUAL_PORT = 5000

_FOR_ANOTHER_SERVER = (
    "MLFLOW_ARTIFACTS_ONLY",
    "MLFLOW_GUNICORN_OPTS",
    "MLFLOW_READ_REPLICA_BACKEND_STORE_URI",
    "MLFLOW_REGISTRY_STORE_URI",
    "MLFLOW_WORKSPACE",
)
"""Inherited, these would show another database or keep the server from starting."""

_ANNOUNCER = """
import http.client, os, sys, time
host, port, server, link = sys.argv[1:]
while os.getppid() == int(server):
    try:
        connection = http.client.HTTPConnection(host, int(port), timeout=5)
        connection.request("GET", "/health")
        connection.getresponse()
        sys.exit(print(link))
    except OSError:
        time.sleep(0.2)
"""
"""Prints the link once the server answers. It is a process of its own, since this one becomes the server."""

_HOSTS, _ORIGINS = "MLFLOW_SERVER_ALLOWED_HOSTS", "MLFLOW_SERVER_CORS_ALLOWED_ORIGINS"
_EVERY_ADDRESS = ("", "0.0.0.0", "::")

# MLflow's defaults, which any list replaces. A tunnel may end at another port.
_LOOPBACK = ("localhost", "127.0.0.1", "localhost:*", "127.0.0.1:*", "[[]::1]:*", "0.0.0.0:*")
_PRIVATE = ("10.*", "192.168.*", *(f"172.{number}.*" for number in range(16, 32)))


def show(folder: str, host: str, port: int | None, print_link: Callable[[str], None]) -> None:
    """Give the address of a sweep's pages, and serve them unless a tracking server already does."""
    storage = SweepStorage.open(folder)
    target = destination(storage)
    if driver_is_alive(storage.store) and not links(storage, target):
        target = destination(storage, tracking_uri(storage))  # only the driver's mirror has the runs
    if not target.is_database:
        try:
            ids = sync_to(storage, target)
        except TcupError as error:  # A browser may have the login or the route that this command lacks.
            ids = links(storage, target)
            if not ids:
                raise
            logger.warning("The pages may be behind. %s", error)
        print_link(f"This sweep is mirrored to a server: open {str(target).rstrip('/')}{_page(ids)}")
        return
    port = free_port(host, port)
    page = (variable("MLFLOW_STATIC_PREFIX") or "") + _page(sync_to(storage, target))
    logger.info("Starting MLflow, which takes some seconds. Ctrl-C ends it.")
    address = "localhost" if host in _EVERY_ADDRESS else host
    link = f"http://{shown_name(host)}:{port}{page}"
    sys.stdout.flush()
    subprocess.Popen(
        [sys.executable, "-ISc", _ANNOUNCER, address, str(port), str(os.getpid()), link], stdout=sys.stdout
    )
    serve(target, host, port)


def _page(ids: Links) -> str:
    """The part of the address that follows the server's."""
    if not ids.get("experiment"):
        return ""
    view = f"&viewStateShareKey={ids['sweep']}" if ids.get("sweep") and ids.get("parent") else ""
    return f"/#/experiments/{ids['experiment']}/runs?workflowType=machine_learning{view}"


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
        **allowed_names(host, port),
        "MLFLOW_BACKEND_STORE_URI": target.uri,  # not an argument, which other users could read
    }
    command = [sys.executable, "-m", "mlflow", "server", "--host", host, "--port", str(port)]
    command += ["--workers", "1", "--uvicorn-opts", "--no-access-log"]
    if target.own and target.database:
        root = (target.database.parent / ARTIFACTS).as_uri()
        command += ["--no-serve-artifacts", "--default-artifact-root", root]
    sys.stdout.flush()
    os.execve(sys.executable, command, environment)


def shown_name(host: str) -> str:
    """The name for a link to a server that listens on `host`."""
    return _as_browsers_write(socket.gethostname() if host in _EVERY_ADDRESS else host)


def allowed_names(host: str, port: int) -> dict[str, str]:
    """MLflow's variables for hosts and origins: what the user has put in them, and this machine's names.

    MLflow answers 403 to a Host header that it does not know, against DNS rebinding. It also refuses a POST
    from an origin that it does not know, even its own, and the runs table is filled by a POST.
    """
    names = [*_listed(_HOSTS), *map(_as_browsers_write, _machine_names(host))]
    hosts = names + [f"{name}:{port}" for name in names if not re.search(r"(:\d+|\*)$", name)]
    # As an origin, a pattern like `10.*` would also match the site `10.example.org`.
    exact = [name for name in hosts if not name.removesuffix(":*").endswith("*")]
    origins = [f"{scheme}://{name}" for name in exact for scheme in ("http", "https")]
    return {
        _HOSTS: ",".join(dict.fromkeys([*hosts, *_LOOPBACK, *_PRIVATE])),
        _ORIGINS: ",".join(dict.fromkeys([*_listed(_ORIGINS), *origins])),
    }


def _listed(name: str) -> list[str]:
    return (variable(name) or "").replace(",", " ").split()


def _machine_names(host: str) -> list[str]:
    if host in ("127.0.0.1", "::1", "localhost"):
        return [host]
    import psutil

    name = socket.gethostname()
    short = name.partition(".")[0]
    names = [host or name, name, short, f"{short}.local", socket.getfqdn()]
    with suppress(OSError):  # a name that does not resolve
        canonical, aliases, addresses = socket.gethostbyname_ex(name)
        names += [canonical, *aliases, *addresses]
    interfaces = [entry for entries in psutil.net_if_addrs().values() for entry in entries]
    return names + [
        entry.address for entry in interfaces if entry.family in (socket.AF_INET, socket.AF_INET6)
    ]


def _as_browsers_write(name: str) -> str:
    return f"[{name.lower()}]" if ":" in name else name.lower()

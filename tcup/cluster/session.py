"""Starts a private Ray on this machine, or joins a cluster, for the length of a sweep."""

import logging
import os
import secrets
import signal
import socket
import sys
import tempfile
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from tcup.cluster import ray_internals
from tcup.errors import InputError, TcupError
from tcup.execution.capacity import Requests, this_machine
from tcup.patching import environment, patched

if TYPE_CHECKING:
    from tcup.cluster.admission import Cluster

# Ray adds about 67 characters for its sockets, whose paths may have 103.
_LONGEST_TEMP_FOLDER = 22


def cluster_address(address: str | None) -> str | None:
    """The cluster to join, or None for a private Ray. A Ray job names its cluster in RAY_ADDRESS."""
    source = "--address" if address else "RAY_ADDRESS"
    address = (address or os.environ.get("RAY_ADDRESS") or "local").strip()
    if address == "local":
        return None
    if "://" in address:
        raise InputError(
            f"{source}: a sweep's driver runs on the cluster, so it takes `auto` or the head's HOST:PORT, "
            "not a URL; from another machine, send the command with `ray job submit`"
        )
    if address != "auto":
        host, _, port = address.rpartition(":")
        if not host or not port.isdecimal() or int(port) > 65535:
            raise InputError(f"{source}: expected `auto`, `local` or HOST:PORT, got {address!r}")
        try:  # Ray itself would retry for minutes
            socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
        except OSError as error:
            raise InputError(f"{source}: no Ray cluster answers at {address} ({error})") from None
    return address


@contextmanager
def ray_session(
    address: str | None, requests: Requests, log: Path, say: Callable[[str], None]
) -> Iterator["Cluster"]:
    """Ray, with all that it prints appended to `log`. One that the caller started is used as it is."""
    import ray

    from tcup.cluster.admission import Cluster

    address = cluster_address(address)
    with ExitStack() as stack:
        roomy = len(tempfile.gettempdir()) <= _LONGEST_TEMP_FOLDER or os.name == "nt"
        folder = tempfile.TemporaryDirectory(
            prefix="tcup-", dir=None if roomy else "/tmp", ignore_cleanup_errors=True
        )
        scratch = Path(stack.enter_context(folder))
        stack.enter_context(_ray_output_to(log))
        embedded = address is None and not ray.is_initialized()
        if embedded:
            stack.enter_context(environment(_local_variables()))
            stack.enter_context(ray_internals.fresh_auth_token())
        if not ray.is_initialized():
            stack.callback(ray.shutdown)
            try:
                with _signal_handlers_kept():
                    if address:
                        ray.init(address=address)
                    else:
                        ray_internals.start_local(this_machine(requests), scratch)
            except Exception as error:  # Ray raises a plain Exception when a node does not come up
                if address and isinstance(error, ConnectionError):
                    raise InputError(f"--address {address}: {error}") from None
                doing = f"join the Ray cluster at {address}" if address else "start Ray"
                raise TcupError(f"cannot {doing}: {error} (see {log})") from None
        yield Cluster(requests, scratch, say, embedded)


def _local_variables() -> dict[str, str]:
    """What Ray's processes inherit, so that they stay on loopback and out of the home folder."""
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    return {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),  # or Ray writes one to ~/.ray
        # At Ray's own niceness of 15, training all but stops beside any other busy process.
        "RAY_worker_niceness": os.environ.get("RAY_worker_niceness", "0"),  # noqa: SIM112
        "PYTHONBREAKPOINT": os.environ.get("PYTHONBREAKPOINT", ""),  # to be restored: Ray overwrites it
        "GLOO_SOCKET_IFNAME": loopback,
        "NCCL_SOCKET_IFNAME": loopback,
        # Workers find a user's trainable wherever the driver does.
        "PYTHONPATH": os.pathsep.join(os.path.abspath(folder) for folder in sys.path),
    }


@contextmanager
def _signal_handlers_kept() -> Iterator[None]:
    """`ray.init` takes over SIGTERM, to exit at once."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)


@contextmanager
def _ray_output_to(log: Path) -> Iterator[None]:
    """Divert Ray's loggers, its warnings and what workers print, and leave stdout and stderr alone."""
    import ray.tune  # noqa: F401  It sets up its loggers when first imported.

    log.parent.mkdir(parents=True, exist_ok=True)
    handler = _LogFile(log, encoding="utf-8", errors="backslashreplace")
    handler.setFormatter(logging.Formatter("%(asctime)s %(name)s: %(message)s"))

    def write(source: str, text: str) -> None:
        handler.handle(logging.makeLogRecord({"name": source, "msg": text}))

    with ExitStack() as stack:
        stack.callback(handler.close)
        for logger in map(logging.getLogger, ("ray", "ray.tune", "ray.train", "ray.data")):
            stack.enter_context(patched(logger, handlers=[handler], propagate=False))
        stack.enter_context(ray_internals.worker_output_to(write))
        stack.enter_context(patched(warnings, showwarning=lambda text, *_, **__: write("warning", str(text))))
        yield


class _LogFile(logging.FileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """On a full disk, lose the line and spare the terminal a traceback for each."""

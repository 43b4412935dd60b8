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
from contextlib import ExitStack, closing, contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from tcup.cluster import ray_internals
from tcup.cluster.deaths import RayDied
from tcup.errors import InputError, TcupError
from tcup.execution.capacity import Requests, this_machine
from tcup.patching import environment, patched

if TYPE_CHECKING:
    from tcup.cluster.nodes import Cluster

# Ray adds about 67 characters for its sockets, whose paths may have 103.
_LONGEST_TEMP_FOLDER = 22


def is_connected() -> bool:
    """Whether the caller has called `ray.init`. Asking imports nothing."""
    ray = sys.modules.get("ray")
    if ray and ray.util.client.ray.is_connected():
        raise InputError(
            "a sweep's driver runs on the cluster, and this process is only a Ray Client (ray://) of it; "
            "send the command with `ray job submit`"
        )
    return bool(ray and ray.is_initialized())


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

    from tcup.cluster.nodes import Cluster

    borrowed = is_connected()
    address = None if borrowed else cluster_address(address)
    with ExitStack() as stack:
        roomy = len(tempfile.gettempdir()) <= _LONGEST_TEMP_FOLDER or os.name == "nt"
        folder = tempfile.TemporaryDirectory(
            prefix="tcup-", dir=None if roomy else "/tmp", ignore_cleanup_errors=True
        )
        scratch = Path(stack.enter_context(folder))
        stack.enter_context(_ray_output_to(log))
        embedded = address is None and not borrowed
        if embedded:
            stack.enter_context(environment(_local_variables()))
            stack.enter_context(ray_internals.fresh_auth_token())
        if borrowed:
            stack.enter_context(_left_as_found())
        else:
            stack.callback(ray.shutdown)
            try:
                with _signal_handlers_kept():
                    if address:
                        # From a project's root, uv gives every node the project's environment.
                        with (
                            nullcontext()
                            if os.path.exists("pyproject.toml")
                            else ray_internals.without_uv_hook()
                        ):
                            ray.init(address=address)
                    else:
                        stack.enter_context(ray_internals.local_ray(this_machine(requests), scratch))
            except Exception as error:  # Ray raises a plain Exception when a node does not come up
                _keep_last_words(scratch)
                if address and isinstance(error, ConnectionError):
                    raise InputError(f"--address {address}: {error}") from None
                doing = f"join the Ray cluster at {address}" if address else "start Ray"
                raise TcupError(f"cannot {doing}: {error} (see {log})") from None
        try:
            with closing(Cluster(requests, scratch, say, embedded)) as cluster:
                yield cluster
        except RayDied:
            _keep_last_words(scratch)
            raise


@contextmanager
def _left_as_found() -> Iterator[None]:
    """The caller's Ray outlives the sweep, and so would the workers of one that is interrupted."""
    import ray
    from ray.util.placement_group import PlacementGroup

    before = ray_internals.reservations_of_this_job()
    try:
        yield
    except RayDied:
        ray.shutdown()  # Ray would end a process that stays connected, notebook and all.
        raise
    finally:
        for name in ray_internals.reservations_of_this_job() - before if ray.is_initialized() else ():
            ray.util.remove_placement_group(PlacementGroup(ray.PlacementGroupID.from_hex(name)))


def _keep_last_words(scratch: Path) -> None:
    """A private Ray's own logs go with its folder."""
    for name in ("raylet.*", "gcs_server.*", "*agent.err"):
        for file in scratch.glob(f"session_latest/logs/{name}"):
            lines = [
                line for line in file.read_text("utf-8", "replace").splitlines() if "[state-dump]" not in line
            ]
            logging.getLogger("ray").error("The end of %s:\n%s", file.name, "\n".join(lines[-20:]))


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
    def handleError(self, storage: logging.LogRecord) -> None:
        """On a full disk, lose the line and spare the terminal a traceback for each."""

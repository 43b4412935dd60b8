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
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any
from unittest.mock import patch

from tcup.errors import InputError, TcupError
from tcup.execution.capacity import Requests, this_machine

if TYPE_CHECKING:
    from tcup.cluster.admission import Cluster

# Ray adds about 67 characters for its sockets, whose paths may have 103.
_LONGEST_TEMP_FOLDER = 22

PATIENCE = {"agent_register_timeout_ms": 300_000, "worker_register_timeout_seconds": 300}
"""Ray's own limits are too short for a machine that is busy with other work."""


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
        stack.enter_context(_chatter_to(log))
        embedded = address is None and not ray.is_initialized()
        if embedded:
            stack.enter_context(_private_environment())
        if not ray.is_initialized():
            stack.callback(ray.shutdown)
            try:
                with _signal_handlers_kept():
                    if address:
                        ray.init(address=address)
                    else:
                        _start(requests, scratch)
            except Exception as error:  # Ray raises a plain Exception when a node does not come up
                if address and isinstance(error, ConnectionError):
                    raise InputError(f"--address {address}: {error}") from None
                doing = f"join the Ray cluster at {address}" if address else "start Ray"
                raise TcupError(f"cannot {doing}: {error} (see {log})") from None
        yield Cluster(requests, scratch, say, embedded)


def _start(requests: Requests, scratch: Path) -> None:
    import ray
    from ray._private.node import Node

    machine = this_machine(requests)
    # Even without a dashboard Ray starts its API server, whose one remaining job is to ask the cloud
    # metadata addresses where it runs, and Ray has no switch for that. One machine needs no autoscaler
    # and no metrics agent either, and each of the three costs seconds of CPU.
    with (
        patch.object(Node, "start_api_server"),
        patch.object(Node, "start_monitor"),
        without_waiting_for_agents(),
        _with_a_gcs_that_outlives_sigterm(),
        patch("ray._private.utils.get_dashboard_dependency_error", return_value=ImportError("not wanted")),
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
    ):
        ray.init(
            address="local",
            num_cpus=int(machine.cpus),
            num_gpus=int(machine.gpus),
            include_dashboard=False,
            object_store_memory=100 << 20,  # data and checkpoints travel through the sweep's folder
            _temp_dir=str(scratch),
            _system_config={"enable_metrics_collection": False, **PATIENCE},
        )


def without_waiting_for_agents() -> AbstractContextManager[Any]:
    """Have a starting node know its agents' ports. It aborts if they take 15 seconds to report them."""
    from ray import _raylet
    from ray._private.node import Node

    start_raylet = Node.start_raylet

    def start(node: Any, *arguments: Any, **options: Any) -> None:
        ports = {"metrics_agent_port": -1, "metrics_export_port": -1}  # not in use
        with ExitStack() as probes:
            for name in ("runtime_env_agent_port", "dashboard_agent_listen_port"):
                ports[name] = probes.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
                setattr(node._ray_params, name, ports[name])
        for name, port in ports.items():
            _raylet.persist_port(node.get_session_dir_path(), node.node_id, name, port)  # type: ignore[attr-defined]
        start_raylet(node, *arguments, **options)

    return patch.object(Node, "start_raylet", start)


def _with_a_gcs_that_outlives_sigterm() -> AbstractContextManager[Any]:
    """`timeout`, Slurm and systemd signal every process. Without its GCS, a driver hangs and then aborts."""
    from ray._private.node import Node

    start_gcs_server = Node.start_gcs_server

    def start(node: Any) -> None:
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})  # the child inherits it
        try:
            start_gcs_server(node)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    return patch.object(Node, "start_gcs_server", start) if os.name == "posix" else nullcontext()


@contextmanager
def _private_environment() -> Iterator[None]:
    """What Ray's processes inherit, so that they stay on loopback and out of the home folder."""
    from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

    loopback = "lo0" if sys.platform == "darwin" else "lo"
    variables = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),  # or Ray writes one to ~/.ray
        # At Ray's own niceness of 15, training all but stops beside any other busy process.
        "RAY_worker_niceness": os.environ.get("RAY_worker_niceness", "0"),  # noqa: SIM112
        "GLOO_SOCKET_IFNAME": loopback,
        "NCCL_SOCKET_IFNAME": loopback,
        # Workers find a user's trainable wherever the driver does.
        "PYTHONPATH": os.pathsep.join(os.path.abspath(folder) for folder in sys.path),
    }
    tokens = AuthenticationTokenLoader.instance()
    with patch.dict(os.environ, variables):
        tokens.reset_cache()
        try:
            yield
        finally:
            tokens.reset_cache()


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
def _chatter_to(log: Path) -> Iterator[None]:
    """Divert Ray's loggers, its warnings and what workers print, and leave stdout and stderr alone."""
    import ray.tune  # noqa: F401  It sets up its loggers when first imported.

    log.parent.mkdir(parents=True, exist_ok=True)
    handler = _LogFile(log, encoding="utf-8", errors="backslashreplace")
    handler.setFormatter(logging.Formatter("%(asctime)s %(name)s: %(message)s"))

    def write(source: str, text: str) -> None:
        handler.handle(logging.makeLogRecord({"name": source, "msg": text}))

    def relay(data: dict[str, Any], *_: Any, **__: Any) -> None:
        for line in data.get("lines", ()):
            write(f"({data.get('ip', 'head')} {data.get('pid')})", line)

    with ExitStack() as stack:
        stack.callback(handler.close)
        for name in ("ray", "ray.tune", "ray.train", "ray.data"):
            stack.enter_context(patch.multiple(logging.getLogger(name), handlers=[handler], propagate=False))
        stack.enter_context(patch("ray._private.worker.print_to_stdstream", relay))
        stack.enter_context(patch("ray._private.worker.setup_logger"))
        stack.enter_context(
            patch.object(warnings, "showwarning", lambda message, *_, **__: write("warning", str(message)))
        )
        yield


class _LogFile(logging.FileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """On a full disk, lose the line and spare the terminal a traceback for each."""

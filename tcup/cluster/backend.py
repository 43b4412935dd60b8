"""Runs a sweep on Ray: starts a private one on this machine, or joins a cluster."""

import dataclasses
import gc
import logging
import os
import secrets
import socket
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from tcup.cluster import ray_internals
from tcup.errors import InputError, Interrupted, TcupError
from tcup.execution.capacity import Node, check_machine, has_gpu, this_machine
from tcup.execution.job import WorkerEnv
from tcup.execution.signals import Signals
from tcup.patching import environment, patched
from tcup.scheduler.scheduler import Scheduler
from tcup.spec.spec import Spec

# Ray adds about 71 characters for its sockets, whose paths may have 103.
_LONGEST_TEMP_FOLDER = 18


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
def ray_session(target: Node | str | None, log: Path) -> Iterator[Path]:
    """Ray, with its messages appended to `log`. Gives a temporary folder.

    `target` is the size of a private Ray, the address of a cluster, or None for the Ray that the caller
    started.
    """
    with ExitStack() as stack:
        # Under `uv run`, Ray would have uv build an environment in a copy of the working folder. That is
        # right only for a cluster, and from a project's root. Ray reads this when it is imported.
        if not (isinstance(target, str) and os.path.exists("pyproject.toml")):
            stack.enter_context(environment({"RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}))
        import ray

        roomy = len(tempfile.gettempdir()) <= _LONGEST_TEMP_FOLDER or os.name == "nt"
        folder = tempfile.TemporaryDirectory(
            prefix="tcup-", dir=None if roomy else "/tmp", ignore_cleanup_errors=True
        )
        scratch = Path(stack.enter_context(folder))
        stack.enter_context(_ray_messages_to(log))
        if target is None:
            stack.enter_context(_left_as_found())
        else:
            stack.callback(_leave_ray)
            try:
                if isinstance(target, Node):
                    stack.enter_context(environment(_private_variables(scratch)))
                    _start_private_ray(target)
                else:
                    ray.init(address=target, configure_logging=False, log_to_driver=False)
            except Exception as error:  # Ray raises a plain Exception when a node does not come up
                if isinstance(target, str) and isinstance(error, ConnectionError):
                    raise InputError(f"--address {target}: {error}") from None
                doing = "start Ray" if isinstance(target, Node) else f"join the Ray cluster at {target}"
                raise TcupError(f"cannot {doing}: {error} (see {log})") from None
        yield scratch


def _leave_ray() -> None:
    """Tune's objects call Ray as they are collected. On another thread, during a shutdown, that is fatal."""
    import ray

    was_collecting = gc.isenabled()
    gc.disable()
    try:
        ray.shutdown()
    finally:
        gc.collect()  # They must not meet the next Ray either.
        if was_collecting:
            gc.enable()


def _start_private_ray(machine: Node) -> None:
    import ray

    # Otherwise Ray writes a token to the home folder. It reads the token once, so this one must stay.
    if not ("RAY_AUTH_TOKEN_PATH" in os.environ or os.path.exists(os.path.expanduser("~/.ray/auth_token"))):
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    with ray_internals.calling_nobody():
        ray.init(
            address="local",
            num_cpus=int(machine.cpus),
            num_gpus=int(machine.gpus),
            include_dashboard=False,
            object_store_memory=100 << 20,  # data and checkpoints travel through the sweep's folder
            configure_logging=False,
            log_to_driver=False,
        )


def _private_variables(scratch: Path) -> dict[str, str]:
    """What Ray's processes inherit, so that they stay on loopback and in `scratch`."""
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    defaults = {f"RAY_{name}": str(value) for name, value in ray_internals.PATIENCE.items()} | {
        # At Ray's own niceness of 15, training all but stops beside any other busy process.
        "RAY_worker_niceness": "0",
        "PYTHONBREAKPOINT": "",  # so that it is restored: Ray overwrites it
    }
    return {name: os.environ.get(name, value) for name, value in defaults.items()} | {
        "RAY_TMPDIR": str(scratch),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_enable_metrics_collection": "0",
        "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "1",  # A worker without a GPU then sees none.
        "GLOO_SOCKET_IFNAME": loopback,
        "NCCL_SOCKET_IFNAME": loopback,
        # Workers find a user's trainable wherever the driver does.
        "PYTHONPATH": os.pathsep.join(os.path.abspath(folder) for folder in sys.path),
    }


@contextmanager
def _left_as_found() -> Iterator[None]:
    """The caller's Ray outlives the sweep, and so would the reservations of a sweep that is interrupted."""
    import ray
    from ray.util.placement_group import PlacementGroup

    def reservations() -> set[str]:
        # Ray's table does not say whose they are, but a group's id ends with its job's.
        job, groups = ray.get_runtime_context().get_job_id(), ray.util.placement_group_table()
        return {name for name, group in groups.items() if name.endswith(job) and group["state"] != "REMOVED"}

    before = reservations()
    try:
        yield
    finally:
        for name in reservations() - before if ray.is_initialized() else ():
            ray.util.remove_placement_group(PlacementGroup(ray.PlacementGroupID.from_hex(name)))


@contextmanager
def _ray_messages_to(log: Path) -> Iterator[None]:
    import ray.tune  # noqa: F401  It sets up its loggers when first imported.

    log.parent.mkdir(parents=True, exist_ok=True)
    handler = _LogFile(log, encoding="utf-8", errors="backslashreplace")
    handler.setFormatter(logging.Formatter("%(asctime)s %(name)s: %(message)s"))
    with ExitStack() as stack:
        stack.callback(handler.close)
        for logger in map(logging.getLogger, ("ray", "ray.tune", "ray.train", "ray.data")):
            stack.enter_context(patched(logger, handlers=[handler], propagate=False))
        yield


class _LogFile(logging.FileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """On a full disk, lose the line and spare the terminal a traceback for each."""


logger = logging.getLogger(__name__)

_HUNG_SECONDS = 50
_TOKEN = ".shared-"


class RayBackend:
    stops_at_once = False

    def __init__(self, spec: Spec, address: str | None) -> None:
        """Refuses a request that is known not to fit, before anything is written."""
        self.spec = spec
        self._target: Node | str | None = None
        if is_connected():
            from tcup.cluster.nodes import check_present_nodes

            if address in (None, "local"):
                check_present_nodes(spec)
        elif cluster := cluster_address(address):
            self._target = cluster
        else:
            self.spec = spec.placed(has_gpu)
            check_machine(self.spec.stage_resources())
            self._target = this_machine(self.spec.stage_resources())

    def run(self, scheduler: Scheduler) -> None:
        log, is_private = scheduler.storage.logs() / "ray.log", isinstance(self._target, Node)
        env = dataclasses.replace(scheduler.plan.worker_env(remote=True), log=log)
        with _ended_if_ray_hangs(scheduler.signals), ray_session(self._target, log) as scratch:
            from tcup.cluster.nodes import Cluster, RayDied
            from tcup.cluster.tune import run_on_tune

            scheduler.signals.install_handlers()
            try:
                with closing(Cluster(is_private)) as cluster:
                    if is_private:
                        return run_on_tune(scheduler, cluster, env, scratch)
                    cluster.refuse_impossible(cluster.requests(self.spec))
                    with _through_the_folder(env, scheduler) as shared:
                        return run_on_tune(scheduler, cluster, shared, scratch)
            except RayDied as death:
                _leave_ray()  # Ray would end a process that stays connected, notebook and all.
                if not scheduler.stopping():  # Slurm and `timeout` signal Ray's processes too.
                    scheduler.stop("error", TcupError(f"{death}; see {log}"))


@contextmanager
def _ended_if_ray_hangs(signals: Signals) -> Iterator[None]:
    """A signal that also reaches Ray may end it during a call. That blocks for a minute, and exits with 1.

    The sweep's folder is whole at any moment, so the process ends first, with the signal's own code.
    """
    left = threading.Event()

    def watch() -> None:
        while not (number := signals.received()):
            if left.wait(1):
                return
        if not left.wait(_HUNG_SECONDS):
            logger.error("%s", stop := Interrupted(number))
            os._exit(stop.exit_code)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        left.set()


@contextmanager
def _through_the_folder(env: WorkerEnv, scheduler: Scheduler) -> Iterator[WorkerEnv]:
    """Other nodes' workers show that they share the sweep's folder, and get the corpus from there."""
    storage, token = scheduler.storage, _TOKEN + secrets.token_hex(8)
    for name in storage.store.names():
        if name.startswith(_TOKEN):  # A killed driver's
            storage.store.delete(name)
    storage.put_data(scheduler.plan.data.folder)
    storage.store.write(token, b"")
    yield dataclasses.replace(env, data=None, token=token)
    storage.store.delete(token)

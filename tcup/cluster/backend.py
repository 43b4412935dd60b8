"""The backend that runs a sweep's jobs on Ray: a private one on this machine, or a cluster."""

import dataclasses
import secrets
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager

from tcup.cluster.session import cluster_address, is_connected, ray_session
from tcup.errors import TcupError
from tcup.execution.capacity import Node, check_machine, has_gpu, this_machine
from tcup.execution.job import WorkerEnv
from tcup.scheduler.scheduler import Scheduler
from tcup.spec.spec import Spec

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
        with ray_session(self._target, log) as scratch:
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
                sys.modules[
                    "ray"
                ].shutdown()  # Ray would end a process that stays connected, notebook and all.
                if not scheduler.stopping():  # Slurm and `timeout` signal Ray's processes too.
                    scheduler.stop("error", TcupError(f"{death}; see {log}"))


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

"""Runs a sweep's jobs on Ray: a private one on this machine, or a cluster."""

import gc
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING

from tcup.cluster.deaths import RayDied
from tcup.cluster.ray_internals import seconds_until_killed
from tcup.cluster.session import cluster_address, is_connected, ray_session
from tcup.credentials import without_credentials
from tcup.execution.capacity import check_machine, has_gpu
from tcup.execution.job import Job, StageFailure
from tcup.execution.watch import Watch
from tcup.execution.workplace import StartFailure, Workplace
from tcup.scheduler.plan import Setup
from tcup.scheduler.scheduler import Planner
from tcup.spec.spec import Spec

if TYPE_CHECKING:
    from tcup.cluster.nodes import Cluster


def checked_for_ray(spec: Spec, address: str | None) -> Spec:
    """Refuse a request that is known not to fit, before anything is written."""
    if is_connected():
        if address in (None, "local"):
            from tcup.cluster.nodes import check_present_nodes

            check_present_nodes(spec)
    elif cluster_address(address) is None:
        spec = spec.placed(has_gpu)
        check_machine(spec.stage_resources())
    return spec


class RayLaunch:
    def __init__(self, setup: Setup, address: str | None, say: Callable[[str], None]) -> None:
        self._setup, self._address, self._say = setup, address, say
        self._workplace = Workplace.of(setup.spec, setup.config.functions)
        self._launched: set[str] = set()
        self._false_starts: Counter[str] = Counter()

    def __call__(self, planner: Planner, watch: Watch) -> None:
        """The sweep's own Ray is started again if it dies. Anyone else's is theirs to start."""
        spec, log = self._setup.spec, planner.storage.logs() / "ray.log"
        watch.end_within(seconds_until_killed())
        is_own = not is_connected() and cluster_address(self._address) is None
        for restarts_left in range(spec.retries if is_own else 0, -1, -1):
            try:
                with ray_session(self._address, spec.stage_resources(), log, self._say) as cluster:
                    return self._run(cluster, planner, watch)
            except RayDied as death:
                cause = f"{death} (see {log})" if is_own else str(death)
            gc.collect()  # Tune's objects call Ray as they go, and must not meet the next one.
            if watch.stopping():  # A scheduler signals Ray's processes too.
                return None
            if restarts_left:
                self._say(f"{cause}. Starting another Ray; the stages go on from their checkpoints.")
        return planner.halt(cause)

    def _run(self, cluster: "Cluster", planner: Planner, watch: Watch) -> None:
        from tcup.cluster.tune import run_on_tune

        spec, data, storage = self._setup.spec, self._setup.data.folder, planner.storage
        while self._launched:  # By now the workers of a Ray that died are gone too.
            planner.finished(self._launched.pop())
        if not cluster.embedded:
            planner.requests = cluster.requests = spec.placed(cluster.has_gpu).stage_resources()
        cluster.admit(storage.store, watch.stopping)
        if cluster.embedded:
            planner.data = data
        else:
            storage.put_data(data)
        on_cards = spec.placed(lambda: True).stage_resources()

        def next_job() -> Job | None:
            # `gpus: auto` also takes the cards of nodes that join later.
            if not cluster.embedded and planner.requests != on_cards and cluster.adopt(on_cards):
                planner.requests = on_cards
            if job := planner.next_job(spec.concurrency or cluster.slots(), cluster.room()):
                self._launched.add(job.key)
            return job

        def finished(key: str, failure: StageFailure | StartFailure | None) -> None:
            if failure:
                cluster.recount()  # If all of Ray is going down, the stage is not to blame.
            self._launched.remove(key)
            if isinstance(failure, StartFailure):
                self._false_starts[key] += 1
                if self._false_starts[key] > spec.retries and not watch.stopping():
                    planner.halt(without_credentials(f"a worker cannot start: {failure}"))
                failure = None
            else:
                del self._false_starts[key]
            planner.finished(key, failure)

        if not watch.stopping():
            run_on_tune(planner, cluster, self._workplace, next_job, finished, watch.abandon)

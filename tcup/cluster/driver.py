"""Runs a sweep's jobs on Ray: a private one on this machine, or a cluster."""

from collections.abc import Callable

from tcup.execution.driver import Setup
from tcup.execution.job import Job
from tcup.execution.planner import Planner
from tcup.execution.watch import Watch


def launch_on_ray(
    setup: Setup, address: str | None, say: Callable[[str], None], planner: Planner, watch: Watch
) -> None:
    from tcup.cluster.session import ray_session

    spec, record = setup.spec, planner.record
    with ray_session(address, spec.stage_resources(), record.logs() / "ray.log", say) as cluster:
        from tcup.cluster.tuning import run_on_tune

        if not cluster.embedded:
            planner.requests = cluster.requests = spec.placed(cluster.has_gpu).stage_resources()
        cluster.admit(record.store, watch.stopping)
        if cluster.embedded:
            planner.data = setup.data.folder
        else:
            record.put_data(setup.data.folder)
        on_cards = spec.placed(lambda: True).stage_resources()

        def next_job() -> Job | None:
            # `gpus: auto` also takes the cards of nodes that join later.
            if not cluster.embedded and planner.requests != on_cards and cluster.adopt(on_cards):
                planner.requests = on_cards
            return planner.next_job(spec.concurrency or cluster.slots(), cluster.room())

        if not watch.stopping():
            run_on_tune(planner, next_job, cluster.scratch, watch.abandon)

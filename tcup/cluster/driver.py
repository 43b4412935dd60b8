"""Drives a sweep on Ray until its trials are done, its time is spent, or a signal comes."""

from collections.abc import Callable, Sequence

from tcup.execution.driver import Setup, driving, raise_if_failed
from tcup.execution.interrupts import Interrupt, catch_interrupts
from tcup.execution.planner import Planner
from tcup.record.lease import Lease
from tcup.record.listener import Listener
from tcup.record.record import Record

GRACE_SECONDS = 10
"""How long an interrupted sweep waits for its stages to reach their next checkpoint."""


def drive_on_ray(
    setup: Setup,
    address: str | None,
    retry_failed: bool,
    listeners: Callable[[Record], Sequence[Listener]],
    say: Callable[[str], None],
) -> None:
    with catch_interrupts(at_once=False) as interrupt, driving(setup) as (record, lease):
        work = setup.work(record.snapshot(), retry_failed)
        planner = Planner(record, work, listeners(record))
        try:
            watch = _Watch(planner, interrupt, lease, setup.spec.time_budget, say)
            if not watch.stopping() and planner.has_work():
                _run_on_ray(setup, planner, address, watch, say)
        finally:
            snapshot = planner.close()
    raise_if_failed(planner, snapshot, list(snapshot.trials.values()))
    if planner.exhausted and work.trials:
        say(f"The space has only {len(snapshot.trials)} different configurations, and all have been tried.")


def _run_on_ray(
    setup: Setup, planner: Planner, address: str | None, watch: "_Watch", say: Callable[[str], None]
) -> None:
    from tcup.cluster.session import ray_session

    spec, record = setup.spec, planner.record
    with ray_session(address, spec.stage_resources(), record.logs() / "ray.log", say) as cluster:
        from tcup.cluster.tuning import run_on_tune

        cluster.admit(record.store, watch.stopping)
        if cluster.embedded:
            planner.data = setup.data.folder
        else:
            record.put_data(setup.data.folder)
        if not watch.stopping():
            run_on_tune(planner, lambda: spec.concurrency or cluster.slots(), cluster.scratch, watch.abandon)


class _Watch:
    """Stops the planner at a signal, or when the time budget is spent."""

    def __init__(
        self,
        planner: Planner,
        interrupt: Interrupt,
        lease: Lease,
        budget: float | None,
        say: Callable[[str], None],
    ) -> None:
        self._planner = planner
        self._interrupt = interrupt
        self._lease = lease
        self._budget = budget
        self._say = say

    def stopping(self) -> bool:
        if not self._planner.stopping:
            if self._interrupt.number:
                self._planner.stop()
                self._say(
                    f"Stopping at the next checkpoint, or in {GRACE_SECONDS} s. Ctrl-C again stops now."
                )
            elif self._budget is not None and self._lease.seconds() >= self._budget:
                self._planner.stop()
                self._say(f"The time_budget of {self._budget:g} s is spent. Raise it to go on.")
        return self._planner.stopping

    def abandon(self) -> bool:
        """Whether to leave without waiting for the running stages."""
        return self.stopping() and self._interrupt.seconds_ago() > GRACE_SECONDS

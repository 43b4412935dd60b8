"""One run of a driver, from checking the folder to the last stage."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tcup.core.configuration import Configuration
from tcup.core.entries import FINISHED, Header, Trial
from tcup.core.lease import Lease
from tcup.core.listener import Listener
from tcup.core.opening import describe, drive, find_record, refuse_changes
from tcup.core.record import Record
from tcup.core.snapshot import Snapshot
from tcup.core.spec import Spec
from tcup.core.store import Store, open_store
from tcup.core.trainable import Data
from tcup.errors import TcupError
from tcup.sweep.in_process import run_in_process
from tcup.sweep.interrupts import Interrupt, catch_interrupts
from tcup.sweep.planner import Planner, Work
from tcup.sweep.proposals import FixedTrials, Proposer

DEFAULT_TRIALS = 16
GRACE_SECONDS = 10
"""How long an interrupted sweep waits for its stages to reach their next checkpoint."""

Location = str | os.PathLike[str]


@dataclass(frozen=True)
class Setup:
    """A spec, its corpus and its folder, found to go together. Nothing has been written yet."""

    spec: Spec
    data: Data
    store: Store
    header: Header
    earlier: Record | None
    reuse: Sequence[Record]

    @classmethod
    def check(cls, spec: Spec, source: Location | None, out: Location, reuse: Sequence[Location]) -> "Setup":
        store = open_store(out)
        earlier = find_record(store)
        others = [Record.open(location) for location in reuse]
        path = None if source is None else Path(source).expanduser()
        data = spec.method.prepare(path, spec.data_settings())
        header = describe(spec, data, path)
        if earlier:
            refuse_changes(earlier, header)
        return cls(spec, data, store, header, earlier, others)

    def work(self, snapshot: Snapshot, retry_failed: bool = False) -> Work:
        spec = self.spec
        proposer: Proposer
        if spec.searches:
            from tcup.sweep.search import Search

            open_ended = spec.time_budget is not None or spec.sampler == "grid"
            proposer, trials = Search(spec, snapshot), spec.trials or (None if open_ended else DEFAULT_TRIALS)
        else:
            proposer, trials = FixedTrials(spec.variant_trials()), None
        return Work(spec, proposer, trials, spec.searches, self.reuse, retry_failed)


@contextmanager
def _driving(setup: Setup) -> Iterator[tuple[Record, Lease]]:
    try:
        with drive(setup.store, setup.header) as held:
            yield held
    except OSError as error:
        raise TcupError(_stopped(f"cannot write to {setup.store.location}: {error}")) from error


def _stopped(trouble: str) -> str:
    return f"{trouble}\nWhat was done is kept, and the same command goes on from there."


def drive_here(
    setup: Setup, configuration: Configuration, listeners: Sequence[Listener]
) -> tuple[Record, Snapshot, Trial]:
    """Run one configuration in this process."""
    with catch_interrupts(at_once=True), _driving(setup) as (record, _):
        work = Work(setup.spec, FixedTrials([configuration]), None, reuse=setup.reuse, retry_failed=True)
        planner = Planner(record, work, listeners)
        planner.data = setup.data.folder
        try:
            run_in_process(planner)
        finally:
            snapshot = planner.close()
    keys = configuration.stage_keys(setup.spec.method, record.header)
    trial = next(trial for trial in snapshot.trials.values() if trial.stages == keys)
    _raise_if_failed(planner, snapshot, [trial])
    return record, snapshot, trial


def drive_on_ray(
    setup: Setup,
    address: str | None,
    retry_failed: bool,
    listeners: Callable[[Record], Sequence[Listener]],
    say: Callable[[str], None],
) -> None:
    with catch_interrupts(at_once=False) as interrupt, _driving(setup) as (record, lease):
        work = setup.work(record.snapshot(), retry_failed)
        planner = Planner(record, work, listeners(record))
        try:
            watch = _Watch(planner, interrupt, lease, setup.spec.time_budget, say)
            if not watch.stopping() and planner.has_work():
                _run_on_ray(setup, planner, address, watch, say)
        finally:
            snapshot = planner.close()
    _raise_if_failed(planner, snapshot, list(snapshot.trials.values()))
    if planner.exhausted and work.trials:
        say(f"The space has only {len(snapshot.trials)} different configurations, and all have been tried.")


def _run_on_ray(
    setup: Setup, planner: Planner, address: str | None, watch: "_Watch", say: Callable[[str], None]
) -> None:
    from tcup.sweep.ray_session import ray_session

    spec, record = setup.spec, planner.record
    with ray_session(address, spec.stage_resources(), record.logs() / "ray.log", say) as cluster:
        from tcup.sweep.tuning import run_on_tune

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


def _raise_if_failed(planner: Planner, snapshot: Snapshot, trials: Sequence[Trial]) -> None:
    failed = [trial for trial in trials if snapshot.state(trial) == "failed"]
    finished = [trial for trial in trials if snapshot.state(trial) in FINISHED]
    if failed and len(failed) == len(finished):
        causes = {snapshot.error(trial): trial.id for trial in reversed(failed)}
        lines = [f"  trial {number}, {cause}" for cause, number in reversed(causes.items())]
        more = f"`tcup status {planner.record.store.location} --trace` shows where."
        raise TcupError("\n".join([f"{planner.trouble or 'no trial succeeded'}:", *lines[:5], more]))
    if planner.trouble:
        raise TcupError(_stopped(planner.trouble))

"""One run of a driver, from checking the folder to the last stage."""

import dataclasses
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tcup.credentials import without_credentials
from tcup.errors import InputError, TcupError
from tcup.execution.runner import store_fault
from tcup.execution.signals import Interrupt, catch_interrupts
from tcup.execution.watch import Watch
from tcup.execution.work import Work
from tcup.protocol.trainable import Data
from tcup.scheduler.local import run_in_process
from tcup.scheduler.scheduler import Planner
from tcup.search.proposals import FixedTrials, Proposer
from tcup.spec.spec import Configuration, Spec
from tcup.storage.environment import source_digest
from tcup.storage.lease import Lease
from tcup.storage.locations import Location, open_store
from tcup.storage.opening import continued, describe, drive, find_storage
from tcup.storage.schema import FINISHED, SweepConfig, Trial
from tcup.storage.state import Listener, SweepState
from tcup.storage.stores import Store
from tcup.storage.sweep import SweepStorage
from tcup.storage.warm_start import with_warm_start

DEFAULT_TRIALS = 16


@dataclass(frozen=True)
class Setup:
    """A spec, its corpus and its folder, found to go together. Nothing has been written yet."""

    spec: Spec
    data: Data
    store: Store
    config: SweepConfig
    earlier: SweepStorage | None
    reuse: Sequence[SweepStorage]
    source: str | None
    """The hash of the plug-in's code."""
    revise: bool = False

    @classmethod
    def check(
        cls,
        spec: Spec,
        source: Location | None,
        out: Location,
        reuse: Sequence[Location],
        revise: bool = False,
    ) -> "Setup":
        store = open_store(out)
        earlier = find_storage(store)
        others = [SweepStorage.open(location) for location in reuse]
        path = None if source is None else Path(source).expanduser()
        data = spec.method.prepare(path, spec.data_settings())
        data = dataclasses.replace(data, folder=Path(data.folder).absolute())
        if store.folder == data.folder.resolve():
            raise InputError(
                f"--out {out}: is the data's own folder; choose another, which may lie inside it"
            )
        config, origins = with_warm_start(describe(spec, data, path), earlier)
        if earlier:
            config = continued(earlier, config, revise)
        code = source_digest(spec.method)
        for storage in filter(None, (earlier, *others)) if code else ():
            _warn_of_changed_code(storage, spec, code)
        return cls(spec, data, store, config, earlier, [*others, *origins], code, revise)

    def work(self, state: SweepState, retry_failed: bool = False) -> Work:
        spec = self.spec
        proposer: Proposer
        if spec.searches:
            from tcup.search.searcher import Search

            open_ended = spec.time_budget or spec.stop_after or spec.sampler == "grid"
            proposer = Search(spec, state, [other.read() for other in self.reuse])
            trials = spec.trials or (None if open_ended else DEFAULT_TRIALS)
        else:
            proposer, trials = FixedTrials(spec.variant_trials()), None
        return Work(spec, proposer, trials, spec.searches, self.reuse, retry_failed, self.source)


def _warn_of_changed_code(storage: SweepStorage, spec: Spec, source: str | None) -> None:
    stages = storage.read().stages.values() if storage.config.spec["trainable"] == spec.trainable else ()
    if stale := sum(any(each.source != source for each in run.made_by) for run in stages):
        warnings.warn(
            f"the code of {spec.trainable} has changed since it trained {stale} of the stages in "
            f"{storage.store.location}, and their results are used as they are. If the change affects "
            "them, raise the stage's `version` and choose another --out.",
            stacklevel=1,
        )


@contextmanager
def store_faults() -> Iterator[None]:
    """Whatever the system refuses the driver ends the command with a message."""
    try:
        yield
    except OSError as error:
        cause = _stopped(f"cannot use the sweep's folder: {error}") if store_fault(error) else str(error)
        raise TcupError(without_credentials(cause)) from error


@contextmanager
def driving(setup: Setup) -> Iterator[tuple[SweepStorage, Lease]]:
    with store_faults(), drive(setup.store, setup.config, setup.revise) as held:
        yield held


def _stopped(trouble: str) -> str:
    return f"{trouble}\nWhat was done is kept, and the same command goes on from there."


def drive_sweep(
    setup: Setup,
    launch: Callable[[Planner, Watch], None],
    retry_failed: bool,
    listeners: Callable[[SweepStorage], Sequence[Listener]],
    say: Callable[[str], None],
) -> None:
    """Have `launch` run the planner's jobs until the trials or the time run out, or a signal comes."""
    # A stage in this process cannot be given up after a while, so a signal ends it at once.
    with catch_interrupts(at_once=setup.spec.runs_locally) as interrupt, driving(setup) as (storage, lease):
        work = setup.work(storage.read(), retry_failed)
        planner = Planner(storage, work, listeners(storage), say)
        try:
            heeded = Interrupt() if setup.spec.runs_locally else interrupt
            watch = Watch(planner, heeded, lease, setup.spec.time_budget, say)
            if not watch.stopping() and planner.has_work():
                launch(planner, watch)
            lease.stopped_by = "error" if planner.trouble else watch.cause or planner.limit()
        except BaseException as error:
            lease.stopped_by = (
                "interrupt" if interrupt.number or not isinstance(error, Exception) else "error"
            )
            raise
        finally:
            state = planner.close()
    raise_if_failed(planner, state, list(state.trials.values()))
    if lease.stopped_by == "stop_after":
        say(f"The last {setup.spec.stop_after} trials have not grown the front. Raise stop_after to go on.")
    if (revisions := storage.config.revisions) and revisions[-1].trials == len(state.trials):
        more = " Raise --trials, which counts the earlier ones too." if work.searching else ""
        say(f"No trial has been added since the spec was revised.{more}")
    if planner.exhausted and work.trials:
        say(f"The space has only {len(state.trials)} different configurations, and all have been tried.")


def launch_here(setup: Setup, planner: Planner, watch: Watch) -> None:
    planner.data = setup.data.folder
    run_in_process(planner, watch.stopping)


def drive_here(
    setup: Setup, configuration: Configuration, listeners: Sequence[Listener]
) -> tuple[SweepStorage, SweepState, Trial]:
    """Run one configuration in this process."""
    with catch_interrupts(at_once=True), driving(setup) as (storage, _):
        work = Work(
            setup.spec.model_copy(update={"time_limit": None}),
            FixedTrials([configuration]),
            None,
            reuse=setup.reuse,
            retry_failed=True,
            source=setup.source,
        )
        planner = Planner(storage, work, listeners)
        planner.data = setup.data.folder
        try:
            planner.restore(configuration)
            run_in_process(planner)
        finally:
            state = planner.close()
    keys = planner.index.trial(0, configuration).stages
    trial = next(trial for trial in state.trials.values() if trial.stages == keys)
    raise_if_failed(planner, state, [trial])
    return storage, state, trial


def raise_if_failed(planner: Planner, state: SweepState, trials: Sequence[Trial]) -> None:
    failed = [trial for trial in trials if state.status(trial) == "failed"]
    finished = [trial for trial in trials if state.status(trial) in FINISHED]
    if failed and len(failed) == len(finished):
        causes = {state.error(trial): trial.id for trial in reversed(failed)}
        lines = [f"  trial {number}, {cause}" for cause, number in reversed(causes.items())]
        more = f"`tcup status {planner.storage.store.location} --trace` shows where."
        raise TcupError("\n".join([f"{planner.trouble or 'no trial succeeded'}:", *lines[:5], more]))
    if planner.trouble:
        raise TcupError(_stopped(planner.trouble))

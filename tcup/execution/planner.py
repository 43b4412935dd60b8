"""Decides which stage runs next, and what follows when one ends. It knows nothing of Ray."""

import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tcup.credentials import without_credentials
from tcup.execution.job import Job, StageFailure
from tcup.record.entries import FINISHED, StageRun, Trial
from tcup.record.identity import StageIndex
from tcup.record.listener import Listener
from tcup.record.pareto import Point
from tcup.record.record import Record
from tcup.record.snapshot import Snapshot, checkpoint_name
from tcup.search.halving import rung_points
from tcup.search.proposals import Proposer
from tcup.spec.configuration import Configuration
from tcup.spec.spec import Spec

EARLY_FAILURES = 3
"""If this many first trials fail and none has succeeded, the sweep ends."""
_LOOKAHEAD = 2
"""Open trials for each slot. With more, the sampler would spend its budget before it saw a result."""


@dataclass(frozen=True)
class Work:
    """What one run of a driver is asked to do."""

    spec: Spec
    proposer: Proposer
    trials: int | None
    """The total, with those already in the record. None leaves it to the proposer."""
    searching: bool = False
    reuse: Sequence[Record] = ()
    retry_failed: bool = False
    source: str | None = None
    """The hash of the plug-in's code."""


class Planner:
    """Hands out each stage once its parent is complete, so no worker ever waits for another."""

    def __init__(self, record: Record, work: Work, listeners: Sequence[Listener] = ()) -> None:
        self.record = record
        self.data: Path | None = None
        """The prepared corpus, unless the workers fetch it from the record."""
        self.stopping = False
        self.exhausted = False
        """The proposer has run out."""
        self.trouble: str | None = None
        """Why the sweep cannot go on."""
        self.work = work
        self._listeners = listeners
        self._halving = work.spec.early_stopping if work.searching else None
        found = record.snapshot()
        self.index = StageIndex(work.spec.method, found, [other.snapshot() for other in work.reuse])
        self._trials = dict(found.trials)
        self._stages = dict(found.stages)
        self._view = Snapshot(record.header, self._trials, self._stages)
        self._users: dict[str, list[int]] = defaultdict(list)
        self._taken: set[tuple[str, str | None]] = set()
        self._open: dict[int, Trial] = {}
        self._launched: set[str] = set()
        self._losses: Counter[tuple[str, int | None]] = Counter()
        self._changed: set[int] = set()
        self._rungs: list[dict[str, Point]] = [{} for _ in range(self._halving.rungs if self._halving else 0)]
        self._rungs_changed = self._halving is not None
        self._adopt_stored_trials()

    def _adopt_stored_trials(self) -> None:
        # A sweep that never had a success is run again because its cause has been dealt with.
        retry = self.work.retry_failed or not self._any_success()
        for run in list(self._stages.values()):
            if run.state == "running" or (run.state == "failed" and retry):
                self._write(run.changed(state="pending", error=None, trace=None))
        for trial in self._trials.values():
            self._admit(trial)
            self._note_rungs(self._stages[trial.stages[-1]])
        self._settle()
        self.publish(always=True)

    def snapshot(self) -> Snapshot:
        return Snapshot(self.record.header, dict(self._trials), dict(self._stages))

    @property
    def idle(self) -> bool:
        return not self._launched

    def has_work(self) -> bool:
        return self._ready(slots=1) is not None

    def next_job(self, slots: int) -> Job | None:
        """None when nothing can start now, which is for good if the planner is idle."""
        trial = self._ready(slots) if len(self._launched) < slots else None
        if trial is None:
            return None
        run = self._view.current(trial)
        self._launched.add(run.key)
        self._save_rungs()
        return self._job(trial, run)

    def _ready(self, slots: int) -> Trial | None:
        """The open trial whose stage goes next: the nearest to a result, then the oldest."""
        while not self.stopping:
            waiting = [t for t in self._open.values() if self._view.current(t).key not in self._launched]
            if waiting:
                return max(waiting, key=lambda t: (t.stages.index(self._view.current(t).key), -t.id))
            if len(self._open) >= _LOOKAHEAD * slots or not self._add_trial():
                break
        return None

    def _add_trial(self) -> bool:
        if self.exhausted or (self.work.trials is not None and len(self._trials) >= self.work.trials):
            return False
        number = next(n for n in range(len(self._trials), -1, -1) if n not in self._trials)
        configuration = self.work.proposer.propose(number, self._is_new)
        if configuration is None:
            self.exhausted = True
            return False
        trial = self.index.trial(number, configuration)
        self.record.write_trial(trial)
        self._trials[number] = trial
        for name, key in zip(trial.settings, trial.stages, strict=True):
            if key not in self._stages:
                found = self.record.read_stage(key)
                self._stages[key] = (
                    found if found and found.state in FINISHED else StageRun(key=key, name=name)
                )
        self._admit(trial)
        self._settle()
        return True

    def _is_new(self, configuration: Configuration) -> bool:
        return (self.index.trial(0, configuration).stages[-1], configuration.variant) not in self._taken

    def _admit(self, trial: Trial) -> None:
        self._taken.add((trial.stages[-1], trial.variant))
        self._open[trial.id] = trial
        self._changed.add(trial.id)
        for key in trial.stages:
            self._users[key].append(trial.id)
            if self._stages[key].state == "pending" and key not in self._launched:
                self._reuse(key)

    def _reuse(self, key: str) -> None:
        for source in self.work.reuse:
            run = source.read_stage(key)
            if run and run.state == "complete":
                try:
                    self._update(self.record.copy_stage(run, source))
                except FileNotFoundError:
                    continue
                return

    def _job(self, trial: Trial, run: StageRun) -> Job:
        spec, position = self.work.spec, trial.stages.index(run.key)
        parent = None
        if position:
            before = self._stages[trial.stages[position - 1]]
            best = before.best(self.record.header.select(before.name))
            parent = checkpoint_name(before.key, best.step) if best else None
        is_last = run.key == trial.stages[-1]
        return Job(
            store=self.record.store.location,
            key=run.key,
            stage=run.name,
            settings=dict(list(trial.settings.items())[: position + 1]),
            seed=trial.seed,
            parent=parent,
            resources=spec.resources_for(run.name),
            data=self.data,
            import_paths=spec.import_paths,
            required=tuple(spec.objectives) if is_last and self.work.searching else (),
            # Pruning a stage that others start from would make their results depend on timing.
            halving=self._halving if is_last else None,
            time_limit=spec.time_limit,
            stage_seed=trial.stage_seed(position),
            source=self.work.source,
        )

    def finished(self, key: str, failure: StageFailure | None = None) -> None:
        """The job's workers are gone, for whatever reason."""
        self._launched.discard(key)
        run = self.record.read_stage(key) or self._stages[key]
        if failure and run.state not in FINISHED:
            self._write(self._after_failure(run, failure))
        else:
            self._update(run)
        self._settle()

    def _after_failure(self, run: StageRun, failure: StageFailure) -> StageRun:
        spec, cause = self.work.spec, failure.message
        if failure.kind == "storage":
            self.halt(f"cannot write to {self.record.store.location}: {cause}")
        if failure.kind != "error" and self.stopping:
            return run.changed(state="pending")
        if failure.kind == "lost":
            ran = run.seconds + (time.time() - run.updated if run.state == "running" and run.updated else 0)
            self._losses[run.key, run.resume_step] += 1
            losses = self._losses[run.key, run.resume_step]
            if spec.time_limit is not None and ran >= spec.time_limit:
                cause = f"timed out: it ran past the time_limit of {spec.time_limit:g} s"
            elif losses <= spec.retries:
                return run.changed(state="pending")
            else:
                cause = f"its worker died {losses} times without making a step (out of memory?): {cause}"
        trace = failure.trace and without_credentials(failure.trace)
        return run.changed(state="failed", error=without_credentials(cause), trace=trace)

    def _settle(self) -> None:
        """Tell the proposer of the trials that have ended."""
        for trial in [trial for trial in self._open.values() if self._view.state(trial) in FINISHED]:
            del self._open[trial.id]
            self.work.proposer.tell(trial, self._view)
        first = [self._trials.get(number) for number in range(EARLY_FAILURES)]
        if all(trial and self._view.state(trial) == "failed" for trial in first) and not self._any_success():
            self.halt(f"the first {EARLY_FAILURES} trials all failed, so the sweep was stopped")

    def _any_success(self) -> bool:
        return any(self._view.state(trial) in ("complete", "pruned") for trial in self._trials.values())

    def poll(self) -> None:
        """Read how the launched stages are getting on."""
        try:
            runs = self.record.read_stages(list(self._launched))
        except OSError:  # The store may be back by the time that something depends on it.
            return
        for run in runs:
            # An end counts only once `finished` is called: until then the workers hold their CPUs.
            if run and run.state == "running" and run != self._stages[run.key]:
                self._update(run)
        self._save_rungs()
        self.publish()

    def publish(self, always: bool = False) -> None:
        if self._changed or always:
            snapshot, changed, self._changed = self.snapshot(), self._changed, set()
            for listener in self._listeners:
                listener.update(snapshot, changed)

    def stop(self) -> None:
        """Start nothing more, and have the running stages return at their next report."""
        if not self.stopping:
            self.stopping = True
            self.record.set_stop_mark(True)

    def halt(self, trouble: str) -> None:
        self.trouble = self.trouble or trouble
        self.stop()

    def close(self) -> Snapshot:
        """Once no worker is left."""
        try:
            for key in list(self._launched):
                run = self.record.read_stage(key) or self._stages[key]
                self._stages[key] = run.changed(state="pending") if run.state == "running" else run
                self._changed.update(self._users[key])
            self.publish()
        finally:
            snapshot = self.snapshot()
            for listener in self._listeners:
                listener.close(snapshot)
        return snapshot

    def _write(self, run: StageRun) -> None:
        self._update(run)
        self.record.tidy_stage(run)
        self.record.write_stage(run.changed(attempt=None))

    def _update(self, run: StageRun) -> None:
        self._stages[run.key] = run
        self._changed.update(self._users[run.key])
        self._note_rungs(run)

    def _note_rungs(self, run: StageRun) -> None:
        if self._halving and run.last_step and run.name == self.record.header.stages[-1].name:
            points = rung_points(self._halving, run.reports, run.last_step, self.record.header.objectives)
            for rung, (_, point) in zip(self._rungs, points, strict=False):
                self._rungs_changed |= run.key not in rung
                rung[run.key] = point

    def _save_rungs(self) -> None:
        if self._rungs_changed:
            self.record.write_rungs(self._rungs)
            self._rungs_changed = False

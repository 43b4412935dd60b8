"""The driver's copy of a sweep. It passes on each change to the sweep's folder and to the listeners."""

import dataclasses
import logging
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence

from tcup.execution.retention import StoredFront
from tcup.scheduler.plan import Plan
from tcup.search.stopping import rung_points
from tcup.storage.checksums import Damaged
from tcup.storage.pareto import Point
from tcup.storage.schema import FINISHED, StageRun, Trial
from tcup.storage.state import Listener, SweepState
from tcup.storage.sweep import SweepStorage

logger = logging.getLogger(__name__)

_RUNG_PEERS = 256
"""A rung remembers its latest arrivals, so that a verdict costs the same however long the sweep."""
_QUIET_SECONDS_A_TRIAL = 25e-6
"""Listeners get a copy to read on their own threads, so a larger sweep tells them less often."""


class SchedulerState:
    def __init__(self, storage: SweepStorage, plan: Plan, listeners: Sequence[Listener]) -> None:
        self._storage, self._plan, self._listeners = storage, plan, listeners
        found = storage.read()
        self.trials, self.stages = dict(found.trials), dict(found.stages)
        self.view = dataclasses.replace(found, trials=self.trials, stages=self.stages)
        """It changes as the sweep goes on."""
        self.users: dict[str, list[int]] = defaultdict(list)
        """The trials that have each stage."""
        self.halving = plan.spec.early_stopping if plan.searches else None
        self._rungs: list[dict[str, Point]] = [{} for _ in range(self.halving.rungs if self.halving else 0)]
        self._rungs_changed = self.halving is not None
        # Variants and lone runs are scored afterwards, so only a search lets weights go.
        self._front = StoredFront(self.view) if plan.searches and plan.spec.keep == "front" else None
        self._saved_front: list[Point] | None = None
        self._changed: set[int] = set()
        self._published = 0.0
        self.usual_steps: dict[str, int | None] = {}
        """By a stage's name, where its latest complete run ended."""
        for trial in self.trials.values():
            self._index(trial)
            self._note_rungs(self.stages[trial.stages[-1]])

    def add(self, trial: Trial) -> None:
        self._storage.write_trial(trial)
        for name, key in zip(trial.settings, trial.stages, strict=True):
            if key not in self.stages:
                found = self._storage.read_stage(key)
                self.stages[key] = (
                    found if found and found.state in FINISHED else StageRun(key=key, name=name)
                )
        self.trials[trial.id] = trial
        self._index(trial)

    def _index(self, trial: Trial) -> None:
        self._changed.add(trial.id)
        for key in trial.stages:
            self.users[key].append(trial.id)

    def note(self, run: StageRun) -> None:
        """Take in what a worker wrote."""
        self.stages[run.key] = run
        self._changed.update(self.users[run.key])
        self._note_rungs(run)

    def write(self, run: StageRun) -> None:
        """Also takes the stage from any worker that still has it."""
        self.note(run)
        self._storage.write_stage(run.changed(attempt=None))
        self._storage.tidy_stage(run)

    def reuse(self, key: str, as_parent: bool) -> None:
        """Copy a stage from the first of the sweeps to reuse that has it complete and whole."""
        for source in self._plan.reuse:
            run = source.storage.read_stage(key)
            if run is None or run.state != "complete" or not run.serves(as_parent):
                continue
            made_by = [
                each.model_copy(update={"changed_code": key in source.other_code}) for each in run.made_by
            ]
            try:
                copied = self._storage.copy_stage(run.changed(made_by=made_by), source.storage)
            except Damaged as error:
                logger.warning("%s, so that stage is not reused", error)
                continue
            self.note(copied)
            self._storage.tidy_stage(copied)
            self.retain([key])
            return

    def retain(self, keys: Iterable[str]) -> None:
        """Under `keep: front`, let go of the weights that these stages' ends have made needless."""
        if self._front is None:
            return
        ended = [key for key in keys if self.stages[key].state in FINISHED and self.users[key]]
        new = (
            each for key in ended for each in self.view.checkpoints_of(self.first_user(key), self.stages[key])
        )
        displaced = self._front.add(filter(self.view.has_weights, new))
        for key in {*ended, *displaced}:
            run = self._front.trimmed(self.stages[key])
            if run.dropped != self.stages[key].dropped and self.may_drop(key):
                self.stages[key] = run
                self._storage.write_stage(run)  # First, so that it never lists weights that are gone.
                self._storage.tidy_stage(run)

    def first_user(self, key: str) -> Trial:
        return self.trials[self.users[key][0]]

    def may_drop(self, key: str) -> bool:
        """The last stage of a variant keeps its weights for `ablate`, and that of a repeat for `pick`."""
        users = (self.trials[number] for number in self.users[key])
        keepers = (each for each in users if each.variant or each.repeats is not None)
        return self._front is not None and not any(each.stages[-1] == key for each in keepers)

    def _note_rungs(self, run: StageRun) -> None:
        config = self.view.config
        if run.state == "complete":
            self.usual_steps[run.name] = run.last_step
        if self.halving and run.last_step and run.name == config.stages[-1].name:
            points = rung_points(self.halving, run.reports, run.last_step, config)
            for rung, (_, point) in zip(self._rungs, points, strict=False):
                self._rungs_changed |= run.key not in rung
                rung[run.key] = point
                if len(rung) > _RUNG_PEERS:
                    del rung[next(iter(rung))]

    def inform_workers(self) -> None:
        if self._rungs_changed:
            self._storage.write_rungs(self._rungs)
            self._rungs_changed = False
        if self._front and (points := self._front.points()) != self._saved_front:
            self._storage.write_front(points)
            self._saved_front = points

    def copy(self) -> SweepState:
        return dataclasses.replace(
            self.view, trials=dict(self.trials), stages=dict(self.stages), seconds=self._storage.seconds()
        )

    def publish(self, always: bool = False) -> None:
        due = time.monotonic() - self._published >= _QUIET_SECONDS_A_TRIAL * len(self.trials)
        if self._listeners and (always or (self._changed and due)):
            state, changed, self._changed = self.copy(), self._changed, set()
            for listener in self._listeners:
                listener.update(state, changed)
            self._published = time.monotonic()

    def close(self, launched: Iterable[str]) -> None:
        """`launched` are the stages whose workers were left behind."""
        try:
            for key in launched:
                run = self._storage.read_stage(key) or self.stages[key]
                self.note(run.changed(state="pending") if run.state == "running" else run)
            self.publish(always=bool(self._changed))
        finally:
            state = self.copy()
            for listener in self._listeners:
                listener.close(state)

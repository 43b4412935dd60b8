"""The driver's copy of the record. It passes on each change to the folder and to the listeners."""

import tempfile
import time
import warnings
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from tcup.execution.retention import StoredFront
from tcup.execution.work import Work
from tcup.search.halving import rung_points
from tcup.storage.checksums import Damaged
from tcup.storage.pareto import Point
from tcup.storage.schema import FINISHED, StageRun, Trial
from tcup.storage.state import Listener, SweepState, checkpoint_name
from tcup.storage.sweep import SweepStorage

_RUNG_PEERS = 256
"""A rung remembers its latest arrivals, so that a verdict costs the same however long the sweep."""
_QUIET_SECONDS_A_TRIAL = 25e-6
"""Listeners get a copy to read on their own threads, so a larger sweep tells them less often."""


class Ledger:
    def __init__(self, storage: SweepStorage, work: Work, listeners: Sequence[Listener]) -> None:
        self.storage = storage
        self._listeners = listeners
        found = storage.read()
        self.trials = dict(found.trials)
        self.stages = dict(found.stages)
        self.view = SweepState(storage.config, self.trials, self.stages, found.blends)
        """Changes with the ledger."""
        self.users: dict[str, list[int]] = defaultdict(list)
        """The trials that have each stage."""
        self.halving = work.spec.early_stopping if work.searching else None
        self._rungs: list[dict[str, Point]] = [{} for _ in range(self.halving.rungs if self.halving else 0)]
        self._rungs_changed = self.halving is not None
        self._front = StoredFront(storage.config) if work.keeps_front_only else None
        self._saved_front: list[Point] | None = None
        self._changed: set[int] = set()
        self._published = 0.0
        for trial in self.trials.values():
            self._index(trial)
            self._note_rungs(self.stages[trial.stages[-1]])

    def add(self, trial: Trial) -> None:
        self.storage.write_trial(trial)
        for name, key in zip(trial.settings, trial.stages, strict=True):
            if key not in self.stages:
                found = self.storage.read_stage(key)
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
        self.note(run)
        self.storage.tidy_stage(run)
        self.storage.write_stage(run.changed(attempt=None))

    def copy(self, key: str, sources: Sequence[SweepStorage], as_parent: bool) -> None:
        """Take a stage from the first of these sweeps that has it complete and whole."""
        for source in sources:
            run = source.read_stage(key)
            if run and run.state == "complete" and run.serves(as_parent):
                try:
                    self.note(copied := self.storage.copy_stage(run, source))
                except Damaged as error:
                    warnings.warn(f"{error}, so that stage is not reused", stacklevel=1)
                    continue
                self.storage.tidy_stage(copied)
                self.retain([key])
                return

    def reopen_if_damaged(self, key: str) -> bool:
        """Set a complete stage to run again, if the checkpoint that others start from is damaged."""
        run = self.stages[key]
        best = run.best()
        if run.state != "complete" or best is None:
            return False
        try:
            with tempfile.TemporaryDirectory(prefix="tcup-") as scratch:
                self.storage.fetch(checkpoint_name(key, best.step), Path(scratch))
        except Damaged:
            self.note(run := run.without(best.step, again=True))
            self.storage.write_stage(run)
            return True
        return False

    def retain(self, keys: Iterable[str]) -> None:
        """Under `keep: front`, let go of the weights that these stages' ends have made needless."""
        if self._front is None:
            return
        ended = [key for key in keys if self.stages[key].state in FINISHED]
        displaced = [other for key in ended for other in self._front.add(self.stages[key])]
        for key in dict.fromkeys([*ended, *displaced]):
            run = self._front.trimmed(self.stages[key])
            if run.dropped != self.stages[key].dropped and self.may_drop(key):
                # In this order, stage.json never lists weights that are gone.
                self.stages[key] = run
                self.storage.write_stage(run)
                self.storage.tidy_stage(run)

    def may_drop(self, key: str) -> bool:
        """A variant's last stage keeps its weights, as `ablate` scores them."""
        users = (self.trials[number] for number in self.users[key])
        return bool(self._front) and not any(each.variant and each.stages[-1] == key for each in users)

    def _note_rungs(self, run: StageRun) -> None:
        config = self.storage.config
        if self.halving and run.last_step and run.name == config.stages[-1].name:
            points = rung_points(self.halving, run.reports, run.last_step, config.objectives)
            for rung, (_, point) in zip(self._rungs, points, strict=False):
                self._rungs_changed |= run.key not in rung
                rung[run.key] = point
                if len(rung) > _RUNG_PEERS:
                    del rung[next(iter(rung))]

    def inform_workers(self) -> None:
        if self._rungs_changed:
            self.storage.write_rungs(self._rungs)
            self._rungs_changed = False
        if self._front and (points := self._front.points()) != self._saved_front:
            self.storage.write_front(points)
            self._saved_front = points

    def state(self) -> SweepState:
        return SweepState(self.storage.config, dict(self.trials), dict(self.stages), self.view.blends)

    def publish(self, always: bool = False) -> None:
        due = time.monotonic() - self._published >= _QUIET_SECONDS_A_TRIAL * len(self.trials)
        if self._listeners and (always or (self._changed and due)):
            state, changed, self._changed = self.state(), self._changed, set()
            for listener in self._listeners:
                listener.update(state, changed)
            self._published = time.monotonic()

    def close(self, launched: Iterable[str]) -> SweepState:
        try:
            for key in launched:
                run = self.storage.read_stage(key) or self.stages[key]
                self.note(run.changed(state="pending") if run.state == "running" else run)
            self.publish(always=bool(self._changed))
        finally:
            state = self.state()
            for listener in self._listeners:
                listener.close(state)
        return state

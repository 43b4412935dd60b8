"""Decides which stages run next, and what follows when they end. It knows nothing of Ray."""

import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tcup.credentials import without_credentials
from tcup.execution.dispatch import job_for, shape_of
from tcup.execution.job import Job, StageFailure
from tcup.execution.work import Work
from tcup.scheduler.packing import Lane, Lanes, Shape
from tcup.scheduler.retries import Setbacks
from tcup.scheduler.state import Ledger
from tcup.search.stopping import Stagnation
from tcup.spec.spec import Configuration
from tcup.storage.identity import StageIndex
from tcup.storage.lease import StopCause
from tcup.storage.schema import FINISHED, StageRun, Trial
from tcup.storage.state import Listener, SweepState
from tcup.storage.sweep import SweepStorage

EARLY_FAILURES = 3
"""If this many first trials fail and none has succeeded, the sweep ends."""
REPAIRS = 2
"""How often one driver trains a stage again for its damaged checkpoint. More means a failing disk."""
FILL_SECONDS = 3
"""How long a pack with free places waits for running jobs to end and make room for more trials."""
_POLL_SECONDS_A_MEMBER = 0.02
"""A large pack is read less often, so that following a trial costs the same in any pack."""


@dataclass(frozen=True)
class _Launch:
    job: Job
    shape: Shape
    time: float


class Planner:
    """Hands out each stage once its parent is complete, so no worker ever waits for another."""

    def __init__(
        self,
        storage: SweepStorage,
        work: Work,
        listeners: Sequence[Listener] = (),
        say: Callable[[str], None] = lambda message: None,
    ) -> None:
        self.storage = storage
        self.work = work
        self.data: Path | None = None
        """The prepared corpus, unless the workers fetch it from the record."""
        self.requests = work.spec.stage_resources()
        """What each stage asks for. `gpus: auto` may change it once the cluster is known."""
        self.stopping = False
        self.exhausted = False
        """The proposer has run out."""
        self.trouble: str | None = None
        """Why the sweep cannot go on."""
        self._stages = work.spec.method.stages
        self._ledger = Ledger(storage, work, listeners)
        self._view = self._ledger.view
        self.index = StageIndex(work.spec.method, self._view, [other.read() for other in work.reuse])
        self._setbacks = Setbacks(work.spec, say)
        self._say = say
        self._repairs: Counter[str] = Counter()
        self._lanes = Lanes()
        self._taken: set[tuple[str, str | None]] = set()
        self._open: set[int] = set()
        self._launches: dict[str, _Launch] = {}
        self._launched: set[str] = set()
        self._polled = 0.0
        self._any_success = False
        self._stagnation = Stagnation(storage.config) if work.searching and work.spec.stop_after else None
        self._adopt_stored_trials()

    def _adopt_stored_trials(self) -> None:
        trials = self._view.trials.values()
        # A sweep that never had a success is run again because its cause has been dealt with.
        self._any_success = any(self._view.status(trial) in ("complete", "pruned") for trial in trials)
        retry = self.work.retry_failed or not self._any_success
        for run in list(self._view.stages.values()):
            if run.state == "running":
                self._ledger.write(run.interrupted())
            elif run.state == "failed" and retry:
                self._ledger.write(run.changed(state="pending", error=None, trace=None))
        self._ledger.retain(self._view.stages)
        for trial in trials:
            self._admit(trial)
        self._advance(self._view.trials)
        self._ledger.publish(always=True)

    def state(self) -> SweepState:
        return self._ledger.state()

    @property
    def idle(self) -> bool:
        return not self._launches

    def has_work(self) -> bool:
        while not self.stopping:
            if self._lanes.in_turn():
                return True
            if not self._add_trial():
                break
        return False

    def next_job(self, slots: int, room: Mapping[str, int] | None = None) -> Job | None:
        """None when nothing can start now, which is for good if the planner is idle.

        `slots` jobs may run at once. `room` says how many of each stage fit, where that is fewer.
        """
        if len(self._launches) >= slots:
            return None
        room = {name: min(slots, room[name] if room else slots) for name in self.requests}
        finished = len(self._view.trials) - len(self._open)
        window = max(self.work.window(self.requests[name], slots, room[name], finished) for name in room)
        # A pack that waited for its card at Ray could no longer grow.
        full = {
            name
            for name, request in self.requests.items()
            if request.largest_pack > 1
            and sum(launch.job.stage == name for launch in self._launches.values()) >= room[name]
        }

        def size(lane: Lane) -> int:
            name = self._name(lane.shape)
            wanted = self.work.pack_size(self.requests[name], window, room[name])
            return min(
                wanted, lane.shape.at_most or wanted, self._setbacks.fits.get(_kind(lane.shape), wanted)
            )

        def lanes() -> list[Lane]:
            return [lane for lane in self._lanes.in_turn() if self._name(lane.shape) not in full]

        def lacking(lane: Lane) -> int:
            """A new trial cannot join those that resume, or the half of a broken pack."""
            closed = lane.shape.at_most or lane.shape.resume_step is not None
            return 0 if closed else max(0, size(lane) - len(lane.waiting))

        while wanted := (lacking(ready[0]) if (ready := lanes()) else 1):
            if not sum(len(self._open) < window and self._add_trial() for _ in range(wanted)):
                break
        for lane in () if self.stopping else lanes():
            if not lacking(lane) or not self._worth_waiting(lane):
                return self._launch(lane, size(lane))
        return None

    def _name(self, shape: Shape) -> str:
        return self._stages[shape.position].name

    def _worth_waiting(self, lane: Lane) -> bool:
        lane.unfilled_since = lane.unfilled_since or time.monotonic()
        return not self.idle and self._may_ask() and time.monotonic() - lane.unfilled_since < FILL_SECONDS

    def _may_ask(self) -> bool:
        return not (self.limit() or self.stopping)

    def limit(self) -> StopCause | None:
        """Why no trial can be added now. An open one may yet grow the front, which lifts `stop_after`."""
        if self.work.trials is not None and len(self._view.trials) >= self.work.trials:
            return "trials"
        if self.exhausted:
            return "space" if self.work.searching else "trials"
        if self._stagnation and self._stagnation.trials >= (self.work.spec.stop_after or 0):
            return "stop_after"
        return None

    def _add_trial(self) -> bool:
        if not self._may_ask():
            return False
        number = next(n for n in range(len(self._view.trials), -1, -1) if n not in self._view.trials)
        configuration = self.work.proposer.propose(number, self._is_new)
        if configuration is None:
            self.exhausted = True
            return False
        if not self.work.searching:
            self.restore(configuration)
        trial = self.index.trial(number, configuration)
        self._ledger.add(trial)
        self._admit(trial)
        self._advance([number])
        return True

    def restore(self, configuration: Configuration) -> None:
        """Have its last stage run again, if a search here has let go of the weights that it chose."""
        trial = self.index.trial(0, configuration)
        chosen = self._view.chosen(trial) if trial.stages[-1] in self._view.stages else None
        if chosen and not self._view.has_weights(chosen) and chosen.stage not in self._launched:
            self._ledger.write(run := StageRun(key=chosen.stage, name=chosen.name))
            if run.key not in self._lanes:
                self._enqueue(self._view.trials[self._ledger.users[run.key][0]], run)

    def _is_new(self, configuration: Configuration) -> bool:
        return (self.index.trial(0, configuration).stages[-1], configuration.variant) not in self._taken

    def _admit(self, trial: Trial) -> None:
        self._taken.add((trial.stages[-1], trial.variant))
        self._open.add(trial.id)
        for key in trial.stages:
            if self._view.stages[key].state == "pending" and not self._under_way(key):
                self._ledger.copy(key, self.work.reuse, as_parent=key != trial.stages[-1])

    def _under_way(self, key: str) -> bool:
        return key in self._lanes or key in self._launched

    def _advance(self, numbers: Iterable[int]) -> None:
        """Queue these trials' next stages, and tell the proposer of those that have ended."""
        for number in sorted(self._open.intersection(numbers)):
            trial = self._view.trials[number]
            run = self._view.current(trial)
            if run.state in FINISHED:
                self._open.remove(number)
                self._any_success |= run.state != "failed"
                self.work.proposer.tell(trial, self._view)
                if self._stagnation:
                    self._stagnation.tell(trial, self._view)
            elif not self._under_way(run.key):
                self._enqueue(trial, run)
        first = [self._view.trials.get(number) for number in range(EARLY_FAILURES)]
        if not self._any_success and all(trial and self._view.status(trial) == "failed" for trial in first):
            self.halt(f"the first {EARLY_FAILURES} trials all failed, so the sweep was stopped")

    def _enqueue(self, trial: Trial, run: StageRun) -> None:
        shape = shape_of(run, trial, self._view, self.work, self._setbacks.halved.get(run.key))
        self._lanes.add(shape, trial.id, run.key)

    def _launch(self, lane: Lane, size: int) -> Job:
        shape, members = lane.shape, self._lanes.take(lane, size)
        job = job_for(shape, members, self._ledger, self.work, self.requests[self._name(shape)], self.data)
        self._launches[job.key] = _Launch(job, shape, time.monotonic())
        self._launched.update(job.members)
        self._ledger.inform_workers()
        return job

    def finished(self, key: str, failure: StageFailure | None = None) -> None:
        """The workers of the job with this key are gone, for whatever reason."""
        launch = self._launches.pop(key)
        keys = list(launch.job.members)
        self._launched.difference_update(keys)
        runs = [
            run or self._view.stages[k] for k, run in zip(keys, self.storage.read_stages(keys), strict=True)
        ]
        for run in runs:
            self._ledger.note(run)
        # A worker may run a pack in parts, and those that had not started had no hand in its failure.
        broken = [run for run in runs if run.state == "running"]
        if failure and not broken:
            broken = [run for run in runs if run.state == "pending"]
        if failure and failure.kind == "parent":
            failure = self._mend_parent(launch, failure)
        if failure and failure.kind == "corpus":
            self.halt(failure.message)
            failure = None
        if failure and failure.kind == "storage":
            cause = without_credentials(failure.message)
            self.halt(f"cannot store the sweep's work in {self.storage.store.location}: {cause}")
        if failure and broken and not (self.stopping and failure.kind in ("lost", "storage")):
            seconds = time.monotonic() - launch.time
            broken = self._setbacks.after(failure, broken, _kind(launch.shape), seconds)
        else:
            broken = [run.interrupted() for run in broken]
        for run in broken:
            self._ledger.write(run)
        self._ledger.retain(keys)
        self._advance(number for key in keys for number in self._ledger.users[key])

    def _mend_parent(self, launch: _Launch, failure: StageFailure) -> StageFailure | None:
        """Gives what the job's members are still to answer for."""
        key = self._view.trials[self._ledger.users[launch.job.key][0]].stages[launch.shape.position - 1]
        if self._ledger.reopen_if_damaged(key):
            self._say(f"{failure.message}, so that stage is done again.")
            self._repairs[key] += 1
            if self._repairs[key] > REPAIRS:
                self.halt(f"{failure.message}, although it has been trained again {REPAIRS} times")
            for lane in self._lanes.in_turn():
                if lane.shape.parent == launch.job.parent:
                    self._lanes.take(lane, len(lane.waiting))
            self._ledger.copy(key, self.work.reuse, as_parent=True)
            self._advance(self._ledger.users[key])
        elif self._view.stages[key].state == "complete":  # It is whole from here, so the worker is at fault.
            return StageFailure("lost", failure.message)
        return None

    def poll(self) -> None:
        """Read how the launched stages are getting on."""
        pause = _POLL_SECONDS_A_MEMBER * (len(self._launched) - len(self._launches))
        if time.monotonic() - self._polled >= pause:
            self._polled = time.monotonic()
            try:
                runs = self.storage.read_stages(list(self._launched))
            except OSError:  # The store may be back by the time that something depends on it.
                return
            for run in runs:
                # An end counts only once `finished` is called: until then the workers hold their CPUs.
                if run and run.state == "running" and run != self._view.stages[run.key]:
                    self._ledger.note(run)
            with suppress(OSError):
                self._ledger.inform_workers()
        self.publish()

    def publish(self) -> None:
        self._ledger.publish()

    def stop(self) -> None:
        """Start nothing more, and have the running stages return at their next report."""
        if not self.stopping:
            self.stopping = True
            self.storage.set_stop_mark(True)

    def halt(self, trouble: str) -> None:
        self.trouble = self.trouble or trouble
        self.stop()

    def close(self) -> SweepState:
        """Once no worker is left."""
        return self._ledger.close(self._launched)


def _kind(shape: Shape) -> Hashable:
    """Packs of one kind need the same memory for a trial."""
    return shape.position, shape.parent, shape.pack_key

"""The heart of a sweep: asks for trials, hands out their stages as jobs, and tells the searcher the results.

A backend calls `next_job` whenever it has room, `job_finished` when a job's workers are gone, and `poll` in
between. A stage is handed out only once its parent is complete, so no worker ever waits for another.
"""

import logging
import math
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tcup.errors import InputError, TcupError
from tcup.execution.job import Job, StageFailure
from tcup.execution.signals import Signals
from tcup.scheduler.packing import Group, PackKey, ReadyQueue, open_trials, pack_size
from tcup.scheduler.plan import Plan
from tcup.scheduler.retries import RetryPolicy
from tcup.scheduler.state import SchedulerState
from tcup.search import repeats
from tcup.search.stopping import PlateauStopper
from tcup.spec.spec import Configuration
from tcup.storage.identity import StageIndex
from tcup.storage.lease import Lease, StopCause
from tcup.storage.schema import FINISHED, StageRun, Trial
from tcup.storage.state import Listener, checkpoint_name
from tcup.storage.sweep import SweepStorage

if TYPE_CHECKING:
    from tcup.search.searcher import Searcher

logger = logging.getLogger(__name__)

EARLY_FAILURES = 3
"""If this many first trials fail and none has succeeded, the sweep ends."""
FILL_SECONDS = 3
"""How long a pack with free places waits for running jobs to end and make room for more trials."""
_POLL_SECONDS_A_MEMBER = 0.02
"""A large pack is read less often, so that following a trial costs the same in any pack."""


@dataclass(frozen=True)
class _Launch:
    job: Job
    key: PackKey
    time: float


class Scheduler:
    def __init__(
        self,
        plan: Plan,
        storage: SweepStorage,
        lease: Lease,
        signals: Signals,
        listeners: Sequence[Listener] = (),
    ) -> None:
        self.plan, self.storage, self.signals = plan, storage, signals
        self.requests = plan.spec.stage_resources()
        """What each stage asks for. `gpus: auto` may change it once the cluster is known."""
        self.stopped_by: StopCause | None = None
        """Why it starts no more jobs, once it has been stopped."""
        self.error: TcupError | None = None
        """Why the sweep cannot go on."""
        self.poll_seconds = 0.25 if storage.store.folder else 5.0
        """How often to call `poll`. In S3, each call costs requests."""
        self._lease, self._spec = lease, plan.spec
        self._state = SchedulerState(storage, plan, listeners)
        self.view = self._state.view
        others = [source.state for source in plan.reuse]
        self.index = StageIndex(plan.spec.method, self.view, others)
        self._searcher: Searcher | None = None
        self._fixed: Iterator[Configuration] = iter(())
        if plan.searches:
            from tcup.search import searcher  # Optuna is slow to import, and `train` does without it.

            self._searcher = searcher.Searcher(plan.spec, self.view, others)
        else:
            self._fixed = iter([plan.only] if plan.only else plan.spec.variant_trials())
        self._plateau = PlateauStopper(self.view) if plan.searches and plan.spec.stop_after else None
        self._retries = RetryPolicy(plan.spec.retries)
        self._ready = ReadyQueue()
        self._launches: dict[str, _Launch] = {}
        self._launched: set[str] = set()
        self._taken: set[tuple[str, str | None]] = set()
        self._open: set[int] = set()
        self._exhausted = False
        self._polled = 0.0
        self._any_success = False

    def resume(self) -> None:
        """Take up the trials that the folder already has."""
        trials = list(self.view.trials.values())
        # A sweep that never had a success is run again because its cause has been dealt with.
        self._any_success = any(self.view.status(trial) in ("complete", "pruned") for trial in trials)
        retry = self.plan.retry_failed or not self._any_success
        for run in list(self.view.stages.values()):
            if run.state == "running":
                self._state.write(run.interrupted())
            elif run.state == "failed" and retry:
                self._state.write(run.changed(state="pending", error=None, trace=None))
        self._state.retain(self.view.stages)
        if self.plan.only:  # The others are left for the sweep that they belong to.
            stages = self.index.trial(0, self.plan.only).stages
            trials = [trial for trial in trials if trial.stages == stages]
        for trial in trials:
            self._admit(trial)
        self._advance(trial.id for trial in trials)
        self._state.publish(always=True)

    @property
    def idle(self) -> bool:
        return not self._launches

    def any_running(self) -> bool:
        """Whether a launched stage has begun, as of the last `poll`."""
        return any(self.view.stages[key].state == "running" for key in self._launched)

    def has_work(self) -> bool:
        while not self.stopping() and not self._ready.in_turn():
            if not self._add_trial():
                break
        return self.stopped_by is None and bool(self._ready.in_turn())

    def next_job(self, slots: int, room: Mapping[str, int] | None = None) -> Job | None:
        """Returns None if no job is ready. If no job is running either, the sweep is finished.

        `slots` jobs may run at once. `room` says how many of each stage fit, where that is fewer.
        """
        if self.stopping() or len(self._launches) >= slots:
            return None
        room = {name: min(slots, room[name] if room else slots) for name in self.requests}
        window, workers = self._window(slots, room), next(iter(room.values()))
        while True:
            groups = [group for group in self._ready.in_turn() if self._has_room(group, room)]
            wanted = self._free_places(groups[0], window, room) if groups else 1
            if not sum(len(self._open) < window and self._add_trial(workers) for _ in range(wanted)):
                break
        for group in groups:
            if self.stopped_by is None and not (
                self._free_places(group, window, room) and self._waits(group)
            ):
                return self._launch(group, self._pack_size(group, window, room))
        return None

    def job_finished(self, key: str, failure: StageFailure | None = None) -> None:
        """The workers of the job with this key are gone, for whatever reason."""
        launch = self._launches.pop(key)
        keys = list(launch.job.members)
        self._launched.difference_update(keys)
        stored = self.storage.read_stages(keys)
        runs = [run or self.view.stages[key] for key, run in zip(keys, stored, strict=True)]
        for run in runs:
            self._state.note(run)
        for run in self._settled(launch, runs, failure):
            self._state.write(run)
        self._state.retain(keys)
        self._advance(number for key in keys for number in self._state.users[key])
        self._state.publish()

    def poll(self) -> None:
        """Read how the launched stages are getting on, and tell the listeners."""
        self.stopping()
        pause = _POLL_SECONDS_A_MEMBER * (len(self._launched) - len(self._launches))
        if time.monotonic() - self._polled >= pause:
            self._polled = time.monotonic()
            with suppress(OSError):  # The store may be back by the time that something depends on it.
                for run in self.storage.read_stages(list(self._launched)):
                    # An end counts only at `job_finished`: until then the workers hold their CPUs.
                    if run and run.state == "running" and run != self.view.stages[run.key]:
                        self._state.note(run)
                self._state.inform_workers()
        self._state.publish()

    def stopping(self) -> bool:
        """Whether it has been stopped: by a signal, the time budget or an error."""
        self._lease.confirm()
        budget = self._spec.time_budget
        if self.stopped_by is None and self.signals.received():
            self.stop("interrupt")
        elif self.stopped_by is None and not self.plan.only and budget and self._lease.seconds() >= budget:
            logger.info("The time_budget of %g s is spent. Raise it to go on.", budget)
            self.stop("time_budget")
        return self.stopped_by is not None

    def stop(self, cause: StopCause, error: TcupError | None = None) -> None:
        """Start nothing more, and have the running stages return at their next checkpoint."""
        self.error = self.error or error
        if self.stopped_by is None:
            self.stopped_by = cause
            with suppress(OSError):  # If the folder is the trouble, the stages meet it too.
                self.storage.set_stop_mark(True, now=cause != "time_budget")

    def limit(self) -> StopCause | None:
        """Why no trial can be added now. An open one may yet grow the front, which lifts `stop_after`."""
        if len(self.view.trials) >= (self.plan.trials or math.inf):
            return "trials"
        if self._exhausted:
            return "space" if self.plan.searches else "trials"
        if self._plateau and self._plateau.trials_without_progress() >= (self._spec.stop_after or 0):
            return "stop_after"
        return None

    def close(self) -> None:
        """Call it once no worker is left."""
        self._state.close(self._launched)

    # Trials

    def _add_trial(self, workers: int = 1) -> bool:
        if self.stopped_by or self.limit():
            return False
        number = len(self.view.trials)
        seconds, trial = self._lease.seconds(), None
        if self._searcher and repeats.is_due(self._spec, number, number - len(self._open), seconds):
            if len(self._open) > repeats.quota(number) + 1:
                return False  # With so many unfinished, it is too soon to say which trials lead.
            leader = repeats.Repeats(self.view).next()
            trial = self.index.repeat(number, *leader) if leader else None
        if trial is None:
            left = (self._spec.time_budget or math.inf) - seconds
            proposal = (
                self._searcher.ask(number, self._is_new, left, workers)
                if self._searcher
                else self._next_fixed()
            )
            if proposal is None:
                self._exhausted = True
                return False
            trial = self.index.trial(number, *proposal)
        self._state.add(trial)
        self._admit(trial)
        self._advance([number])
        return True

    def _next_fixed(self) -> tuple[Configuration, str] | None:
        for configuration in self._fixed:
            self._restore_weights(configuration)
            if self._is_new(configuration):
                return configuration, "default" if configuration.variant is None else "start"
        return None

    def _restore_weights(self, configuration: Configuration) -> None:
        """Have its last stage run again, if a search here has let go of the weights that it chose."""
        trial = self.index.trial(0, configuration)
        chosen = self.view.chosen(trial) if trial.stages[-1] in self.view.stages else None
        if chosen and not self.view.has_weights(chosen) and not self._under_way(chosen.stage):
            self._state.write(run := StageRun(key=chosen.stage, name=chosen.name))
            self._enqueue(self._state.first_user(run.key), run)

    def _is_new(self, configuration: Configuration) -> bool:
        return (self.index.trial(0, configuration).stages[-1], configuration.variant) not in self._taken

    def _admit(self, trial: Trial) -> None:
        self._taken.add((trial.stages[-1], trial.variant))
        self._open.add(trial.id)
        for key in trial.stages:
            if self.view.stages[key].state == "pending" and not self._under_way(key):
                self._state.reuse(key, as_parent=key != trial.stages[-1])

    def _under_way(self, key: str) -> bool:
        return key in self._ready or key in self._launched

    def _advance(self, numbers: Iterable[int]) -> None:
        """Queue these trials' next stages, and tell the searcher of those that have ended."""
        for number in sorted(self._open.intersection(numbers)):
            trial = self.view.trials[number]
            run = self.view.current(trial)
            if run.state in FINISHED:
                self._open.remove(number)
                self._any_success |= run.state != "failed"
                if self._searcher:
                    self._searcher.tell(trial)
                if self._plateau:
                    self._plateau.tell(trial)
            elif not self._under_way(run.key):
                self._enqueue(trial, run)
        first = [self.view.trials.get(number) for number in range(EARLY_FAILURES)]
        if not self._any_success and all(trial and self.view.status(trial) == "failed" for trial in first):
            self.stop(
                "error", TcupError(f"the first {EARLY_FAILURES} trials all failed, so the sweep was stopped")
            )

    # Jobs

    def _enqueue(self, trial: Trial, run: StageRun) -> None:
        position, config = trial.stages.index(run.key), self.view.config
        if config.origin and run.key in config.origin.keys:
            raise InputError(
                f"start_from: the sweep's copy of {config.spec['start_from']} is damaged, and the original "
                "is gone; put it back, or give its new place with --set start_from=PATH"
            )
        stage, parent = self._spec.method.stages[position], None
        if position:
            before = self.view.stages[trial.stages[position - 1]]
            assert before.best_step is not None, "a complete stage has a checkpoint"
            parent = checkpoint_name(before.key, before.best_step)
        try:
            shared = stage.packs_by(trial.settings[stage.name])
        except Exception as error:
            raise InputError(f"the pack_key of the stage {stage.name!r} failed: {error!r}") from None
        at_most = 1 if shared is None else self._retries.halved.get(run.key)
        seeds, is_last = (trial.seed, trial.stage_seed(position)), run.key == trial.stages[-1]
        key = PackKey(position, parent, shared, *seeds, is_last, run.resume_step, at_most)
        self._ready.add(key, trial.id, run.key)

    def _stage_name(self, group: Group) -> str:
        return self._spec.method.stages[group.key.position].name

    def _window(self, slots: int, room: Mapping[str, int]) -> int:
        """How many trials may be unfinished at once."""
        total, finished = self.plan.trials, len(self.view.trials) - len(self._open)
        learns, startup = (self._searcher.learns, self._searcher.startup) if self._searcher else (False, 0)
        window = max(
            open_trials(self.requests[name], slots, room[name], total, finished, learns) for name in room
        )
        if startup and total:
            # However many workers are free, half of the trials wait for the model.
            asked_for = max((self.requests[name].pack or 0) for name in room)
            window = min(window, max(1, max(startup, total // 2, asked_for) - finished))
        return window

    def _has_room(self, group: Group, room: Mapping[str, int]) -> bool:
        """A pack that waited for its worker at Ray could no longer grow."""
        name = self._stage_name(group)
        launched = sum(launch.job.stage == name for launch in self._launches.values())
        return self.requests[name].largest_pack == 1 or launched < room[name]

    def _pack_size(self, group: Group, window: int, room: Mapping[str, int]) -> int:
        name = self._stage_name(group)
        limits = (group.key.at_most, self._retries.fits.get(group.key.kind))
        return min([pack_size(self.requests[name], window, room[name]), *filter(None, limits)])

    def _free_places(self, group: Group, window: int, room: Mapping[str, int]) -> int:
        return max(0, self._pack_size(group, window, room) - len(group.waiting)) if group.is_open else 0

    def _waits(self, group: Group) -> bool:
        """Whether a pack with free places may yet get more members."""
        group.unfilled_since = group.unfilled_since or time.monotonic()
        return not self.idle and not self.limit() and time.monotonic() - group.unfilled_since < FILL_SECONDS

    def _launch(self, group: Group, size: int) -> Job:
        spec, key, members = self._spec, group.key, self._ready.take(group, size)
        resources = self.requests[self._stage_name(group)]
        if members[0][1] in self._retries.whole_card:
            resources = resources.model_copy(update={"gpus": 1.0})
        is_leaf = key.position == len(spec.method.stages) - 1
        may_drop = is_leaf and all(self._state.may_drop(stage) for _, stage in members)
        is_repeat = self.view.trials[members[0][0]].repeats is not None
        job = Job(
            stage=self._stage_name(group),
            members={
                stage: dict(list(self.view.trials[number].settings.items())[: key.position + 1])
                for number, stage in members
            },
            parent=key.parent,
            resources=resources,
            seed=key.seed,
            stage_seed=key.stage_seed,
            required=tuple(spec.objectives) if key.is_last and self.plan.searches else (),
            # Pruning a stage that others start from would make their results depend on timing.
            halving=self._state.halving if key.is_last and not is_repeat else None,
            time_limit=None if self.plan.only else spec.time_limit,
            keep="stage" if spec.keep == "front" and not may_drop else spec.keep,
            usual_steps=self._state.usual_steps.get(self._stage_name(group)),
        )
        self._launches[job.key] = _Launch(job, key, time.monotonic())
        self._launched.update(job.members)
        self._state.inform_workers()
        return job

    def _settled(self, launch: _Launch, runs: list[StageRun], failure: StageFailure | None) -> list[StageRun]:
        """What becomes of those of a job's stages that their worker did not end itself."""
        begun = [run for run in runs if run.state == "running"]
        if failure is None or (failure.kind == "lost" and self.stopping()):
            return [run.interrupted() for run in begun]
        if failure.kind in ("fatal", "refused"):
            self.stop("error", (InputError if failure.kind == "refused" else TcupError)(failure.message))
            return [run.interrupted() for run in begun]
        if failure.kind == "lost" and not begun:
            if not self._retries.may_start_again(launch.job):
                self.stop("error", TcupError(f"a worker cannot start: {failure}"))
            return []
        # A worker may run a pack in parts, and those that had not begun had no hand in its failure.
        broken = begun or [run for run in runs if run.state == "pending"]
        seconds = time.monotonic() - launch.time
        return self._retries.after(failure, launch.job, broken, launch.key.kind, seconds) if broken else []

"""The `Context` that a stage runs with.

It writes the stage's reports and checkpoints to the sweep's folder.
"""

import math
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from tcup.execution.capacity import require_device
from tcup.execution.job import Job, StageFailure, Worker, timed_out
from tcup.execution.retention import thinned, without_dominated
from tcup.protocol.stage import Metrics, Resume, Writer
from tcup.search.stopping import passes, rung_points
from tcup.storage.manifest import with_checksums, write_manifest
from tcup.storage.pareto import Point
from tcup.storage.schema import AUDIT_FLAGS, Environment, Report, StageRun, StageStatus
from tcup.storage.state import checkpoint_name
from tcup.storage.sweep import SweepStorage, state_name

T = TypeVar("T")

_PROGRESS_SECONDS = 2


class Eta:
    """Estimates the time left from the pace so far. The clock starts at the first call, after any set-up."""

    def __init__(self) -> None:
        self._first: tuple[float, float] | None = None

    def seconds_left(self, position: float, end: float | None) -> float | None:
        now = time.monotonic()
        self._first = started, start = self._first or (now, position)
        if end is None or position <= start:
            return None
        return max(0, end - position) * (now - started) / (position - start)


class PackState:
    """What the trials that a worker runs together share: a clock, and news from the driver.

    It is thread-safe.
    """

    def __init__(self, job: Job, storage: SweepStorage, worker: Worker, data: Path, size: int) -> None:
        self.id = uuid.uuid4().hex[:12]
        self.job, self.storage, self.worker, self.data = job, storage, worker, data
        self.child_cpu_seconds = 0.0
        """Of a command that the stage runs."""
        self._lock = threading.RLock()
        self._members = size
        self._read_at = self._clocks()
        self._share = (0.0, 0.0)
        self._news: dict[tuple[str, int], Any] = {}

    def share(self) -> tuple[float, float]:
        """Seconds and CPU seconds so far, with each moment split evenly among the members that were there."""
        with self._lock:
            now, members = self._clocks(), max(self._members, 1)
            wall, cpu = ((new - old) / members for new, old in zip(now, self._read_at, strict=True))
            self._read_at, self._share = now, (self._share[0] + wall, self._share[1] + cpu)
            return self._share

    def leave(self) -> None:
        with self._lock:
            self.share()
            self._members -= 1

    def _clocks(self) -> tuple[float, float]:
        # The ranks do equal work, so rank 0's CPU time stands for each.
        return time.monotonic(), time.process_time() * self.worker.world_size + self.child_cpu_seconds

    def must_stop(self, step: int) -> bool:
        """All get the same answer at one step, so that they can resume together."""
        return self._once("stop", step, lambda: self.worker.interrupted() or self.storage.has_stop_mark())

    def front(self, step: int) -> list[Point]:
        return self._once("front", step, lambda: list(self.storage.read_front()))

    def join_rung(self, rung: int, step: int, key: str, point: Point) -> list[Point]:
        """The points of those that reached the rung earlier, the pack's own members included."""
        with self._lock:
            reached = self._once(f"rung {rung}", step, lambda: dict(self.storage.read_rungs()[rung]))
            reached[key] = point
            return [peer for other, peer in reached.items() if other != key]

    def _once(self, what: str, step: int, read: Callable[[], T]) -> T:
        with self._lock:
            if (what, step) not in self._news:
                self._news = {old: news for old, news in self._news.items() if old[1] >= step}
                self._news[what, step] = read()
            news: T = self._news[what, step]
            return news


class StageContext:
    """One trial's context.

    A fault of that trial alone, such as a NaN, is recorded, and `report` returns False. A step's folders are
    written first and stage.json last, so a crash costs that step at most.
    """

    _reports_ahead = False
    """Whether a step may be reported again, and the stage be pruned, before it has any checkpoint."""

    def __init__(self, pack: PackState, run: StageRun, resume: Resume | None) -> None:
        self.rank = pack.worker.rank
        self.world_size = pack.worker.world_size
        self.threads = pack.worker.threads
        self.data = pack.data
        self.seed = pack.job.stage_seed
        self.resume = resume
        self.run = run
        self.taken_away = False
        """Whether the driver has given the stage to another worker."""
        self._pack, self._job, self._storage = pack, pack.job, pack.storage
        self._config = pack.storage.config
        self._all_gather = pack.worker.all_gather
        self._spent_before = run.seconds, run.cpu_seconds
        self._step: int | None = None
        self._has_state = False
        self._ended = False
        self._eta = Eta()

    @property
    def device(self) -> str:
        return require_device(self._pack.worker.device)

    def seconds(self) -> float:
        """How long the stage has run, with its earlier attempts. In a pack, that is its share."""
        return self._spent_before[0] + self._pack.share()[0]

    def begin(self, last_step: int | None, environment: Environment) -> None:
        run = self._before(self.resume.step + 1 if self.resume else -math.inf)
        earlier = [each for each in run.made_by if each != environment] if self.resume else []
        self._save(
            run.changed(
                made_by=[*earlier, environment],
                state="running",
                attempt=uuid.uuid4().hex,
                pack=self._pack.id,
                error=None,
                trace=None,
                last_step=last_step,
                position=None,
                seconds_left=None,
                started=run.started or time.time(),
            )
        )
        if self.rank == 0:
            self._storage.tidy_stage(self.run)

    def progress(self, position: float) -> None:
        pause = _PROGRESS_SECONDS if self._storage.store.folder else 10 * _PROGRESS_SECONDS
        left = self._eta.seconds_left(position, self.run.last_step)
        if self.rank == 0 and not self._ended and time.time() - (self.run.updated or 0) >= pause:
            # Whatever is wrong, the next report meets it on every rank.
            with suppress(StageFailure, OSError):
                self._check_still_wanted()
                self._save(self.run.changed(position=position, seconds_left=left))
        if not self._pack.worker.disposable:
            self._check_time_limit()

    def _check_time_limit(self) -> None:
        if self._job.time_limit is not None and self.seconds() > self._job.time_limit:
            raise StageFailure("error", timed_out(self._job.time_limit))

    def report(
        self, step: int, metrics: Metrics, checkpoint: Writer | None = None, state: Writer | None = None
    ) -> bool:
        if self._ended:
            return False
        step = int(step)
        self._has_state |= state is not None
        can_resume = checkpoint is not None and (state is not None or not self._has_state)
        outcome: tuple[StageRun, StageStatus] | StageFailure | None = None
        try:
            if self.rank == 0:
                outcome = self._assess(step, metrics, checkpoint is not None, can_resume)
        except StageFailure as failure:
            outcome = failure
        outcome = self._all_gather(outcome)[0]
        if isinstance(outcome, StageFailure):
            self._fail(outcome)
            return False
        assert outcome
        run, status = outcome
        if run.resume_step == step:
            writer = with_checksums(state or _no_state)
            self._storage.store.put_folder(state_name(run.key, step, self.rank), writer)
        self._all_gather(None)
        if self.rank == 0 and checkpoint and step in run.stored:
            self._write_checkpoint(run, checkpoint)
        self._save(run.changed(position=step, seconds_left=self._eta.seconds_left(step, run.last_step)))
        self._all_gather(None)  # No rank writes while rank 0 deletes.
        if status != "running":
            self.end(status)
        return status == "running"

    def end(self, status: StageStatus) -> None:
        if self._ended:
            return
        try:
            self._check_still_wanted()
            if self.rank == 0 and status == "complete" and not self.run.kept:
                raise StageFailure("error", "it ended without reporting a checkpoint")
        except StageFailure as failure:
            self._fail(failure)
            return
        resume_step = self.run.resume_step if status == "pending" else None
        self._save(self.run.changed(state=status, resume_step=resume_step))
        self._leave()

    def _fail(self, failure: StageFailure) -> None:
        self.taken_away = failure.kind == "lost"
        if not self.taken_away:
            self._save(self.run.changed(state="failed", error=failure.message))
        self._leave()

    def _leave(self) -> None:
        self._ended = True
        self._pack.leave()

    def _assess(
        self, step: int, metrics: Metrics, has_checkpoint: bool, can_resume: bool
    ) -> tuple[StageRun, StageStatus]:
        """The stage with this report, and whether it is still `running`, `pruned`, or stops as `pending`."""
        if self._step is not None and step < self._step + (not self._reports_ahead):
            raise StageFailure("error", f"steps must rise, but step {step} came after step {self._step}")
        self._step = step
        self._check_still_wanted()
        run = self.run
        if run.reports and step <= run.reports[-1].step:  # It has started over, and not from `resume`.
            self._save(run := self._before(step))
        values = self._checked(step, metrics, has_checkpoint)
        report = Report(step=step, metrics=values, time=time.time(), seconds=self.seconds())
        self._check_time_limit()
        run = run.changed(reports=[*run.reports, report])
        if has_checkpoint:
            run = self._with_best(run.changed(kept=[*run.kept, step]))
        status = self._status(run, step, can_resume)
        if not has_checkpoint:
            return run, status
        if step == run.last_step or status == "pruned":
            run = run.changed(resume_step=None)
        elif can_resume:
            run = run.changed(resume_step=step)
        if self._job.keep != "all":
            run = thinned(run, self._config)
        if self._job.keep == "front":
            run = without_dominated(run, self._config, self._pack.front(step))
        return run, status

    def _status(self, run: StageRun, step: int, can_resume: bool) -> StageStatus:
        if run.last_step is not None and step >= run.last_step:
            return "running"
        if self._falls_behind(run, step):
            return "pruned"
        # Stopping between two checkpoints would throw away the steps since the last.
        return "pending" if can_resume and self._pack.must_stop(step) else "running"

    def _falls_behind(self, run: StageRun, step: int) -> bool:
        halving = self._job.halving
        if halving is None or run.last_step is None or not (run.kept or self._reports_ahead):
            return False
        rungs = enumerate(rung_points(halving, run.reports, run.last_step, self._config))
        return any(
            not passes(halving, point, self._pack.join_rung(rung, step, run.key, point))
            for rung, (reached_at, point) in rungs
            if reached_at == step
        )

    def _check_still_wanted(self) -> None:
        """A worker that was given up for dead may live on, and must leave its successor's files alone."""
        if self.rank == 0:
            stored = self._storage.read_stage(self.run.key)
            if stored is None or stored.attempt != self.run.attempt:
                raise StageFailure("lost", "the stage was taken from this worker")

    def _checked(self, step: int, metrics: Metrics, has_checkpoint: bool) -> dict[str, float]:
        values = {str(name): _number(name, value) for name, value in metrics.items() if value is not None}
        select = self._config.select(self._job.stage)
        missing = [name for name in (*self._job.required, select) if name not in values]
        if has_checkpoint and missing:
            reported = ", ".join(values) or "nothing"
            raise StageFailure("error", f"step {step} did not report {missing[0]!r} (it reported {reported})")
        for name, value in values.items():
            vital = name in (select, AUDIT_FLAGS) or name in self._config.objectives or "loss" in name
            if vital and not math.isfinite(value):
                shown = "NaN" if math.isnan(value) else value
                raise StageFailure("error", f"{name} is {shown} at step {step}")
        return {name: value for name, value in values.items() if math.isfinite(value)}

    def _with_best(self, run: StageRun) -> StageRun:
        best = max(
            run.kept_reports(),
            key=lambda each: (not each.flagged, self._config.merit(run.name, each.metrics)),
            default=None,
        )
        return run.changed(best_step=best.step if best else None)

    def _before(self, step: float) -> StageRun:
        """The stage without what it reported from `step` on."""
        run = self.run
        kept = [earlier for earlier in run.kept if earlier < step]
        return self._with_best(
            run.changed(
                reports=[report for report in run.reports if report.step < step],
                kept=kept,
                dropped=[earlier for earlier in run.dropped if earlier < step],
                resume_step=run.resume_step if run.resume_step in kept else None,
            )
        )

    def _write_checkpoint(self, run: StageRun, checkpoint: Writer) -> None:
        report = run.reports[-1]

        def write(folder: Path) -> None:
            checkpoint(folder)
            settings = self._job.members[run.key]
            write_manifest(folder, self._config.provenance(run, report, self._job.seed, settings))

        self._storage.store.put_folder(checkpoint_name(run.key, report.step), write)

    def _save(self, run: StageRun) -> None:
        """Write stage.json, and then delete the folders that it no longer lists."""
        seconds, cpu_seconds = map(sum, zip(self._spent_before, self._pack.share(), strict=True))
        before, self.run = (
            self.run,
            run.changed(updated=time.time(), seconds=seconds, cpu_seconds=cpu_seconds),
        )
        if self.rank == 0:
            self._storage.write_stage(self.run)
            for step in set(before.stored) - set(run.stored):
                self._storage.store.delete(checkpoint_name(run.key, step))
            if before.resume_step not in (None, run.resume_step):
                self._storage.store.delete(f"stages/{run.key}/state/{before.resume_step}")


def _number(name: str, value: Any) -> float:
    if not isinstance(value, str | bytes):
        with suppress(TypeError, ValueError, RuntimeError):  # torch raises the last for a larger tensor
            return float(value)
    raise StageFailure("error", f"the metric {name!r} should be a number, not {type(value).__name__}")


def _no_state(folder: Path) -> None:
    """The state of a stage that resumes from its checkpoint alone."""

"""The `Context` that a stage runs with: it writes the stage's part of the record."""

import math
import time
import uuid
import warnings
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tcup.credentials import without_credentials
from tcup.execution.batch import Batch
from tcup.execution.job import Job, StageFailure, Worker, timed_out
from tcup.execution.pace import Pace
from tcup.execution.retention import thinned, without_dominated
from tcup.protocol.stage import Metrics, Resume, Writer
from tcup.search.halving import passes, rung_points
from tcup.storage.checksums import Damaged
from tcup.storage.manifest import with_checksums, write_manifest
from tcup.storage.schema import Environment, Provenance, Report, StageRun, StageStatus
from tcup.storage.state import checkpoint_name
from tcup.storage.sweep import SweepStorage, state_name

_PROGRESS_SECONDS = 2


def fetch_inputs(job: Job, storage: SweepStorage, scratch: Path) -> tuple[Path | None, Path]:
    """The checkpoint to start from and the corpus. Damage to them is no fault of the job's members."""
    try:
        parent = storage.fetch(job.parent, scratch / "parent") if job.parent else None
    except Damaged as error:
        raise StageFailure("parent", str(error)) from None
    try:
        return parent, job.data or storage.fetch_data()
    except Damaged as error:
        raise StageFailure("corpus", str(error)) from None


@dataclass(frozen=True)
class Start:
    """Where one member of a job stands."""

    run: StageRun
    resume: Resume | None

    @classmethod
    def fetch(cls, job: Job, key: str, storage: SweepStorage, worker: Worker, scratch: Path) -> "Start":
        run = storage.read_stage(key) or StageRun(key=key, name=job.stage)
        resume, step = None, run.resume_step
        if step is not None:
            try:
                checkpoint = storage.fetch(checkpoint_name(key, step), scratch / "checkpoint")
                state = storage.fetch(state_name(key, step, worker.rank), scratch / "state")
                resume = Resume(step, checkpoint, state)
            except Damaged as error:
                warnings.warn(f"{error}, so its stage starts over", stacklevel=1)
        return cls(run, resume if all(worker.all_gather(resume is not None)) else None)


class StageContext:
    """A step's folders are written first and stage.json last, so a crash costs that step at most.

    Alone, a fault raises. In a pack it is recorded, and `report` answers False.
    """

    def __init__(
        self, job: Job, start: Start, storage: SweepStorage, worker: Worker, batch: Batch, data: Path
    ) -> None:
        self.rank = worker.rank
        self.world_size = worker.world_size
        self.device = worker.device
        self.threads = worker.threads
        self.data = data
        self.seed = job.stage_seed
        self.resume = start.resume
        self.taken_away = False
        self._job = job
        self._storage = storage
        self._worker = worker
        self._batch = batch
        self._select = storage.config.select(job.stage)
        self._run = start.run
        self._spent_before = start.run.seconds, start.run.cpu_seconds
        self._step: int | None = None
        self._has_state = False
        self._ending: StageStatus = "complete"
        self._left = False
        self._pace: Pace | None = None

    def seconds(self) -> float:
        """How long the stage has run, with its earlier attempts. In a pack, that is its share."""
        return self._spent_before[0] + self._batch.share()[0]

    def begin(self, last_step: int | None, environment: Environment) -> None:
        self._forget_from(self.resume.step + 1 if self.resume else -math.inf)
        self._pace = None if last_step is None else Pace(last_step)
        earlier = [each for each in self._run.made_by if each != environment] if self.resume else []
        self._save(
            made_by=[*earlier, environment],
            state="running",
            attempt=uuid.uuid4().hex,
            pack=self._batch.id,
            error=None,
            trace=None,
            last_step=last_step,
            position=None,
            seconds_left=None,
            started=self._run.started or time.time(),
        )

    def progress(self, position: float) -> None:
        pause = _PROGRESS_SECONDS if self._storage.store.folder else 10 * _PROGRESS_SECONDS
        left = self._pace and self._pace.seconds_left(position)
        if self.rank == 0 and not self._left and time.time() - (self._run.updated or 0) >= pause:
            # Whatever is wrong, the next report meets it on every rank.
            with suppress(StageFailure, OSError):
                self._check_still_wanted()
                self._save(position=position, seconds_left=left)

    def report(
        self, step: int, metrics: Metrics, checkpoint: Writer | None = None, state: Writer | None = None
    ) -> bool:
        if self._left:
            return False
        step = int(step)
        self._has_state |= state is not None
        can_resume = state is not None or not self._has_state
        outcome: tuple[StageRun, StageStatus] | StageFailure | None
        try:
            outcome = self._assess(step, metrics, checkpoint, can_resume) if self.rank == 0 else None
        except StageFailure as failure:
            if not self._batch.is_pack:
                raise
            outcome = failure
        outcome = self._worker.all_gather(outcome)[0]
        if isinstance(outcome, StageFailure):
            self._fail(outcome)
            return False
        assert outcome
        run, self._ending = outcome
        if run.resume_step == step:
            name = state_name(run.key, step, self.rank)
            self._storage.store.put_folder(name, with_checksums(state or _nothing))
        self._worker.all_gather(None)
        if self.rank == 0 and checkpoint and step in run.stored:
            self._write_checkpoint(run.reports[-1], checkpoint)
        self._run = run
        self._save(position=step, seconds_left=self._pace and self._pace.seconds_left(step))
        self._worker.all_gather(None)  # No rank writes while rank 0 tidies.
        if self._ending != "complete" and self._batch.is_pack:
            self.end()
        return self._ending == "complete"

    def end(self) -> None:
        if self._left:
            return
        try:
            self._check_still_wanted()
            if self.rank == 0 and self._ending != "pending" and not self._run.kept:
                raise StageFailure("error", "it ended without reporting a checkpoint")
        except StageFailure as failure:
            if not self._batch.is_pack:
                raise
            self._fail(failure)
            return
        resume_step = self._run.resume_step if self._ending == "pending" else None
        self._save(state=self._ending, resume_step=resume_step)
        self._leave()

    def _fail(self, failure: StageFailure) -> None:
        self.taken_away = failure.kind == "lost"
        if not self.taken_away:
            self._save(state="failed", error=without_credentials(failure.message))
        self._leave()

    def _leave(self) -> None:
        self._left = True
        self._batch.leave()

    def _assess(
        self, step: int, metrics: Metrics, checkpoint: Writer | None, can_resume: bool
    ) -> tuple[StageRun, StageStatus]:
        """The stage with this report, and the state that it ends in if it returns now."""
        if self._step is not None and step <= self._step:
            raise StageFailure("error", f"steps must rise, but step {step} came after step {self._step}")
        self._step = step
        self._check_still_wanted()
        if self._run.reports and step <= self._run.reports[-1].step:
            # The stage has started over, and not from `resume`.
            self._forget_from(step)
        values = self._checked(step, metrics, checkpoint is not None)
        report = Report(step=step, metrics=values, time=time.time(), seconds=self.seconds())
        if self._job.time_limit is not None and report.seconds > self._job.time_limit:
            raise StageFailure("error", timed_out(self._job.time_limit))
        run = self._run.changed(reports=[*self._run.reports, report])
        if checkpoint is None:
            return run, self._verdict(run, step)
        run = run.changed(kept=[*run.kept, step])
        merit = self._storage.config.merit
        best = max(run.kept_reports(), key=lambda each: (not each.flagged, merit(run.name, each.metrics)))
        run = run.changed(best_step=best.step)
        ending = self._verdict(run, step)
        if step == run.last_step or ending == "pruned":
            run = run.changed(resume_step=None)
        elif can_resume:
            run = run.changed(resume_step=step)
        if self._job.thins:
            run = thinned(run, self._storage.config)
        if self._job.drops_dominated:
            run = without_dominated(run, self._storage.config, self._batch.front(step))
        return run, ending

    def _check_still_wanted(self) -> None:
        """A worker that was given up for dead may live on, and must leave its successor's files alone."""
        if self.rank == 0:
            stored = self._storage.read_stage(self._run.key)
            if stored is None or stored.attempt != self._run.attempt:
                raise StageFailure("lost", "the stage was taken from this worker")

    def _checked(self, step: int, metrics: Metrics, has_checkpoint: bool) -> dict[str, float]:
        values = {str(name): float(value) for name, value in metrics.items() if value is not None}
        for name in (*self._job.required, self._select) if has_checkpoint else ():
            if name not in values:
                reported = ", ".join(values) or "nothing"
                raise StageFailure("error", f"step {step} did not report {name!r} (it reported {reported})")
        for name, value in values.items():
            vital = name == self._select or name in self._storage.config.objectives or "loss" in name
            if vital and not math.isfinite(value):
                raise StageFailure(
                    "error", f"{name} is {'NaN' if math.isnan(value) else value} at step {step}"
                )
        return {name: value for name, value in values.items() if math.isfinite(value)}

    def _write_checkpoint(self, report: Report, checkpoint: Writer) -> None:
        def write(folder: Path) -> None:
            checkpoint(folder)
            write_manifest(folder, self._provenance(report))

        self._storage.store.put_folder(checkpoint_name(self._run.key, report.step), write)

    def _provenance(self, report: Report) -> Provenance:
        config, job = self._storage.config, self._job
        return Provenance(
            trainable=config.spec["trainable"],
            stage=job.stage,
            key=self._run.key,
            step=report.step,
            seed=job.seed,
            settings=job.members[self._run.key],
            data_settings=config.spec["data"],
            data=config.data,
            earlier_data=config.earlier_data,
            validation=report.metrics,
            made_by=self._run.made_by,
        )

    def _verdict(self, run: StageRun, step: int) -> StageStatus:
        if run.last_step is not None and step >= run.last_step:
            return "complete"
        if run.last_step is not None and self._falls_behind(run, step, run.last_step):
            return "pruned"
        return "pending" if self._batch.must_stop(step) else "complete"

    def _falls_behind(self, run: StageRun, step: int, last_step: int) -> bool:
        halving, objectives = self._job.halving, self._storage.config.objectives
        if halving is None or not run.kept:
            return False
        return any(
            not passes(halving, point, self._batch.join_rung(rung, step, run.key, point))
            for rung, (reached_at, point) in enumerate(
                rung_points(halving, run.reports, last_step, objectives)
            )
            if reached_at == step
        )

    def _forget_from(self, step: float) -> None:
        run = self._run
        kept = [earlier for earlier in run.kept if earlier < step]
        self._run = run.changed(
            reports=[report for report in run.reports if report.step < step],
            kept=kept,
            dropped=[earlier for earlier in run.dropped if earlier < step],
            resume_step=run.resume_step if run.resume_step in kept else None,
        )

    def _save(self, **changes: Any) -> None:
        seconds, cpu_seconds = map(sum, zip(self._spent_before, self._batch.share(), strict=True))
        self._run = self._run.changed(
            **changes, updated=time.time(), seconds=seconds, cpu_seconds=cpu_seconds
        )
        if self.rank == 0:
            self._storage.write_stage(self._run)
            self._storage.tidy_stage(self._run)


def _nothing(folder: Path) -> None:
    """The state of a stage that resumes from its checkpoint alone."""

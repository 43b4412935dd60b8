"""The `Context` that a stage runs with: it writes the stage's part of the record."""

import math
import time
import uuid
from pathlib import Path
from typing import Any

from tcup.execution.job import Job, StageFailure, Worker
from tcup.protocol.stage import Metrics, Resume, Writer
from tcup.record import pareto
from tcup.record.checkpoint import PROVENANCE
from tcup.record.entries import Environment, Provenance, Report, StageRun, StageStatus
from tcup.record.record import Record, state_name
from tcup.record.snapshot import checkpoint_name
from tcup.search.halving import passes, rung_points


class StageContext:
    """A step's folders are written first and stage.json last, so a crash costs that step at most."""

    def __init__(self, job: Job, record: Record, worker: Worker) -> None:
        self.rank = worker.rank
        self.world_size = worker.world_size
        self.device = worker.device
        self.threads = worker.threads
        self.data = job.data or record.fetch_data()
        self.seed = job.stage_seed
        self.resume: Resume | None = None
        self._gather = worker.gather or (lambda value: [value])
        self._job = job
        self._record = record
        self._select = record.header.select(job.stage)
        self._run = record.read_stage(job.key) or StageRun(key=job.key, name=job.stage)
        self._origin = time.monotonic() - self._run.seconds
        self._cpu_origin = time.process_time() * self.world_size - self._run.cpu_seconds
        self._step: int | None = None
        self._has_state = False
        self._ending: StageStatus = "complete"

    def seconds(self) -> float:
        """How long the stage has run, with its earlier attempts."""
        return time.monotonic() - self._origin

    def begin(self, last_step: int | None, environment: Environment, scratch: Path) -> None:
        resume = self._fetch_resume(scratch)
        if all(self._gather(resume is not None)):
            self.resume = resume
        self._forget_from(self.resume.step + 1 if self.resume else -math.inf)
        earlier = [each for each in self._run.made_by if each != environment] if self.resume else []
        self._save(
            made_by=[*earlier, environment],
            state="running",
            attempt=uuid.uuid4().hex,
            error=None,
            trace=None,
            last_step=last_step,
            started=self._run.started or time.time(),
        )
        self._gather(None)  # No rank writes while rank 0 tidies.

    def _fetch_resume(self, scratch: Path) -> Resume | None:
        key, step, store = self._job.key, self._run.resume_step, self._record.store
        if step is None:
            return None
        try:
            checkpoint = store.fetch(checkpoint_name(key, step), scratch / "checkpoint")
            return Resume(step, checkpoint, store.fetch(state_name(key, step, self.rank), scratch / "state"))
        except FileNotFoundError:
            return None

    def report(
        self, step: int, metrics: Metrics, checkpoint: Writer | None = None, state: Writer | None = None
    ) -> bool:
        step = int(step)
        if self._step is not None and step <= self._step:
            raise StageFailure("error", f"steps must rise, but step {step} came after step {self._step}")
        self._step = step
        self._check_still_wanted()
        if self._run.reports and step <= self._run.reports[-1].step:
            # The stage has started over, and not from `resume`.
            self._forget_from(step)
        values = self._checked(step, metrics, checkpoint is not None) if self.rank == 0 else {}
        saves = self._gather(checkpoint is not None)[0]
        self._has_state |= state is not None
        resumable = saves and (state is not None or not self._has_state)
        if resumable:
            self._record.store.put_folder(state_name(self._job.key, step, self.rank), state or _nothing)
        self._gather(None)
        if self.rank == 0:
            self._commit(
                Report(step=step, metrics=values, time=time.time(), seconds=self.seconds()),
                checkpoint,
                resumable,
            )
            self._ending = self._verdict(step)
        self._ending = self._gather(self._ending)[0]
        return self._ending == "complete"

    def end(self) -> None:
        self._check_still_wanted()
        if self.rank == 0 and self._ending != "pending" and not self._run.kept:
            raise StageFailure("error", "it ended without reporting a checkpoint")
        resume_step = self._run.resume_step if self._ending == "pending" else None
        self._save(state=self._ending, resume_step=resume_step)

    def _check_still_wanted(self) -> None:
        """A worker that was given up for dead may live on, and must leave its successor's files alone."""
        if self.rank == 0:
            stored = self._record.read_stage(self._job.key)
            if stored is None or stored.attempt != self._run.attempt:
                raise StageFailure("lost", "the stage was taken from this worker")

    def _checked(self, step: int, metrics: Metrics, has_checkpoint: bool) -> dict[str, float]:
        values = {str(name): float(value) for name, value in metrics.items() if value is not None}
        for name in (*self._job.required, self._select) if has_checkpoint else ():
            if name not in values:
                reported = ", ".join(values) or "nothing"
                raise StageFailure("error", f"step {step} did not report {name!r} (it reported {reported})")
        for name, value in values.items():
            vital = name == self._select or name in self._record.header.objectives or "loss" in name
            if vital and not math.isfinite(value):
                raise StageFailure(
                    "error", f"{name} is {'NaN' if math.isnan(value) else value} at step {step}"
                )
        return {name: value for name, value in values.items() if math.isfinite(value)}

    def _commit(self, report: Report, checkpoint: Writer | None, resumable: bool) -> None:
        run = self._run.changed(reports=[*self._run.reports, report])
        if checkpoint is not None:

            def write(folder: Path) -> None:
                checkpoint(folder)
                (folder / PROVENANCE).write_text(self._provenance(report).model_dump_json(indent=1), "utf-8")

            self._record.store.put_folder(checkpoint_name(run.key, report.step), write)
            run = run.changed(
                kept=[*run.kept, report.step], resume_step=report.step if resumable else run.resume_step
            )
            run = run.changed(kept=self._worth_keeping(run))
        self._run = run
        self._save()

    def _worth_keeping(self, run: StageRun) -> list[int]:
        """The stage's own front, its best, its latest, and the one to resume from."""
        objectives = self._record.header.objectives
        scored = [report for report in run.kept_reports() if objectives.keys() <= report.metrics.keys()]
        front = pareto.non_dominated([pareto.to_point(report.metrics, objectives) for report in scored])
        best = run.best(self._select)
        steps = {scored[index].step for index in front} | {best and best.step, run.kept[-1], run.resume_step}
        return [step for step in run.kept if step in steps]

    def _provenance(self, report: Report) -> Provenance:
        header, job = self._record.header, self._job
        return Provenance(
            trainable=header.spec["trainable"],
            stage=job.stage,
            key=job.key,
            step=report.step,
            seed=job.seed,
            settings=job.settings,
            data_settings=header.spec["data"],
            data=header.data,
            validation=report.metrics,
            made_by=self._run.made_by,
        )

    def _verdict(self, step: int) -> StageStatus:
        """The state that the stage ends in if it returns now."""
        last_step = self._run.last_step
        if last_step is not None and step >= last_step:
            return "complete"
        if last_step is not None and self._falls_behind(step, last_step):
            return "pruned"
        return "pending" if self._record.has_stop_mark() else "complete"

    def _falls_behind(self, step: int, last_step: int) -> bool:
        halving, objectives = self._job.halving, self._record.header.objectives
        if halving is None or not self._run.kept:
            return False
        for rung, (reached_at, point) in enumerate(
            rung_points(halving, self._run.reports, last_step, objectives)
        ):
            if reached_at == step:
                others = self._record.read_rungs()[rung]
                if not passes(halving, point, [peer for key, peer in others.items() if key != self._job.key]):
                    return True
        return False

    def _forget_from(self, step: float) -> None:
        run = self._run
        kept = [earlier for earlier in run.kept if earlier < step]
        self._run = run.changed(
            reports=[report for report in run.reports if report.step < step],
            kept=kept,
            resume_step=run.resume_step if run.resume_step in kept else None,
        )

    def _save(self, **changes: Any) -> None:
        # The ranks do equal work, so rank 0's CPU time stands for each.
        cpu_seconds = time.process_time() * self.world_size - self._cpu_origin
        self._run = self._run.changed(
            **changes, updated=time.time(), seconds=self.seconds(), cpu_seconds=cpu_seconds
        )
        if self.rank == 0:
            self._record.write_stage(self._run)
            self._record.tidy_stage(self._run)


def _nothing(folder: Path) -> None:
    """The state of a stage that resumes from its checkpoint alone."""

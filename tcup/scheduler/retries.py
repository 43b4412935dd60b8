"""What becomes of a job's stages when it breaks: they run again, run in halves, or fail."""

import logging
import math
import time
from collections import Counter
from collections.abc import Hashable, Sequence

from tcup.execution.job import Job, StageFailure, timed_out
from tcup.storage.schema import StageRun

logger = logging.getLogger(__name__)


class RetryPolicy:
    """Nobody can tell which member broke a pack, so a stage fails only once it has broken down alone."""

    def __init__(self, retries: int) -> None:
        self._retries = retries
        self._losses: Counter[tuple[str, int | None]] = Counter()
        self._false_starts: Counter[str] = Counter()
        self._announced: set[tuple[str, str]] = set()
        self.halved: dict[str, int] = {}
        """By stage, the largest pack that a member of a broken one may join."""
        self.fits: dict[Hashable, int] = {}
        """By kind of pack, half the size that ran out of memory. Later packs start there."""
        self.whole_card: set[str] = set()
        """The stages that ran out of memory on a shared card, and wait for one of their own."""

    def may_start_again(self, job: Job) -> bool:
        """For a job whose worker was lost before the stage began, which is no fault of the stage's."""
        self._false_starts[job.key] += 1
        return self._false_starts[job.key] <= self._retries

    def after(
        self, failure: StageFailure, job: Job, runs: Sequence[StageRun], kind: Hashable, seconds: float
    ) -> list[StageRun]:
        """`runs` were in the pack that broke, `seconds` after the job was launched."""
        if len(runs) == 1:
            if failure.kind == "memory":  # The trial was the cause, and not the size of a pack.
                self.fits.pop(kind, None)
            return [self._alone(failure, job, runs[0])]
        halve = True
        if failure.kind == "lost":
            overdue = seconds + max(run.seconds for run in runs) >= (job.time_limit or math.inf)
            halve = max(map(self._count_loss, runs)) > self._retries or overdue
        if halve:
            half = math.ceil(len(runs) / 2)
            self.halved.update(dict.fromkeys((run.key for run in runs), half))
            if failure.kind == "memory":
                self.fits[kind] = half
            self._announce(
                job, failure, f"A pack of {len(runs)} {job.stage} stages broke, and goes on in halves"
            )
        return [run.interrupted() for run in runs]

    def _alone(self, failure: StageFailure, job: Job, run: StageRun) -> StageRun:
        cause = failure.message
        if failure.kind == "memory" and 0 < job.resources.gpus < 1:
            self.whole_card.add(run.key)
            self.halved[run.key] = 1
            self._announce(job, failure, f"A {job.stage} stage waits for a whole card")
            return run.interrupted()
        if failure.kind == "lost":
            ran = run.seconds + time.time() - (run.updated or time.time())
            losses = self._count_loss(run)
            if job.time_limit is not None and ran >= job.time_limit:
                cause = timed_out(job.time_limit)
            elif losses <= self._retries:
                return run.interrupted()
            else:
                cause = f"its worker died {losses} times without making a step: {cause}"
        return run.changed(state="failed", error=cause, trace=failure.trace)

    def _count_loss(self, run: StageRun) -> int:
        self._losses[run.key, run.resume_step] += 1
        return self._losses[run.key, run.resume_step]

    def _announce(self, job: Job, failure: StageFailure, news: str) -> None:
        cause = failure.message.partition("\n")[0][:300]
        if (job.stage, cause) not in self._announced:
            self._announced.add((job.stage, cause))
            logger.info("%s: %s", news, cause)

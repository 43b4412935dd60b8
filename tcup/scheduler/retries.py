"""What becomes of a job's stages when it breaks: they run again, run in halves, or fail."""

import math
import time
from collections import Counter
from collections.abc import Callable, Hashable, Sequence

from tcup.credentials import without_credentials
from tcup.execution.job import StageFailure, timed_out
from tcup.spec.spec import Spec
from tcup.storage.schema import StageRun


class Setbacks:
    """Nobody can tell which member broke a pack, so a stage fails only once it has broken down alone."""

    def __init__(self, spec: Spec, say: Callable[[str], None]) -> None:
        self._spec, self._say = spec, say
        self._losses: Counter[tuple[str, int | None]] = Counter()
        self._said: set[tuple[str, str]] = set()
        self.halved: dict[str, int] = {}
        """By key, the largest pack that a member of a broken one may join."""
        self.fits: dict[Hashable, int] = {}
        """By kind of pack, half the size that ran out of memory. Later packs start there."""

    def after(
        self, failure: StageFailure, runs: Sequence[StageRun], kind: Hashable, seconds: float
    ) -> list[StageRun]:
        """`runs` were in the batch that broke, `seconds` after their job was launched."""
        if len(runs) == 1:
            if failure.kind == "memory":  # The trial was the cause, and not the size of a pack.
                self.fits.pop(kind, None)
            return [self._alone(failure, runs[0])]
        halve, limit = True, self._spec.time_limit
        if failure.kind == "lost":
            overdue = limit is not None and seconds + max(run.seconds for run in runs) >= limit
            halve = max(map(self._count_loss, runs)) > self._spec.retries or overdue
        if halve:
            half = math.ceil(len(runs) / 2)
            self.halved.update(dict.fromkeys((run.key for run in runs), half))
            if failure.kind == "memory":
                self.fits[kind] = half
            self._announce(runs, failure)
        return [run.interrupted() for run in runs]

    def _alone(self, failure: StageFailure, run: StageRun) -> StageRun:
        cause, limit = failure.message, self._spec.time_limit
        if failure.kind == "lost":
            ran = run.seconds + (time.time() - run.updated if run.state == "running" and run.updated else 0)
            losses = self._count_loss(run)
            if limit is not None and ran >= limit:
                cause = timed_out(limit)
            elif losses <= self._spec.retries:
                return run.interrupted()
            else:
                cause = f"its worker died {losses} times without making a step: {cause}"
        trace = failure.trace and without_credentials(failure.trace)
        return run.changed(state="failed", error=without_credentials(cause), trace=trace)

    def _count_loss(self, run: StageRun) -> int:
        self._losses[run.key, run.resume_step] += 1
        return self._losses[run.key, run.resume_step]

    def _announce(self, runs: Sequence[StageRun], failure: StageFailure) -> None:
        cause = without_credentials(failure.message).partition("\n")[0][:300]
        if (news := (runs[0].name, cause)) not in self._said:
            self._said.add(news)
            self._say(f"A pack of {len(runs)} {runs[0].name} stages broke, and goes on in halves: {cause}")

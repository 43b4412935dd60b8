"""Lets the real planner hand out a whole sweep's jobs, with a record in memory and nothing trained."""

import dataclasses
from collections import deque
from collections.abc import Mapping
from pathlib import Path

from tcup.execution.job import Job
from tcup.protocol.stage import Writer
from tcup.scheduler.plan import DEFAULT_TRIALS, Setup
from tcup.scheduler.scheduler import Planner
from tcup.search.proposals import IsNew, Proposer
from tcup.spec.spec import Configuration
from tcup.storage.identity import StageIndex
from tcup.storage.schema import Report, StageRun, Trial
from tcup.storage.state import SweepState
from tcup.storage.stores import Store
from tcup.storage.sweep import SweepStorage


def rehearse(
    setup: Setup, found: SweepState, slots: int, room: Mapping[str, int]
) -> tuple[list[Trial], list[Job]]:
    """The record's trials with the next ones, and the jobs in the order of their launch."""
    spec = setup.spec
    storage = SweepStorage(_Memory(), setup.config)
    others = [other.read() for other in setup.reuse]
    for trial in found.trials.values():
        storage.write_trial(trial)
    for run in found.stages.values():
        storage.write_stage(run)
    for other in others:
        for run in other.stages.values():
            is_parent = run.name != other.config.stages[-1].name
            needed = run.key not in found.stages or found.stages[run.key].state == "pending"
            if needed and run.state == "complete" and run.serves(is_parent):
                storage.write_stage(run)

    # Without results, every sampler draws at random.
    drawing = spec if spec.sampler == "grid" else spec.model_copy(update={"sampler": "random"})
    work = dataclasses.replace(setup, spec=drawing).work(found)
    endless = work.searching and spec.sampler != "grid"
    total = work.trials or (len(found.trials) + DEFAULT_TRIALS if endless else None)
    spec = spec.model_copy(update={"keep": "stage"})
    work = dataclasses.replace(work, spec=spec, proposer=_Untold(work.proposer), trials=total, reuse=())
    planner = Planner(storage, work)
    planner.index = StageIndex(spec.method, found, others)
    jobs: list[Job] = []
    running: deque[Job] = deque()
    while (job := planner.next_job(slots, room)) or running:
        if job:
            jobs.append(job)
            running.append(job)
            continue
        job = running.popleft()
        report = Report(step=1, metrics={setup.config.select(job.stage): 0}, time=0, seconds=0)
        for key in job.members:
            storage.write_stage(
                StageRun(key=key, name=job.stage, state="complete", reports=[report], kept=[1], best_step=1)
            )
        planner.finished(job.key)
    return list(planner.state().trials.values()), jobs


@dataclasses.dataclass
class _Untold:
    proposer: Proposer

    def propose(self, number: int, is_new: IsNew) -> Configuration | None:
        return self.proposer.propose(number, is_new)

    def tell(self, trial: Trial, state: SweepState) -> None:
        pass


class _Memory(Store):
    """Holds files, and no checkpoints."""

    location = "rehearsal"

    def __init__(self) -> None:
        self._files: dict[str, bytes] = {}

    def read(self, name: str) -> bytes | None:
        return self._files.get(name)

    def write(self, name: str, content: bytes) -> None:
        self._files[name] = content

    def names(self, folder: str = "") -> list[str]:
        if folder != "trials":  # The planner lists other folders only to tidy their checkpoints.
            return []
        return sorted(name.removeprefix("trials/") for name in self._files if name.startswith("trials/"))

    def delete(self, name: str) -> None:
        self._files.pop(name, None)

    def put_folder(self, name: str, writer: Writer) -> None:
        raise OSError(f"{name}: a rehearsal stores no folders")

    def fetch(self, name: str, into: Path) -> Path:
        raise FileNotFoundError(name)

"""Times the first steps of each stage of the defaults, in a process that can be ended at any moment."""

import os
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from tcup.errors import TcupError
from tcup.execution.capacity import this_machine
from tcup.execution.job import Job, StageFailure, Worker
from tcup.execution.runner import run_job
from tcup.record.entries import StageRun
from tcup.record.folder_store import FolderStore
from tcup.record.identity import StageIndex
from tcup.record.record import Record
from tcup.record.snapshot import Snapshot, checkpoint_name

if TYPE_CHECKING:
    from tcup.execution.driver import Setup

ENOUGH_SECONDS = 10
"""After this long, one step will do."""
LIMIT_SECONDS = 180


@dataclass(frozen=True)
class Cost:
    startup: float
    per_step: float
    checkpoint_bytes: int

    def seconds(self, step: int | None, last_step: int | None) -> float | None:
        return None if last_step is None else self.startup + self.per_step * (last_step - (step or 0))


def probe(setup: "Setup", say: Callable[[str], None]) -> dict[str, Cost]:
    """By stage. One that makes no step within the limit is left out, with those after it."""
    spec, costs, parent = setup.spec, {}, None
    trial = StageIndex(spec.method, Snapshot(setup.header, {}, {})).trial(0, spec.point({}))
    with tempfile.TemporaryDirectory(prefix="tcup-probe-") as scratch:
        record = Record(FolderStore(Path(scratch)), setup.header)
        record.write_header()
        for name, key in zip(trial.settings, trial.stages, strict=True):
            say(f"Timing the first steps of {name}.")
            resources = spec.resources_for(name)
            job = Job(
                scratch,
                name,
                {key: trial.settings},
                trial.seed,
                parent,
                resources,
                setup.data.folder,
                spec.import_paths,
            )
            machine = this_machine({name: resources})
            worker = Worker(
                device="cuda" if machine.gpus else "cpu",
                threads=max(1, int(min(resources.cpus_each, machine.cpus))),
            )
            run = _first_steps(record, job, worker)
            if run is None:
                say(f"{name} made no step in {LIMIT_SECONDS} s, so there is no estimate from there on.")
                break
            parent = checkpoint_name(key, run.kept[-1])
            size = sum(file.stat().st_size for file in Path(scratch, parent).rglob("*") if file.is_file())
            costs[name] = _cost(run, size)
    return costs


def _cost(run: StageRun, size: int) -> Cost:
    first, last = run.reports[0], run.reports[-1]
    if first is last:
        return Cost(0.0, last.seconds / max(last.step, 1), size)
    per_step = (last.seconds - first.seconds) / (last.step - first.step)
    return Cost(max(first.seconds - per_step * first.step, 0.0), per_step, size)


def _first_steps(record: Record, job: Job, worker: Worker) -> StageRun | None:
    start = time.monotonic()
    environment = os.environ | {
        "TMPDIR": job.store,
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
    }
    command = [sys.executable, "-m", __name__]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, env=environment
    ) as child:
        try:
            assert child.stdin
            pickle.dump((job, worker), child.stdin)
            child.stdin.close()
            while child.poll() is None and (waited := time.monotonic() - start) < LIMIT_SECONDS:
                run = record.read_stage(job.key)
                if run and run.kept and (len(run.reports) > 1 or (run.kept[-1] and waited > ENOUGH_SECONDS)):
                    break
                with suppress(subprocess.TimeoutExpired):
                    child.wait(0.1)
            failed = child.poll()
        finally:
            child.kill()
    run = record.read_stage(job.key)
    if failed:
        raise TcupError(f"the probe of {job.stage} failed: {(run and run.error) or f'exit code {failed}'}")
    return run if run and run.kept else None


def _main() -> None:
    job, worker = pickle.load(sys.stdin.buffer)
    try:
        run_job(job, worker)
    except StageFailure as failure:
        Record.open(job.store).write_stage(StageRun(key=job.key, name=job.stage, error=failure.message))
        sys.exit(1)


if __name__ == "__main__":
    _main()

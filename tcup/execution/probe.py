"""Times the first steps of each stage of the defaults, in a process that can be ended at any moment."""

import dataclasses
import itertools
import math
import os
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from tcup.errors import TcupError
from tcup.execution.capacity import this_machine
from tcup.execution.job import Job, StageFailure, Worker
from tcup.execution.runner import run_job
from tcup.execution.workplace import StartFailure, Workplace
from tcup.scheduler.local import local_worker
from tcup.scheduler.plan import Setup
from tcup.storage.checksums import Damaged
from tcup.storage.identity import StageIndex
from tcup.storage.schema import StageRun
from tcup.storage.state import SweepState, checkpoint_name
from tcup.storage.stores import FolderStore
from tcup.storage.sweep import SweepStorage

ENOUGH_SECONDS = 10
"""After this long, one step will do."""
LIMIT_SECONDS = 180
_OUTCOME = "outcome.json"


@dataclass(frozen=True)
class Timing:
    """Of one batch, in seconds."""

    trials: int
    startup: float
    per_step: float

    def seconds(self, steps: int) -> float:
        return self.startup + self.per_step * steps


@dataclass(frozen=True)
class Cost:
    alone: Timing
    packed: Timing | None
    checkpoint_bytes: int
    """Without the files that it shares with its parent."""

    def seconds(self, trials: int, steps: int) -> float:
        """On the line through the two timings. A larger pack than the one timed costs in proportion."""
        alone = self.alone.seconds(steps)
        if self.packed is None or trials == 1:
            return alone * trials
        packed, timed = self.packed.seconds(steps), self.packed.trials
        if trials >= timed:
            return packed * trials / timed
        return alone + (packed - alone) * (trials - 1) / (timed - 1)


def probe(
    setup: Setup, jobs: Sequence[Job], packs: Mapping[str, int], say: Callable[[str], None]
) -> dict[str, Cost]:
    """For the stages that `jobs` hold, alone and in a pack of the size in `packs`.

    One that makes no step within the limit is left out, and so is a later one that has no other parent.
    """
    spec, costs, parent = setup.spec, {}, None
    trial = StageIndex(spec.method, SweepState(setup.config, {}, {})).trial(0, spec.point({}))
    with tempfile.TemporaryDirectory(prefix="tcup-probe-") as scratch:
        storage = SweepStorage(FolderStore(Path(scratch)), setup.config)
        storage.write_config()
        with closing(_Child(storage, Workplace.of(spec, setup.config.functions))) as child:
            for position, stage in enumerate(spec.method.stages):
                name, resources = stage.name, spec.resources_for(stage.name)
                parents = dict.fromkeys(job.parent for job in jobs if job.stage == name and job.parent)
                parent = _copy_a_stored_one(parents, setup, storage) or parent
                if name not in packs or (position and not parent):
                    parent = None
                    continue
                say(f"Timing the first steps of {name}.")
                key = f"{position:016x}"  # No stored parent has it.
                members, data = {key: trial.settings}, setup.data.folder
                job = Job(scratch, name, members, trial.seed, parent, resources, data, spec.import_paths)
                machine = this_machine({name: resources})
                threads = max(1, int(min(resources.cpus_each, machine.cpus)))
                worker = Worker(device="cuda" if machine.gpus else "cpu", threads=threads)
                worker = local_worker(resources) if spec.runs_locally else worker
                run, parent = child.first_steps(job, worker), None
                if run is None:
                    say(f"{name} saved no checkpoint in {LIMIT_SECONDS} s, so there is no estimate for it.")
                    continue
                size = packs[name] if stage.packs_by(trial.settings[name]) is not None else 1
                packed = _time_a_pack(child, job, worker, size, say)
                parent = checkpoint_name(key, run.kept[-1])
                costs[name] = Cost(_timing(run, 1), packed, _added_bytes(Path(scratch, parent), job))
    return costs


def _copy_a_stored_one(checkpoints: Iterable[str], setup: Setup, into: SweepStorage) -> str | None:
    """The first of these that the sweep, or one that it reuses, has already."""
    for name, source in itertools.product(checkpoints, filter(None, (setup.earlier, *setup.reuse))):
        run = source.read_stage(name.split("/")[1])
        if (
            run
            and run.state == "complete"
            and name in (checkpoint_name(run.key, step) for step in run.stored)
        ):
            with suppress(Damaged):
                into.copy_stage(run, source)
                return name
    return None


def _time_a_pack(
    child: "_Child", job: Job, worker: Worker, size: int, say: Callable[[str], None]
) -> Timing | None:
    while size > 1:
        say(f"Timing a pack of {size}.")
        members = {f"{job.key}{size:06x}{number:06x}": job.members[job.key] for number in range(size)}
        try:
            run = child.first_steps(dataclasses.replace(job, members=members), worker)
        except MemoryError:
            size = math.ceil(size / 2)
            continue
        # The worker may have cut the pack to fit its card.
        together = [each for each in child.storage.read_stages(list(members)) if each]
        return _timing(run, sum(each.pack == run.pack for each in together)) if run else None
    return None


def _added_bytes(checkpoint: Path, job: Job) -> int:
    inherited = {file.stat().st_ino for file in Path(job.store, job.parent).rglob("*")} if job.parent else ()
    files = (file.stat() for file in checkpoint.rglob("*") if file.is_file())
    return sum(file.st_size for file in files if file.st_ino not in inherited)


def _timing(run: StageRun, trials: int) -> Timing:
    """A report's seconds are its trial's share."""
    first, last = run.reports[0], run.reports[-1]
    if first is last:
        return Timing(trials, 0.0, trials * last.seconds / max(last.step, 1))
    per_step = (last.seconds - first.seconds) / (last.step - first.step)
    return Timing(trials, trials * max(first.seconds - per_step * first.step, 0.0), trials * per_step)


class _Child:
    """Runs one job after another, so that, as in a sweep, only the first pays for the imports."""

    def __init__(self, storage: SweepStorage, workplace: Workplace) -> None:
        self.storage = storage
        self._workplace = workplace
        self._process: subprocess.Popen[bytes] | None = None

    def first_steps(self, job: Job, worker: Worker) -> StageRun | None:
        storage, start = self.storage, time.monotonic()
        storage.set_stop_mark(False)
        storage.store.delete(_OUTCOME)
        process = self._process = self._process or self._start()
        assert process.stdin
        with suppress(BrokenPipeError):  # Its exit code is seen below.
            pickle.dump((self._workplace, job, worker), process.stdin)
            process.stdin.flush()
        while (outcome := storage.store.read_json(_OUTCOME)) is None:
            if process.poll() is not None:
                raise TcupError(
                    f"the probe of {job.stage} failed: its process ended with code {process.returncode}"
                )
            run, waited = storage.read_stage(job.key), time.monotonic() - start
            slow = run and any(run.kept) and run.reports[-1].seconds * len(job.members) > ENOUGH_SECONDS
            if slow or waited > LIMIT_SECONDS:
                self.close()
                break
            if run and run.kept and not storage.has_stop_mark():
                storage.set_stop_mark(True)
            time.sleep(0.05)
        run = storage.read_stage(job.key)
        if outcome and outcome["kind"] == "memory" and len(job.members) > 1:
            raise MemoryError
        if error := outcome["message"] if outcome else run and run.error:
            raise TcupError(f"the probe of {job.stage} failed: {error}")
        return run if run and run.kept else None

    def _start(self) -> "subprocess.Popen[bytes]":
        environment = os.environ | {
            "TMPDIR": self.storage.store.location,
            "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
        }
        command = [sys.executable, "-m", __name__]
        return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, env=environment)

    def close(self) -> None:
        if self._process:
            self._process.kill()
            self._process.communicate()
            self._process = None


def _main() -> None:
    while True:
        try:
            workplace, job, worker = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        outcome = {}
        try:
            workplace.enter()
            run_job(job, worker)
        except StartFailure as failure:
            outcome = {"kind": "error", "message": str(failure)}
        except StageFailure as failure:
            outcome = {"kind": failure.kind, "message": failure.message}
        FolderStore(Path(job.store)).write_json(_OUTCOME, outcome)


if __name__ == "__main__":
    _main()

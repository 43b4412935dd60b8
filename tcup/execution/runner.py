"""Runs one job on one rank. Every backend comes through here."""

import errno
import faulthandler
import logging
import math
import re
import sys
import tempfile
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from tcup.errors import InputError
from tcup.execution import capacity
from tcup.execution.command import CommandContext
from tcup.execution.context import PackState, StageContext
from tcup.execution.job import Job, StageFailure, Worker, WorkerEnv
from tcup.protocol.process import CommandFailed
from tcup.protocol.script import Script
from tcup.protocol.stage import Resume
from tcup.storage import stores
from tcup.storage.checksums import Damaged
from tcup.storage.environment import environment
from tcup.storage.schema import StageRun
from tcup.storage.state import checkpoint_name
from tcup.storage.stores import StorageError
from tcup.storage.sweep import SweepStorage, state_name

logger = logging.getLogger(__name__)

T = TypeVar("T")
Start = tuple[StageRun, Resume | None]
FinalMetrics = list[dict[str, float]]
"""The last report of each stage of a job."""

# torch's libraries and safetensors have no type for these faults, and tell them apart only in words.
_PEER_GONE = re.compile(r"gloo/transport|(?i:connection (closed|reset) by peer)|NCCL.*(remote process|abort)")
_DISK_FULL = re.compile(
    r"No space left on device|Disk quota exceeded|inline_container.*(file write failed|unexpected pos \d)"
)
_NO_MEMORY = re.compile(r"CUDA.*out of memory|_STATUS_\w*ALLOC(ATION)?_FAILED|can't allocate memory")
_WRITES_AT_ONCE = 8


def run_job(job: Job, env: WorkerEnv, worker: Worker) -> FinalMetrics:
    """Run its members from their last checkpoints until they end or are stopped. Raises only StageFailure."""
    try:
        with tempfile.TemporaryDirectory(prefix="tcup-") as scratch:
            return _Runner(job, env, worker, Path(scratch)).run()
    except StageFailure:
        raise
    except (Exception, SystemExit) as error:
        failure = as_failure(error, worker)
    # Only here is the error gone, whose traceback held on to the stage's tensors.
    if failure.kind == "memory":
        capacity.release_memory()
    raise failure


def as_failure(error: BaseException, worker: Worker) -> StageFailure:
    message = f"{type(error).__name__}: {error}".removesuffix(": ")
    trace = "".join(traceback.format_exception(error))
    number = error.errno if isinstance(error, OSError) else None
    native = (
        str(error) if isinstance(error, RuntimeError) or type(error).__name__ == "SafetensorError" else ""
    )
    if worker.interrupted() or (worker.world_size > 1 and _PEER_GONE.search(native)):
        return StageFailure("lost", message, trace)
    if isinstance(error, CommandFailed):
        return StageFailure("lost" if error.killed else "error", str(error))
    if isinstance(error, capacity.UnusableDevice):
        return StageFailure("fatal", str(error), trace)
    if isinstance(error, StorageError) or number in (errno.ENOSPC, errno.EDQUOT) or _DISK_FULL.search(native):
        return StageFailure("fatal", f"cannot store the sweep's work: {error}", trace)
    out_of_memory = isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError"
    if out_of_memory or number == errno.ENOMEM or _NO_MEMORY.search(native):
        return StageFailure("memory", f"out of memory ({message})", trace)
    return StageFailure("error", message, trace)


class _Runner:
    def __init__(self, job: Job, env: WorkerEnv, worker: Worker, scratch: Path) -> None:
        self._job, self._env, self._worker, self._scratch = job, env, worker, scratch
        stores.expect(env.store)
        try:
            self._storage = SweepStorage.open(env.store)
            self._parent = self._storage.fetch(job.parent, scratch / "parent") if job.parent else None
            self._data = env.data or self._storage.fetch_data()
        except InputError as error:  # Damage to these is no fault of the job's members.
            raise StageFailure("fatal", str(error)) from None
        trainable = env.find_trainable()
        self._stage = next(stage for stage in trainable.stages if stage.name == job.stage)
        self._is_command = isinstance(trainable, Script)
        if self._is_command:  # Its files are read again for every stage.
            env.check_code(trainable)
        self._settings = {
            key: self._stage.load_settings(chain[job.stage], env.secrets, env.import_paths)
            for key, chain in job.members.items()
        }

    def run(self) -> FinalMetrics:
        contexts: list[StageContext] = []
        for starts in self._packs():
            if contexts and self._worker.all_gather(self._must_stop(contexts))[0]:
                break
            contexts += self._run_pack(starts)
        return [each.run.reports[-1].metrics for each in contexts if each.run.reports]

    def _must_stop(self, contexts: Sequence[StageContext]) -> bool:
        taken_away = any(each.taken_away for each in contexts)
        return taken_away or self._worker.interrupted() or self._storage.has_stop_mark()

    def _packs(self) -> Iterator[list[Start]]:
        """The members that resume from the same step, in equal parts that fit the device."""
        by_step: dict[int | None, list[Start]] = defaultdict(list)
        for key in self._job.members:
            run, resume = self._start(key)
            by_step[resume.step if resume else None].append((run, resume))
        for starts in by_step.values():
            parts = math.ceil(len(starts) / self._most_that_fit(starts))
            for part in range(parts):
                yield starts[part * len(starts) // parts : (part + 1) * len(starts) // parts]

    def _start(self, key: str) -> Start:
        run = self._storage.read_stage(key) or StageRun(key=key, name=self._job.stage)
        resume, step, fetch = None, run.resume_step, self._storage.fetch
        if step is not None:
            try:
                checkpoint = fetch(checkpoint_name(key, step), self._scratch / key / "checkpoint")
                state = fetch(state_name(key, step, self._worker.rank), self._scratch / key / "state")
                resume = Resume(step, checkpoint, state)
            except Damaged as error:
                logger.warning("%s, so its stage starts over", error)
        return run, resume if all(self._worker.all_gather(resume is not None)) else None

    def _most_that_fit(self, starts: list[Start]) -> int:
        resources, pack_bytes = self._job.resources, self._stage.pack_bytes
        if len(starts) == 1 or resources.pack is not None or pack_bytes is None:
            return len(starts)
        budgets = self._worker.all_gather(capacity.memory_budget(self._worker.device, resources.gpus))
        if None in budgets:
            return len(starts)
        each = max(pack_bytes(self._settings[run.key], self._parent, self._data) for run, _ in starts)
        return max(1, int(min(budgets) // max(each, 1)))

    def _run_pack(self, starts: list[Start]) -> list[StageContext]:
        job, worker, stage = self._job, self._worker, self._stage
        pack = PackState(job, self._storage, worker, self._data, len(starts))
        contexts = [(CommandContext if self._is_command else StageContext)(pack, *start) for start in starts]
        _for_each(self._begin, contexts)
        worker.all_gather(None)  # No rank writes while rank 0 tidies.
        limit = job.time_limit if worker.disposable else None
        with _deadline(None if limit is None else limit - max(each.seconds() for each in contexts)):
            stage.run_pack([self._settings[run.key] for run, _ in starts], self._parent, contexts)
        # A loop that swallows an interrupt returns as if it had finished.
        interrupted = any(worker.all_gather(worker.interrupted()))
        _for_each(
            lambda each: each.end(each.run.interrupted().state if interrupted else "complete"), contexts
        )
        return contexts

    def _begin(self, context: StageContext) -> None:
        stage, settings, device = self._stage, self._settings[context.run.key], self._worker.device
        precision = stage.precision(settings, context.device) if stage.precision else None
        made_by = environment(device, precision, self._env.code, len(self._storage.config.code) > 1)
        guess = self._job.usual_steps if self._is_command else None
        context.begin(stage.steps(settings) if stage.steps else guess, made_by)


def _for_each(write: Callable[[T], None], members: Sequence[T]) -> None:
    """Each write waits for the disk or for S3, so several go at once, after a first that fills caches."""
    write(members[0])
    if members[1:]:
        with ThreadPoolExecutor(_WRITES_AT_ONCE) as pool:
            list(pool.map(write, members[1:]))


@contextmanager
def _deadline(seconds: float | None) -> Iterator[None]:
    """End the process when the time is up, and log where it was. This works inside C code too."""
    if seconds is None:
        yield
        return
    faulthandler.dump_traceback_later(max(seconds, 1e-3), exit=True, file=sys.__stderr__ or 2)
    try:
        yield
    finally:
        faulthandler.cancel_dump_traceback_later()

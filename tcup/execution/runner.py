"""Runs one job on one rank. Every launcher comes through here."""

import errno
import faulthandler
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

from tcup.execution import device_memory
from tcup.execution.batch import Batch
from tcup.execution.context import StageContext, Start, fetch_inputs
from tcup.execution.job import Job, StageFailure, Worker
from tcup.spec.plugins import find_trainable
from tcup.storage import outages
from tcup.storage.environment import environment
from tcup.storage.sweep import SweepStorage

# torch and safetensors tell these faults apart only in the words of a RuntimeError or a SafetensorError.
_PEER_GONE = re.compile(r"gloo/transport|(?i:connection (closed|reset) by peer)|NCCL.*(remote process|abort)")
_DISK_FULL = re.compile(
    r"No space left on device|Disk quota exceeded|inline_container.*(file write failed|unexpected pos \d)"
)
_NO_MEMORY = re.compile(r"^OutOfMemoryError|CUDA.*out of memory|_STATUS_ALLOC_FAILED|can't allocate memory")
_WRITES_AT_ONCE = 8


def run_job(job: Job, worker: Worker) -> None:
    """Run its members from their last checkpoints until they end or are stopped. Raises only StageFailure."""
    try:
        with tempfile.TemporaryDirectory(prefix="tcup-") as scratch:
            return _Runner(job, worker, Path(scratch)).run()
    except StageFailure:
        raise
    except (Exception, SystemExit) as error:
        failure = as_failure(error, worker.world_size)
    # Only here is the error gone, whose traceback held on to the stage's tensors.
    if failure.kind == "memory":
        device_memory.release()
    raise failure


class _Runner:
    def __init__(self, job: Job, worker: Worker, scratch: Path) -> None:
        self._job, self._worker, self._scratch = job, worker, scratch
        outages.expect(job.store)
        self._storage = storage = SweepStorage.open(job.store)
        trainable = find_trainable(storage.config.spec["trainable"], job.import_paths)
        self._stage = next(stage for stage in trainable.stages if stage.name == job.stage)
        self._settings = {
            key: self._stage.settings.model_validate(
                chain[job.stage], context={"import_paths": job.import_paths}
            )
            for key, chain in job.members.items()
        }
        self._parent, self._data = fetch_inputs(job, storage, scratch)

    def run(self) -> None:
        given_up = False
        for number, starts in enumerate(self._batches()):
            if number and self._worker.all_gather(given_up or self._storage.has_stop_mark())[0]:
                return
            given_up = any(context.taken_away for context in self._run_batch(starts))

    def _batches(self) -> Iterator[list[Start]]:
        """The members that resume from the same step, in equal parts that fit the device."""
        by_step: dict[int | None, list[Start]] = defaultdict(list)
        for key in self._job.members:
            start = Start.fetch(self._job, key, self._storage, self._worker, self._scratch / key)
            by_step[start.resume.step if start.resume else None].append(start)
        for starts in by_step.values():
            parts = math.ceil(len(starts) / self._most_that_fit(starts))
            for part in range(parts):
                yield starts[part * len(starts) // parts : (part + 1) * len(starts) // parts]

    def _most_that_fit(self, starts: list[Start]) -> int:
        resources, pack_bytes = self._job.resources, self._stage.pack_bytes
        if len(starts) == 1 or resources.pack is not None or pack_bytes is None:
            return len(starts)
        budgets = self._worker.all_gather(device_memory.budget(self._worker.device, resources.gpus))
        if None in budgets:
            return len(starts)
        each = max(pack_bytes(self._settings[start.run.key], self._parent, self._data) for start in starts)
        return max(1, int(min(budgets) // max(each, 1)))

    def _run_batch(self, starts: list[Start]) -> list[StageContext]:
        job, worker, stage = self._job, self._worker, self._stage
        batch = Batch(self._storage, len(starts), worker.world_size)
        contexts = [StageContext(job, start, self._storage, worker, batch, self._data) for start in starts]
        settings = [self._settings[start.run.key] for start in starts]

        def begin(member: int) -> None:
            precision = stage.precision(settings[member], worker.device) if stage.precision else None
            last_step = stage.steps(settings[member]) if stage.steps else None
            contexts[member].begin(last_step, environment(worker.device, precision, job.source))

        _for_each(begin, range(len(starts)))
        worker.all_gather(None)  # No rank writes while rank 0 tidies.
        limit = job.time_limit if worker.disposable else None
        with _deadline(None if limit is None else limit - max(context.seconds() for context in contexts)):
            if batch.is_pack:
                assert stage.run_many
                stage.run_many(settings, self._parent, contexts)
            else:
                stage.run(settings[0], self._parent, contexts[0])
        _for_each(lambda member: contexts[member].end(), range(len(starts)))
        return contexts


def _for_each(write: Callable[[int], None], members: Sequence[int]) -> None:
    """Each write waits for the disk or for S3, so several go at once, after a first that fills caches."""
    write(members[0])
    if members[1:]:
        with ThreadPoolExecutor(_WRITES_AT_ONCE) as pool:
            list(pool.map(write, members[1:]))


def as_failure(error: BaseException, world_size: int = 1) -> StageFailure:
    message = f"{type(error).__name__}: {error}".removesuffix(": ")
    trace = "".join(traceback.format_exception(error))
    number = error.errno if isinstance(error, OSError) else None
    native = isinstance(error, RuntimeError) or type(error).__name__ == "SafetensorError"
    if (
        number in (errno.ENOSPC, errno.EDQUOT)
        or (native and _DISK_FULL.search(message))
        or store_fault(error)
    ):
        return StageFailure("storage", message, trace)
    if isinstance(error, MemoryError) or number == errno.ENOMEM or (native and _NO_MEMORY.search(message)):
        return StageFailure("memory", f"out of memory ({message})", trace)
    lost_peer = world_size > 1 and native and _PEER_GONE.search(message)
    return StageFailure("lost" if lost_peer else "error", message, trace)


def store_fault(error: BaseException | None) -> bool:
    """Whether the record's own code met an OSError. A writer that it calls is the stage's code."""
    while error and not isinstance(error, OSError):
        error = error.__context__
    if error is None or isinstance(error, FileNotFoundError):
        return False
    modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)]
    callers = [
        name for name in modules if name.partition(".")[0] not in {*sys.stdlib_module_names, "pyarrow"}
    ]
    return bool(callers) and callers[-1].startswith("tcup.record.")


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

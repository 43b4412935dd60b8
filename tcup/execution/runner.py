"""Runs one job on one rank. Every launcher comes through here."""

import errno
import faulthandler
import re
import sys
import tempfile
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tcup.execution.context import StageContext
from tcup.execution.environment import environment
from tcup.execution.job import Job, StageFailure, Worker
from tcup.record.record import Record
from tcup.spec.plugins import find_trainable

_PEER_GONE = re.compile(r"gloo|nccl|connection (closed|reset)", re.IGNORECASE)
# safetensors and torch.save raise errors of their own, without an errno.
_DISK_FULL = re.compile(r"no space left|quota exceeded|file write failed|unexpected pos", re.IGNORECASE)


def run_job(job: Job, worker: Worker) -> None:
    """Run a stage from its last checkpoint until it ends or is stopped. Raises only StageFailure."""
    try:
        with tempfile.TemporaryDirectory(prefix="tcup-") as scratch:
            record = Record.open(job.store)
            trainable = find_trainable(record.header.spec["trainable"], job.import_paths)
            stage = next(stage for stage in trainable.stages if stage.name == job.stage)
            settings = stage.settings.model_validate(job.settings[job.stage])
            parent = record.store.fetch(job.parent, Path(scratch, "parent")) if job.parent else None
            context = StageContext(job, record, worker)
            precision = stage.precision(settings, worker.device) if stage.precision else None
            made_by = environment(worker.device, precision, job.source)
            context.begin(stage.steps(settings) if stage.steps else None, made_by, Path(scratch))
            with _deadline(None if job.time_limit is None else job.time_limit - context.seconds()):
                stage.run(settings, parent, context)
            context.end()
    except StageFailure:
        raise
    except (Exception, SystemExit) as error:
        raise as_failure(error, worker.world_size) from None


def as_failure(error: BaseException, world_size: int = 1) -> StageFailure:
    message = f"{type(error).__name__}: {error}".removesuffix(": ")
    trace = "".join(traceback.format_exception(error))
    if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT) or _DISK_FULL.search(message):
        return StageFailure("storage", message, trace)
    if isinstance(error, MemoryError):
        return StageFailure("error", f"out of memory ({message})", trace)
    lost_peer = world_size > 1 and _PEER_GONE.search(message)
    store_away = isinstance(error, OSError) and "AWS Error" in message
    return StageFailure("lost" if lost_peer or store_away else "error", message, trace)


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

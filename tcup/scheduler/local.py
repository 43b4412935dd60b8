"""Runs a planner's jobs one after another in this process, without Ray."""

import os
import threading
from collections.abc import Callable
from contextlib import suppress

from tcup.errors import InputError
from tcup.execution.capacity import this_machine
from tcup.execution.job import StageFailure, Worker
from tcup.execution.runner import run_job
from tcup.scheduler.scheduler import Planner
from tcup.spec.options import Resources

_POLL_SECONDS = 0.5


def local_worker(resources: Resources) -> Worker:
    if resources.gpus:
        import torch

        if not torch.cuda.is_available():
            raise InputError(
                "resources.gpus: this machine has no GPU that torch can use; --set resources.gpus=0"
            )
    cpus = this_machine({}).cpus
    if resources.cpus_each > cpus:
        raise InputError(f"resources.cpus: {resources.cpus:g} asked for, but this machine has {cpus:g}")
    allowed = os.environ.get("OMP_NUM_THREADS", "")
    threads = resources.cpus or (min(cpus, int(allowed)) if allowed.isdecimal() else cpus)
    return Worker(device="cuda" if resources.gpus else "cpu", threads=max(1, int(threads)), disposable=False)


def run_in_process(planner: Planner, stopping: Callable[[], bool] = lambda: False) -> None:
    """`stopping` is called between jobs and while one runs, and may stop the planner."""
    while not stopping() and (job := planner.next_job(slots=1)):
        ended = threading.Event()
        watcher = threading.Thread(target=_watch, args=(planner, ended, stopping), daemon=True)
        watcher.start()
        failure = None
        try:
            run_job(job, local_worker(job.resources))
        except StageFailure as error:
            failure = error
        finally:
            ended.set()
            watcher.join()
        planner.finished(job.key, failure)
        planner.publish()


def _watch(planner: Planner, ended: threading.Event, stopping: Callable[[], bool]) -> None:
    while not ended.wait(_POLL_SECONDS):
        with suppress(OSError):  # If it lasts, the stage meets it too.
            stopping()
            planner.poll()

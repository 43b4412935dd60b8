"""The backend that runs a sweep's jobs one after another in this process, without Ray."""

import os
import threading
from collections.abc import Callable
from contextlib import suppress

from tcup.errors import InputError
from tcup.execution.capacity import has_gpu, this_machine
from tcup.execution.job import StageFailure, Worker
from tcup.execution.runner import run_job
from tcup.scheduler.scheduler import Scheduler
from tcup.spec.options import Resources
from tcup.spec.spec import Spec


class LocalBackend:
    stops_at_once = True
    """A stage in this process cannot be given up after a while, so a signal ends it where it is."""

    def __init__(self, spec: Spec) -> None:
        """Refuses a spec that asks for more than this machine has."""
        self.spec = spec.placed(has_gpu)
        for resources in self.spec.stage_resources().values():
            local_worker(resources)

    def run(self, scheduler: Scheduler) -> None:
        env = scheduler.plan.worker_env()
        while job := scheduler.next_job(slots=1):
            worker = local_worker(job.resources, scheduler.signals.interrupted)
            ended, failure = threading.Event(), None
            poller = threading.Thread(target=_poll, args=(scheduler, ended), daemon=True)
            poller.start()
            try:
                run_job(job, env, worker)
            except StageFailure as error:
                failure = error
            finally:
                ended.set()
                poller.join()
            scheduler.job_finished(job.key, failure)


def local_worker(resources: Resources, interrupted: Callable[[], bool] = lambda: False) -> Worker:
    machine = this_machine({"": resources})
    if resources.gpus and not machine.gpus:
        raise InputError("resources.gpus: this machine has no GPU that torch can use; --set resources.gpus=0")
    if resources.cpus_each > machine.cpus:
        raise InputError(
            f"resources.cpus: {resources.cpus:g} asked for, but this machine has {machine.cpus:g}"
        )
    allowed = os.environ.get("OMP_NUM_THREADS", "")
    threads = resources.cpus or (min(machine.cpus, int(allowed)) if allowed.isdecimal() else machine.cpus)
    device = "cuda" if resources.gpus else "cpu"
    return Worker(device=device, threads=max(1, int(threads)), disposable=False, interrupted=interrupted)


def _poll(scheduler: Scheduler, ended: threading.Event) -> None:
    while not ended.wait(scheduler.poll_seconds):
        with suppress(OSError):  # If it lasts, the stage meets it too.
            scheduler.poll()

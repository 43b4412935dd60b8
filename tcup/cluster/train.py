"""Runs jobs on Ray Train's workers.

They outlive a job, and take one after another from the run's supervisor.
"""

import os
import queue
import tempfile
import threading
import time
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import psutil
import ray

from tcup.cluster.ray_internals import WithoutGroupCleaner
from tcup.execution.job import Job, StageFailure, Worker, WorkerEnv
from tcup.execution.runner import FinalMetrics, run_job
from tcup.spec.options import Resources

_IDLE_SECONDS = 5
"""How long workers wait for another job of their size before they give their cards back."""
_CLOSING_SECONDS = 30


def worker_bundle(resources: Resources) -> dict[str, float]:
    return {"CPU": resources.cpus_each} | ({"GPU": resources.gpus} if resources.gpus else {})


@dataclass
class _Run:
    name: str
    supervisor: Any
    size: tuple[int, float, float]
    idle_since: float = 0.0


class TrainRuns:
    """The driver's Ray Train runs. A job takes an idle one of its size, or else starts another."""

    def __init__(self, env: WorkerEnv, driver_resource: str) -> None:
        self._env, self._driver_resource = env, driver_resource
        self._busy: dict[str, _Run] = {}
        self._idle: list[_Run] = []
        self._closing: dict[Any, _Run] = {}

    def acquire(self, job: Job) -> str:
        """Returns the name of the actor that will run the job."""
        size = job.resources.workers, job.resources.cpus_each, job.resources.gpus
        run = next((each for each in self._idle if each.size == size), None)
        if run:
            self._idle.remove(run)
        else:
            name = f"tcup-train-{uuid.uuid4().hex}"
            actor = ray.remote(Supervisor).options(
                name=name,
                num_cpus=0,
                resources={self._driver_resource: 0.001},
                max_concurrency=job.resources.workers + 2,
                runtime_env={
                    "env_vars": {"RAY_TRAIN_V2_ENABLED": "1", "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5"}
                },
            )
            run = _Run(name, actor.remote(self._env, job.resources), size)
        self._busy[job.key] = run
        return run.name

    def release(self, key: str, broken: bool) -> None:
        if run := self._busy.pop(key, None):
            run.idle_since = -_IDLE_SECONDS if broken else time.monotonic()
            self._idle.append(run)
            self.close_idle()

    def close_idle(self, after: float = _IDLE_SECONDS) -> None:
        for run in [each for each in self._idle if time.monotonic() - each.idle_since >= after]:
            self._idle.remove(run)
            self._closing[run.supervisor.close.remote()] = run
        self._end_closed(timeout=0)

    def close(self) -> None:
        self.close_idle(after=0)
        self._end_closed(_CLOSING_SECONDS)
        for run in (*self._busy.values(), *self._closing.values()):
            ray.kill(run.supervisor)

    def _end_closed(self, timeout: float) -> None:
        if self._closing:
            for closed in ray.wait(list(self._closing), num_returns=len(self._closing), timeout=timeout)[0]:
                ray.kill(self._closing.pop(closed).supervisor)


class Supervisor:
    """An actor that holds one Ray Train run, and passes jobs to its workers. A failure ends the run."""

    def __init__(self, env: WorkerEnv, resources: Resources) -> None:
        env.divert_output()
        self._inboxes: list[queue.Queue[Job | None]] = [queue.Queue() for _ in range(resources.workers)]
        self._outcomes: queue.Queue[tuple[int, FinalMetrics] | StageFailure] = queue.Queue()
        arguments = env, resources, ray.get_runtime_context().current_actor
        self._thread = threading.Thread(target=self._fit, args=arguments, daemon=True)
        self._thread.start()

    def run(self, job: Job) -> FinalMetrics | StageFailure:
        for inbox in self._inboxes:
            inbox.put(job)
        results: dict[int, FinalMetrics] = {}
        while len(results) < len(self._inboxes):
            outcome = self._outcomes.get()
            if isinstance(outcome, StageFailure):
                return outcome
            results[outcome[0]] = outcome[1]
        return results[0]

    def next_job(self, rank: int, result: FinalMetrics | None) -> Job | None:
        """A worker calls this with the result of its last job. None tells it to return."""
        if result is not None:
            self._outcomes.put((rank, result))
        return self._inboxes[rank].get()

    def close(self) -> None:
        for inbox in self._inboxes:
            inbox.put(None)
        self._thread.join()

    def _fit(self, env: WorkerEnv, resources: Resources, supervisor: Any) -> None:
        try:
            _fit(partial(_serve, env, resources, supervisor), resources)
        except StageFailure as failure:
            self._outcomes.put(failure)
        except Exception as error:
            self._outcomes.put(
                StageFailure("fatal", f"Ray Train cannot start: {type(error).__name__}: {error}")
            )


def _fit(loop: Any, resources: Resources) -> None:
    from ray.train import ControllerError, RunConfig, ScalingConfig, TrainingFailedError
    from ray.train.torch import TorchConfig, TorchTrainer

    class Backend(TorchConfig().backend_cls):  # type: ignore[misc]
        """Chooses torch's backend on the workers, since the driver's node may have no GPU."""

        def on_start(self, worker_group: Any, backend_config: Any) -> None:
            # NCCL refuses two ranks on one card.
            nccl = all(worker_group.execute(_prepare_rank)) and resources.gpus >= 1
            super().on_start(
                worker_group, replace(backend_config, backend="cpu:gloo,cuda:nccl" if nccl else "gloo")
            )

    class Config(TorchConfig):
        backend_cls = Backend

    class Trainer(WithoutGroupCleaner, TorchTrainer):
        pass

    scaling = ScalingConfig(
        num_workers=resources.workers,
        use_gpu=resources.gpus > 0,
        resources_per_worker=worker_bundle(resources),
    )
    # Checkpoints go to the sweep's folder, so Ray Train's own need not be shared.
    with tempfile.TemporaryDirectory(prefix="tcup-train-") as scratch:
        try:
            Trainer(
                loop,
                torch_config=Config(),
                scaling_config=scaling,
                run_config=RunConfig(storage_path=scratch),
            ).fit()
        except ControllerError as error:  # It starts the workers and their process group.
            raise StageFailure("lost", str(error).strip().rpartition("\n")[2], str(error)) from None
        except (TrainingFailedError, ray.exceptions.RayActorError) as error:
            raise root_cause(getattr(error, "worker_failures", {}), str(error)) from None


def _prepare_rank() -> bool:
    """Has gloo listen at the node's address, not at its name's 127.0.1.1. Returns whether torch has CUDA."""
    import torch

    address = ray.util.get_node_ip_address()
    for interface, addresses in psutil.net_if_addrs().items():
        if address in (each.address for each in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
    return torch.cuda.is_available()


def _serve(env: WorkerEnv, resources: Resources, supervisor: Any) -> None:
    from ray.train import get_context
    from ray.train.torch import get_device

    env.enter()
    rank, world_size = get_context().get_world_rank(), get_context().get_world_size()
    device = f"cuda:{get_device().index or 0}" if resources.gpus else "cpu"
    worker = Worker(
        rank, world_size, device, max(1, int(resources.cpus_each)), _gather if world_size > 1 else None
    )
    result = None
    while job := ray.get(supervisor.next_job.remote(rank, result)):
        result = run_job(job, env, worker)


def _gather(item: Any) -> list[Any]:
    import torch

    items = [None] * torch.distributed.get_world_size()
    torch.distributed.all_gather_object(items, item)
    return items


def root_cause(failures: Mapping[int, Any], summary: str) -> StageFailure:
    """The ranks of a broken run fail one after another.

    The first cause is a dead worker, or the stage's own.
    """
    errors = [error for _, error in sorted(failures.items())]
    # Ray's own errors stand for dead workers, which make the others' collectives raise.
    if not errors or any(type(error).__module__.startswith("ray.") for error in errors):
        return StageFailure("lost", "its process crashed or was killed, or its node was lost", summary)
    for error in errors:
        if not isinstance(error, StageFailure):
            return StageFailure("fatal", f"a worker cannot start: {type(error).__name__}: {error}", summary)
    first: StageFailure = min(errors, key=lambda failure: failure.kind == "lost")
    return first

"""Runs a stage on Ray Train's workers, from inside the Tune trial that stands for it."""

import os
import tempfile
from collections.abc import Mapping
from functools import partial
from typing import Any

import ray
from ray.tune import PlacementGroupFactory

from tcup.cluster.deaths import last_error, lost_worker
from tcup.cluster.ray_internals import HEAD_RESOURCE, release_reservation, remember_reservation
from tcup.execution.job import Job, StageFailure, Worker
from tcup.execution.runner import run_job
from tcup.execution.workplace import StartFailure, Workplace
from tcup.spec.options import Resources


def worker_bundle(resources: Resources) -> dict[str, float]:
    return {"CPU": resources.cpus_each} | ({"GPU": resources.gpus} if resources.gpus else {})


def driver_request(resources: Resources) -> PlacementGroupFactory:
    """What the Tune trial itself holds.

    A trial that only supervises a Ray Train run requests no CPU. Otherwise such trials could take every CPU,
    and their workers would never start. It runs on the head, so that losing a node loses only workers.
    """
    bundle = {HEAD_RESOURCE: 0.001} if resources.on_train else worker_bundle(resources)
    return PlacementGroupFactory([bundle])


def run_on_train(job: Job, workplace: Workplace) -> None:
    """Run the job on its workers, or raise a StageFailure or a StartFailure."""
    from ray.train import ControllerError, RunConfig, ScalingConfig, TrainingFailedError

    from tcup.cluster.torch_backend import BackendChoice, Trainer

    release_reservation(job.key)
    os.environ.setdefault("RAY_TRAIN_HEALTH_CHECK_INTERVAL_S", "0.5")
    # The runner keeps checkpoints in the record, so Ray Train's own folder need not be shared.
    with tempfile.TemporaryDirectory(prefix="tcup-train-") as storage:
        trainer = Trainer(
            partial(_run_rank, job, workplace),
            torch_config=BackendChoice(),
            scaling_config=ScalingConfig(
                num_workers=job.resources.workers,
                use_gpu=job.resources.gpus > 0,
                resources_per_worker=worker_bundle(job.resources),
            ),
            run_config=RunConfig(name=job.key, storage_path=storage),
        )
        try:
            trainer.fit()
        except ControllerError as error:  # It starts the workers and their process group.
            raise StartFailure(last_error(str(error))) from error
        except (TrainingFailedError, ray.exceptions.RayActorError) as error:
            raise _root_cause(getattr(error, "worker_failures", {}), str(error)) from None
        finally:
            release_reservation(job.key)


def _run_rank(job: Job, workplace: Workplace) -> None:
    from ray.train import get_context

    from tcup.cluster.torch_backend import gather, worker_device

    rank, world_size = get_context().get_world_rank(), get_context().get_world_size()
    if rank == 0 and (group := ray.util.get_current_placement_group()):
        remember_reservation(job.key, group)
    workplace.enter()
    threads = max(1, int(job.resources.cpus_each))
    run_job(job, Worker(rank, world_size, worker_device(), threads, gather if world_size > 1 else None))


def _root_cause(failures: Mapping[int, Any], summary: str) -> StageFailure | StartFailure:
    """The ranks of a broken run fail one after another. A failure of the stage itself is the cause."""
    errors = [error for _, error in sorted(failures.items())]
    # Ray's own errors stand for dead workers, which make the others' collectives raise.
    if not errors or any(type(error).__module__.startswith("ray.") for error in errors):
        return lost_worker(summary)
    for error in errors:
        if not isinstance(error, StageFailure):
            return (
                error if isinstance(error, StartFailure) else StartFailure(f"{type(error).__name__}: {error}")
            )
    first: StageFailure = min(errors, key=lambda failure: failure.kind == "lost")
    return first

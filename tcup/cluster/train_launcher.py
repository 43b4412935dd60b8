"""Runs a stage on Ray Train's workers, from inside the Tune trial that stands for it."""

import os
import tempfile
from collections.abc import Mapping
from functools import partial
from typing import Any

import ray
from ray.tune import PlacementGroupFactory

from tcup.cluster.ray_internals import HEAD_RESOURCE, release_reservation, remember_reservation
from tcup.execution.job import Job, StageFailure, Worker
from tcup.execution.runner import run_job
from tcup.spec.resources import Resources


def worker_bundle(resources: Resources) -> dict[str, float]:
    return {"CPU": resources.cpus_each} | ({"GPU": resources.gpus} if resources.gpus else {})


def driver_request(resources: Resources) -> PlacementGroupFactory:
    """What the Tune trial itself holds.

    A trial that only supervises a Ray Train run requests no CPU. Otherwise such trials could take every CPU,
    and their workers would never start. It runs on the head, so that losing a node loses only workers.
    """
    bundle = {HEAD_RESOURCE: 0.001} if resources.on_train else worker_bundle(resources)
    return PlacementGroupFactory([bundle])


def run_on_train(job: Job) -> None:
    """Run the job on its workers, or raise a StageFailure."""
    from ray.train import RunConfig, ScalingConfig, TrainingFailedError

    from tcup.cluster.torch_backend import BackendChoice, Trainer

    release_reservation(job.key)
    os.environ.setdefault("RAY_TRAIN_HEALTH_CHECK_INTERVAL_S", "0.5")
    # The runner keeps checkpoints in the record, so Ray Train's own folder need not be shared.
    with tempfile.TemporaryDirectory(prefix="tcup-train-") as storage:
        trainer = Trainer(
            partial(_run_rank, job),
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
        except (TrainingFailedError, ray.exceptions.RayActorError) as error:
            raise _root_cause(getattr(error, "worker_failures", {}), str(error)) from None
        finally:
            release_reservation(job.key)


def _run_rank(job: Job) -> None:
    from ray.train import get_context

    from tcup.cluster.torch_backend import gather, worker_device

    rank, world_size = get_context().get_world_rank(), get_context().get_world_size()
    if rank == 0 and (group := ray.util.get_current_placement_group()):
        remember_reservation(job.key, group)
    threads = max(1, int(job.resources.cpus_each))
    run_job(job, Worker(rank, world_size, worker_device(), threads, gather if world_size > 1 else None))


def _root_cause(failures: Mapping[int, Any], summary: str) -> StageFailure:
    """The ranks of a broken run fail one after another. A failure of the stage itself is the cause."""
    own = [failure for _, failure in sorted(failures.items()) if isinstance(failure, StageFailure)]
    if len(own) == len(failures):  # no worker died, which would make the others' collectives raise
        for failure in own:
            if failure.kind != "lost":
                return failure
    return StageFailure("lost", "a Ray Train worker or its node was lost", summary)

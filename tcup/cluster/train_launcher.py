"""Runs a stage on Ray Train's workers, from inside the Tune trial that stands for it."""

import os
import tempfile
from collections.abc import Mapping
from functools import partial
from typing import Any

import ray
from ray.experimental import internal_kv
from ray.tune import PlacementGroupFactory
from ray.util.placement_group import PlacementGroup

from tcup.execution.job import Job, StageFailure, Worker
from tcup.execution.runner import run_job
from tcup.spec.resources import Resources


def worker_bundle(resources: Resources) -> dict[str, float]:
    return {"CPU": resources.cpus_each} | ({"GPU": resources.gpus} if resources.gpus else {})


def driver_request(resources: Resources) -> PlacementGroupFactory:
    """What the Tune trial itself holds.

    One that only drives Ray Train holds no CPU, or the drivers would starve their own workers. It sits
    on the head, so that a lost node costs nothing but the workers there.
    """
    bundle = {"node:__internal_head__": 0.001} if resources.on_train else worker_bundle(resources)
    return PlacementGroupFactory([bundle])


def run_on_train(job: Job) -> None:
    """Run the job on its workers, or raise a StageFailure."""
    from ray.train import RunConfig, ScalingConfig, TrainingFailedError

    from tcup.cluster.torch_backend import BackendChoice, Trainer

    _release_workers(job.key)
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
            _release_workers(job.key)


def _release_workers(key: str) -> None:
    """Free a stage's reservation, which outlives a trial that died."""
    if group := internal_kv._internal_kv_get(_group_entry(key)):
        ray.util.remove_placement_group(PlacementGroup(ray.PlacementGroupID(group)))
        internal_kv._internal_kv_del(_group_entry(key))


def _group_entry(key: str) -> str:
    return f"tcup/{ray.get_runtime_context().get_job_id()}/{key}"


def _run_rank(job: Job) -> None:
    from ray.train import get_context

    from tcup.cluster.torch_backend import gather, worker_device

    rank, world_size = get_context().get_world_rank(), get_context().get_world_size()
    if rank == 0 and (group := ray.util.get_current_placement_group()):
        internal_kv._internal_kv_put(_group_entry(job.key), group.id.binary())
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

"""Runs a scheduler's jobs on Ray Tune. A stage, or a pack of them, is one Tune trial."""

import logging
import math
import os
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

from ray import tune
from ray.tune.search import Searcher

from tcup.cluster.nodes import Cluster
from tcup.cluster.ray_internals import starting_actors_kept
from tcup.cluster.stage_trial import StageTrial
from tcup.cluster.train import TrainRuns, worker_bundle
from tcup.execution import capacity
from tcup.execution.job import StageFailure, WorkerEnv
from tcup.patching import environment, patched
from tcup.scheduler.scheduler import Scheduler

logger = logging.getLogger(__name__)

GRACE_SECONDS = 10
"""How long an interrupted sweep waits for its stages to reach their next checkpoint."""
_CLOSING_SECONDS = 5
"""For leaving Ray, closing the MLflow runs and giving up the folder."""
_LOST = "its process crashed or was killed, or its node was lost; logs/ray.log has more"

_TUNE_SETTINGS = {
    # The sweep's folder replaces Tune's logs and snapshots, whose cost grows with every trial.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": str(10**9),
    "RAY_AIR_NEW_OUTPUT": "0",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    # The scheduler limits the concurrency, which may grow as nodes join.
    "TUNE_MAX_PENDING_TRIALS_PG": str(10**6),
    # Only Tune's progress table needs the cluster's size, and asking a dying GCS for it ends the process.
    "TUNE_STATE_REFRESH_PERIOD": str(10**9),
}


class _Abandon(BaseException):
    """Leaves Tune's loop at once. After an Exception, Tune would wait for every actor to answer."""


class SchedulerSearcher(Searcher):
    """The seam between tcup and Tune, which asks it for a trial on every turn of its loop."""

    def __init__(self, scheduler: Scheduler, cluster: Cluster, train_runs: TrainRuns) -> None:
        super().__init__()
        self._scheduler, self._cluster, self._train_runs = scheduler, cluster, train_runs
        self._jobs: dict[str, str] = {}
        """The key of each Tune trial's job."""
        self._ended: list[tuple[str, StageFailure | None]] = []
        self._polled = -math.inf
        self._grace: float | None = None

    def suggest(self, trial_id: str) -> Any:
        scheduler, spec = self._scheduler, self._scheduler.plan.spec
        self._catch_up()
        room = capacity.room(scheduler.requests, self._cluster.largest())
        job = scheduler.next_job(spec.concurrency or max(room.values()), room)
        self._cluster.check()
        if job is None:
            return Searcher.FINISHED if scheduler.idle else None
        self._jobs[trial_id] = job.key
        if not job.resources.on_train:
            return {"job": job, "train_run": None, "bundle": worker_bundle(job.resources)}
        # A trial that only supervises takes no CPU, or such trials could take them all and starve their
        # workers. It stays on the driver's node, so that losing another loses only workers.
        bundle = {self._cluster.driver_resource: 0.001}
        return {"job": job, "train_run": self._train_runs.acquire(job), "bundle": bundle}

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        """Only notes it, since Tune would blame the trial for any exception raised here."""
        if key := self._jobs.pop(trial_id, None):
            details = ("lost", _LOST) if error else (result or {}).get("failure")
            self._ended.append((key, StageFailure(*details) if details else None))

    def _catch_up(self) -> None:
        scheduler = self._scheduler
        self._cluster.check()
        while self._ended:
            key, failure = self._ended.pop(0)
            self._train_runs.release(key, broken=failure is not None)
            scheduler.job_finished(key, failure)
        if time.monotonic() - self._polled > scheduler.poll_seconds:
            self._polled = time.monotonic()
            scheduler.signals.install_handlers()  # Tune takes SIGUSR1, to end as if it had finished.
            scheduler.poll()
            scheduler.requests = dict(self._cluster.requests(scheduler.plan.spec))
            self._cluster.mention_waiting(scheduler.requests)
            self._train_runs.close_idle()
        if scheduler.stopping():
            self._wind_down()

    def _wind_down(self) -> None:
        """The running stages get time to reach a checkpoint. Jobs that still wait for a worker do not."""
        scheduler = self._scheduler
        if self._grace is None and scheduler.stopped_by != "time_budget":
            grace = max(0, min(GRACE_SECONDS, _seconds_until_killed() - _CLOSING_SECONDS))
            self._grace = time.monotonic() + grace
            if scheduler.stopped_by == "interrupt" and grace:
                logger.info("Stopping at the next checkpoint, or in %g s. Ctrl-C again stops now.", grace)
        if not scheduler.idle and (
            time.monotonic() > (self._grace or math.inf) or not scheduler.any_running()
        ):
            raise _Abandon

    def set_search_properties(self, *arguments: Any, **options: Any) -> bool:
        return True

    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles its searcher for `Tuner.restore`, which the sweep's folder replaces."""
        return {}

    def save(self, checkpoint_path: str) -> None:
        Path(checkpoint_path).touch()


def _seconds_until_killed() -> float:
    """How long `ray job stop` waits after its SIGTERM, if this process is a Ray job."""
    if "RAY_JOB_CONFIG_JSON_ENV_VAR" not in os.environ:
        return math.inf
    wait = os.environ.get("RAY_JOB_STOP_WAIT_TIME_S", "")
    return int(wait) if wait.isdecimal() else 3


def run_on_tune(scheduler: Scheduler, cluster: Cluster, env: WorkerEnv, scratch: Path) -> None:
    train_runs = TrainRuns(env, cluster.driver_resource)
    # Tune writes a trial's config and a trainable's class to disk, secrets and all, but only the name of a
    # registered one. `with_parameters` uses the object store, whose death ends the driver without a word.
    name = f"tcup-{uuid.uuid4().hex[:8]}"
    tune.register_trainable(name, type("StageTrial", (StageTrial,), {"env": env}))
    # Tune looks for its own logs at the end, and would complain of each trial.
    muted = patched(logging.getLogger("ray.tune.analysis.experiment_analysis"), disabled=True)
    with environment(_TUNE_SETTINGS), starting_actors_kept(), muted, suppress(_Abandon):
        tune.Tuner(
            name,
            tune_config=tune.TuneConfig(
                search_alg=SchedulerSearcher(scheduler, cluster, train_runs),
                num_samples=-1,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name="tune",
                storage_path=str(scratch),
                verbose=0,
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        ).fit()
    train_runs.close()

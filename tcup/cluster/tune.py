"""Runs a planner's jobs on Ray Tune. A stage, or a pack of them, is one Tune trial."""

import logging
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from ray import tune
from ray.tune.search import Searcher

from tcup.cluster.deaths import last_error, lost_worker
from tcup.cluster.nodes import Cluster
from tcup.cluster.train import driver_request, run_on_train
from tcup.execution.job import Job, StageFailure, Worker
from tcup.execution.runner import run_job
from tcup.execution.signals import Interrupted, catch_interrupts
from tcup.execution.workplace import StartFailure, Workplace
from tcup.patching import environment, patched
from tcup.scheduler.scheduler import Planner

Failure = StageFailure | StartFailure

_TUNE_SETTINGS = {
    # The record replaces Tune's logs and snapshots, whose cost grows with every trial.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": str(10**9),
    "RAY_AIR_NEW_OUTPUT": "0",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    # The planner limits the concurrency, which may grow as nodes join.
    "TUNE_MAX_PENDING_TRIALS_PG": str(10**6),
    # Only Tune's progress table needs the cluster's size, and asking a dying GCS for it ends the process.
    "TUNE_STATE_REFRESH_PERIOD": str(10**9),
}


class StageTrial(tune.Trainable):
    """The stage runs in this actor, which the next stage then reuses, or on Ray Train's workers."""

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory | None:
        return driver_request(config["job"].resources) if "job" in config else None

    def step(self) -> dict[str, Any]:
        job: Job = self.config["job"]
        workplace: Workplace = self.config["workplace"]
        try:
            if job.resources.on_train:
                run_on_train(job, workplace)
            else:
                workplace.enter()
                # Ray's own handler of SIGTERM raises SystemExit, which would pass for the stage's failure.
                with catch_interrupts(at_once=True):
                    run_job(job, Worker(threads=max(1, int(job.resources.cpus_each))))
        except Interrupted as stop:
            sys.exit(stop.exit_code)
        except StageFailure as failure:
            return {"done": True, "failure": failure.args}
        except Exception as error:  # `run_job` raises no other, so the stage was not reached
            logging.getLogger(__name__).exception("The worker cannot start.")
            cause = error if isinstance(error, StartFailure) else f"{type(error).__name__}: {error}"
            return {"done": True, "start_failure": f"{cause} (on {socket.gethostname()})"}
        return {"done": True}

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True


class _NotPickled:
    """Tune pickles its searcher and callbacks for `Tuner.restore`, which the record replaces."""

    def __getstate__(self) -> dict[str, Any]:
        return {}


class _PlannedSearcher(_NotPickled, Searcher):
    def __init__(self, suggest: Callable[[], Any]) -> None:
        super().__init__()
        self._suggest = suggest

    def set_search_properties(self, *arguments: Any, **options: Any) -> bool:
        return True

    def suggest(self, trial_id: str) -> Any:
        return self._suggest()

    def on_trial_complete(self, *arguments: Any, **options: Any) -> None:
        pass

    def save(self, checkpoint_path: str) -> None:
        Path(checkpoint_path).touch()


class _Abandon(BaseException):
    """Leaves Tune's loop at once. After an Exception, Tune would wait for every actor to answer."""


class _Events(_NotPickled, tune.Callback):
    """Passes on a trial's end after the step. During it, Tune would blame the trial for any error."""

    def __init__(self, on_step: Callable[[list[tuple[str, Failure | None]]], None]) -> None:
        self._on_step = on_step
        self._started: set[str] = set()
        self._ended: list[tuple[str, Failure | None]] = []

    def on_trial_start(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        self._started.add(trial.trial_id)

    def on_trial_complete(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        result = trial.last_result
        failure: Failure | None = StageFailure(*result["failure"]) if "failure" in result else None
        if "start_failure" in result:
            failure = StartFailure(result["start_failure"])
        self._ended.append((trial.config["job"].key, failure))

    def on_trial_error(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        report = Path(trial.error_file).read_text(errors="replace")
        failure = lost_worker(report) if trial.trial_id in self._started else StartFailure(last_error(report))
        self._ended.append((trial.config["job"].key, failure))

    def on_step_end(self, iteration: int, trials: list[Any], **info: Any) -> None:
        ended, self._ended = self._ended, []
        self._on_step(ended)


def run_on_tune(
    planner: Planner,
    cluster: Cluster,
    workplace: Workplace,
    next_job: Callable[[], Job | None],
    finished: Callable[[str, Failure | None], None],
    abandon: Callable[[], bool],
) -> None:
    """`abandon` is asked several times a second whether to leave at once."""
    poll_seconds = 0.25 if planner.storage.store.folder else 2.0
    polled = 0.0

    def suggest() -> Any:
        job = next_job()
        cluster.check()
        return {"job": job, "workplace": workplace} if job else Searcher.FINISHED if planner.idle else None

    def on_step(ended: list[tuple[str, Failure | None]]) -> None:
        nonlocal polled
        if abandon():
            raise _Abandon
        for key, failure in ended:
            finished(key, failure)
        if time.monotonic() - polled > poll_seconds:
            polled = time.monotonic()
            planner.poll()
            cluster.say_if_waiting()
        cluster.check()

    # Tune looks for its own logs at the end, and would complain of each trial.
    muted = patched(logging.getLogger("ray.tune.analysis.experiment_analysis"), disabled=True)
    with environment(_TUNE_SETTINGS), muted, suppress(_Abandon):
        tune.Tuner(
            StageTrial,
            tune_config=tune.TuneConfig(
                search_alg=_PlannedSearcher(suggest),
                num_samples=-1,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name="tune",
                storage_path=str(cluster.scratch),
                verbose=0,
                callbacks=[_Events(on_step)],
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        ).fit()

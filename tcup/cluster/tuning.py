"""Runs a planner's jobs on Ray Tune. A stage, or a pack of them, is one Tune trial."""

import logging
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from ray import tune
from ray.tune.search import Searcher

from tcup.cluster.train_launcher import driver_request, run_on_train
from tcup.execution.interrupts import Interrupted, catch_interrupts
from tcup.execution.job import Job, StageFailure, Worker
from tcup.execution.planner import Planner
from tcup.execution.runner import run_job
from tcup.patching import environment, patched

_TUNE_SETTINGS = {
    # The record replaces Tune's logs and snapshots, whose cost grows with every trial.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": str(10**9),
    "RAY_AIR_NEW_OUTPUT": "0",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    # The planner limits the concurrency, which may grow as nodes join.
    "TUNE_MAX_PENDING_TRIALS_PG": str(10**6),
}


class StageTrial(tune.Trainable):
    """The stage runs in this actor, which the next stage then reuses, or on Ray Train's workers."""

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory | None:
        return driver_request(config["job"].resources) if "job" in config else None

    def step(self) -> dict[str, Any]:
        job: Job = self.config["job"]
        try:
            if job.resources.on_train:
                run_on_train(job)
            else:
                # Ray's own handler of SIGTERM raises SystemExit, which would pass for the stage's failure.
                with catch_interrupts(at_once=True):
                    run_job(job, Worker(threads=max(1, int(job.resources.cpus_each))))
        except Interrupted as stop:
            sys.exit(stop.exit_code)
        except StageFailure as failure:
            return {"done": True, "failure": failure.args}
        return {"done": True}

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True


class _NotPickled:
    """Tune pickles its searcher and callbacks for `Tuner.restore`, which the record replaces."""

    def __getstate__(self) -> dict[str, Any]:
        return {}


class _PlannedSearcher(_NotPickled, Searcher):
    def __init__(self, planner: Planner, next_job: Callable[[], Job | None]) -> None:
        super().__init__()
        self._planner = planner
        self._next_job = next_job
        self._keys: dict[str, str] = {}
        self._ended: list[tuple[str, StageFailure | None]] = []

    def set_search_properties(self, *arguments: Any, **options: Any) -> bool:
        return True

    def suggest(self, trial_id: str) -> Any:
        if job := self._next_job():
            self._keys[trial_id] = job.key
            return {"job": job}
        return Searcher.FINISHED if self._planner.idle else None

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        failure = StageFailure(*result["failure"]) if result and "failure" in result else None
        if error or not result:
            failure = StageFailure("lost", "the worker's process ended")
        self._ended.append((self._keys.pop(trial_id), failure))

    def report_finished(self) -> None:
        """Not done in `on_trial_complete`, where Tune would blame the trial for an error in the planner."""
        while self._ended:
            self._planner.finished(*self._ended.pop(0))

    def save(self, checkpoint_path: str) -> None:
        Path(checkpoint_path).touch()


class _AbandonError(Exception):
    """Leaves Tune's loop at once. Tune's own way of stopping waits for every actor to answer."""


class _Ticker(_NotPickled, tune.Callback):
    def __init__(self, tick: Callable[[], None]) -> None:
        self._tick = tick

    def on_step_end(self, iteration: int, trials: list[Any], **info: Any) -> None:
        self._tick()


def run_on_tune(
    planner: Planner, next_job: Callable[[], Job | None], scratch: Path, abandon: Callable[[], bool]
) -> None:
    """`abandon` is asked several times a second whether to leave at once."""
    searcher = _PlannedSearcher(planner, next_job)
    poll_seconds = 0.25 if planner.record.store.folder else 2.0
    polled = 0.0

    def on_step() -> None:
        nonlocal polled
        if abandon():
            raise _AbandonError
        searcher.report_finished()
        if time.monotonic() - polled > poll_seconds:
            polled = time.monotonic()
            planner.poll()

    # Tune looks for its own logs at the end, and would complain of each trial.
    muted = patched(logging.getLogger("ray.tune.analysis.experiment_analysis"), disabled=True)
    with environment(_TUNE_SETTINGS), muted, suppress(_AbandonError):
        tune.Tuner(
            StageTrial,
            tune_config=tune.TuneConfig(
                search_alg=searcher,
                num_samples=-1,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name="tune",
                storage_path=str(scratch),
                verbose=0,
                callbacks=[_Ticker(on_step)],
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        ).fit()

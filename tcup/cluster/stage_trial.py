"""The Tune trial that runs one job. Its actor imports this module, so it imports little."""

import sys
from typing import Any

import ray
from ray import tune

from tcup.errors import Interrupted
from tcup.execution.job import Job, StageFailure, Worker, WorkerEnv
from tcup.execution.runner import FinalMetrics, run_job
from tcup.execution.signals import catch_signals


class StageTrial(tune.Trainable):
    """Runs the job in its own actor, which the next job then reuses, or hands it to Ray Train's workers."""

    env: WorkerEnv
    """Set by each sweep, in a subclass."""

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory | None:
        return tune.PlacementGroupFactory([config["bundle"]]) if "bundle" in config else None

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True

    def step(self) -> dict[str, Any]:
        try:
            stages = self._run(self.config["job"], self.config["train_run"])
        except StageFailure as failure:
            return {"done": True, "failure": failure.args}
        # A pack has a result for each of its trials, and Tune has room for one.
        return {"done": True, "metrics": stages[0] if len(stages) == 1 else stages}

    def _run(self, job: Job, train_run: str | None) -> FinalMetrics:
        if train_run:
            try:
                outcome: FinalMetrics | StageFailure = ray.get(ray.get_actor(train_run).run.remote(job))
            except ray.exceptions.RayError as error:
                raise StageFailure(
                    "fatal", "the process that supervises Ray Train has died", str(error)
                ) from None
            if isinstance(outcome, StageFailure):
                raise outcome
            return outcome
        self.env.enter()
        try:
            # Ray's own handler of SIGTERM raises SystemExit, which would pass for the stage's failure.
            with catch_signals(at_once=True) as signals:
                threads = max(1, int(job.resources.cpus_each))
                return run_job(job, self.env, Worker(threads=threads, interrupted=signals.interrupted))
        except Interrupted as stop:
            sys.exit(stop.exit_code)

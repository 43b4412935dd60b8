"""The recipe in Ray's guides, for comparison: a whole chain to a trial, OptunaSearch and the MLflow callback.

It gets the same Ray, sampler, first point and stage seeds as tcup, and reuses its actors.
"""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from tcup.cluster.backend import ray_session
from tcup.execution.capacity import this_machine
from tcup.protocol.stage import Metrics, Writer
from tcup.scheduler.plan import Plan
from tcup.search.distributions import OptunaSpace
from tcup.spec import space
from tcup.spec.spec import Spec
from tcup.storage.identity import StageIndex
from tcup.storage.state import SweepState


@dataclass
class PlainContext:
    data: Path
    seed: int
    folder: Path
    is_last: bool
    rank: int = 0
    world_size: int = 1
    device: str = "cpu"
    threads: int = 1
    resume: None = None
    reports: dict[int, Metrics] = field(default_factory=dict)

    def progress(self, position: float) -> None:
        pass

    def report(
        self, step: int, metrics: Metrics, checkpoint: Writer | None = None, state: Writer | None = None
    ) -> bool:
        from ray import tune

        (self.folder / str(step)).mkdir(parents=True)
        if checkpoint:
            checkpoint(self.folder / str(step))
        self.reports[step] = dict(metrics)
        if self.is_last:
            tune.report(dict(metrics))
        return True


def run_chain(plan: Plan, folder: Path, suggested: dict[str, Any]) -> None:
    from optuna.trial import FixedTrial

    spec, parent = plan.spec, None
    configuration = spec.configure(
        *space.at(spec.space, OptunaSpace(spec.space).suggest(FixedTrial(suggested)))
    )
    trial = StageIndex(spec.method, SweepState(plan.config, {}, {})).trial(0, configuration)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        for position, stage in enumerate(spec.method.stages):
            place, is_last = Path(scratch, stage.name), stage is spec.method.stages[-1]
            context = PlainContext(plan.data.folder, trial.stage_seed(position), place, is_last)
            stage.run_pack([configuration.settings[stage.name]], parent, [context])
            parent = place / str(max(context.reports, key=lambda step: context.reports[step][stage.select]))


def define(spec: Spec, trial: Any) -> None:
    OptunaSpace(spec.space).suggest(trial)


def run_stock(spec: Spec, folder: Path, data: Path | None = None, callbacks: Sequence[Any] = ()) -> None:
    from optuna.samplers import TPESampler
    from ray import tune
    from ray.air.integrations.mlflow import MLflowLoggerCallback
    from ray.tune.search.optuna import OptunaSearch

    plan, machine = Plan.check(spec, data, folder), this_machine(spec.stage_resources())
    folder.mkdir(parents=True, exist_ok=True)

    search = OptunaSearch(
        partial(define, spec),
        metric=list(spec.objectives),
        mode=list(spec.objectives.values()),
        points_to_evaluate=[OptunaSpace(spec.space).encode(space.at(spec.space, {})[1])],
        sampler=TPESampler(
            seed=spec.seed, n_startup_trials=8, multivariate=True, group=True, constant_liar=True
        ),
    )
    mirror = MLflowLoggerCallback(tracking_uri=f"sqlite:///{folder}/mlflow.db", experiment_name="stock")
    with ray_session(machine, folder / "ray.log"):
        results = tune.Tuner(
            lambda params: run_chain(plan, folder, params),
            tune_config=tune.TuneConfig(
                search_alg=search,
                num_samples=spec.trials,
                max_concurrent_trials=spec.concurrency or int(machine.cpus),
                reuse_actors=True,
            ),
            run_config=tune.RunConfig(storage_path=str(folder), verbose=0, callbacks=[mirror, *callbacks]),
        ).fit()
    assert not results.errors, results.errors[0]

"""The recipe in Ray's guides, for comparison: a whole chain to a trial, OptunaSearch and the MLflow callback.

It gets the same Ray, sampler, first point and stage seeds as tcup, and reuses its actors.
"""

import json
import shutil
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from tcup.cluster.session import ray_session
from tcup.protocol.stage import Metrics, Writer
from tcup.scheduler.plan import Setup
from tcup.search.samplers import suggest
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
    reports: list[dict[str, Any]] = field(default_factory=list)
    began: float = field(default_factory=time.process_time)

    def progress(self, position: float) -> None:
        pass

    def report(
        self, step: int, metrics: Metrics, checkpoint: Writer | None = None, state: Writer | None = None
    ) -> bool:
        from ray import tune

        (self.folder / str(step)).mkdir(parents=True)
        if checkpoint:
            checkpoint(self.folder / str(step))
        cpu = time.process_time() - self.began
        self.reports.append({"step": step, "metrics": dict(metrics), "time": time.time(), "cpu": cpu})
        if self.is_last:
            tune.report(dict(metrics))
        return True


def run_chain(setup: Setup, folder: Path, skip_repeats: bool, params: dict[str, Any]) -> None:
    spec, parent, found = setup.spec, None, []
    configuration = spec.configure(*space.at(spec.space, params))
    trial = StageIndex(spec.method, SweepState(setup.config, {}, {})).trial(0, configuration)
    keys = trial.stages
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        for stage, key in zip(spec.method.stages, keys, strict=True):
            place, earlier = Path(scratch, key), folder / "stages" / key
            if skipped := skip_repeats and key != keys[-1] and earlier.exists():
                place, reports = earlier, json.loads((earlier / "reports.json").read_text())
            else:
                context = PlainContext(
                    setup.data.folder, trial.stage_seed(keys.index(key)), place, key == keys[-1]
                )
                stage.run(configuration.settings[stage.name], parent, context)
                reports = context.reports
                if skip_repeats and key != keys[-1]:
                    (place / "reports.json").write_text(json.dumps(reports))
                    shutil.copytree(place, earlier)
            parent = place / str(max(reports, key=lambda report: report["metrics"][stage.select])["step"])
            found.append({"key": key, "reports": reports, "skipped": skipped})
    with (folder / "curves.jsonl").open("a") as file:
        file.write(json.dumps(found) + "\n")


def define(spec: Spec, trial: Any) -> None:
    space.resolve(spec.space, partial(suggest, trial))


def run_stock(
    spec: Spec,
    folder: Path,
    data: Path | None = None,
    callbacks: Sequence[Any] = (),
    skip_repeats: bool = False,
) -> None:
    """Leaves each trial's curves on a line of `folder`/curves.jsonl.

    `skip_repeats` is for a short benchmark, with a concurrency of one. It leaves out the stages that would
    repeat an earlier one exactly, and marks them so that their time can be charged.
    """
    from optuna.samplers import TPESampler
    from ray import tune
    from ray.air.integrations.mlflow import MLflowLoggerCallback
    from ray.tune.search.optuna import OptunaSearch

    setup = Setup.check(spec, data, folder, ())
    folder.mkdir(parents=True, exist_ok=True)

    search = OptunaSearch(
        partial(define, spec),
        metric=list(spec.objectives),
        mode=list(spec.objectives.values()),
        points_to_evaluate=[space.at(spec.space, {})[1]],
        sampler=TPESampler(
            seed=spec.seed, n_startup_trials=8, multivariate=True, group=True, constant_liar=True
        ),
    )
    mirror = MLflowLoggerCallback(tracking_uri=f"sqlite:///{folder}/mlflow.db", experiment_name="stock")
    with ray_session(None, spec.stage_resources(), folder / "ray.log", print) as cluster:
        results = tune.Tuner(
            lambda params: run_chain(setup, folder, skip_repeats, params),
            tune_config=tune.TuneConfig(
                search_alg=search,
                num_samples=spec.trials,
                max_concurrent_trials=spec.concurrency or cluster.slots(),
                reuse_actors=True,
            ),
            run_config=tune.RunConfig(storage_path=str(folder), verbose=0, callbacks=[mirror, *callbacks]),
        ).fit()
    assert not results.errors, results.errors[0]

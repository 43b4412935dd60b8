import copy
import logging
import shutil

import pytest

from tcup.storage.locations import open_store
from tcup.storage.schema import DataInfo, Report, StageInfo, StageRun, SweepConfig, Trial
from tcup.storage.sweep import SweepStorage


class Sweep:
    """A sweep written by hand, in which every trial has the same `sl` stage and an `rl` stage of its own."""

    def __init__(self, folder, name="by hand"):
        config = SweepConfig(
            name=name,
            spec={"trainable": "parrot:Parrot", "sl": {}, "rl": {"rate": {"uniform": [0, 1]}}},
            objectives={"success": "max", "bleu": "max"},
            stages=[StageInfo(name=stage, select="success", version=1) for stage in ("sl", "rl")],
            data=DataInfo(name="none", fingerprint="0"),
        )
        self.storage = SweepStorage(open_store(folder), config)
        self.storage.write_config()
        self.stage("aa", "sl", "complete", [(10, 5), (20, 9)], seconds=30)

    def revise(self, **changes):
        self.storage.config = self.storage.config.model_copy(update=changes)
        self.storage.write_config()

    def copy(self, folder):
        other = copy.copy(self)
        other.storage = SweepStorage.open(shutil.copytree(self.storage.store.folder, folder))
        return other

    def stage(self, key, name, state, scores, **more):
        reports = [
            Report(step=step, metrics={"success": success, "bleu": bleu}, time=1000.0 + step, seconds=step)
            for step, (success, bleu) in enumerate(scores, 1)
        ]
        kept = [report.step for report in reports]
        more = {"best_step": len(reports) or None} | more
        self.storage.write_stage(
            StageRun(key=key, name=name, state=state, reports=reports, kept=kept, **more)
        )

    def trial(self, number, state, scores, settings=None, variant=None, **more):
        key, searched = f"b{number}", {"rl.rate": number / 10}
        settings = {"sl": {"size": 8}, "rl": settings or {"rate": number / 10}}
        trial = Trial(
            id=number, params=searched, settings=settings, stages=["aa", key], seed=7, variant=variant
        )
        if number not in self.storage.read().trials:
            self.storage.write_trial(trial.model_copy(update={"chosen_by": "random"}))
        self.stage(key, "rl", state, scores, **more)
        return self.storage.read()


@pytest.fixture(autouse=True)
def private_data_folder(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("data")))


@pytest.fixture
def said(caplog):
    """Gives what tcup has told the user so far."""
    caplog.set_level(logging.INFO, "tcup")
    return lambda: "\n".join(each.getMessage() for each in caplog.records if each.name.startswith("tcup"))


@pytest.fixture
def sweep(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Sweep(tmp_path / "my sweep #1 (50%?)")


@pytest.fixture
def folder(sweep):
    sweep.trial(0, "complete", [(49, 8), (89, 6)])
    sweep.trial(1, "failed", [], error="no memory")
    return sweep.storage.store.folder


@pytest.fixture
def another_sweep(tmp_path):
    other = Sweep(tmp_path / "another")
    other.trial(0, "complete", [(30, 8)])
    return other


@pytest.fixture
def mirrored():
    """Reads a store back with MLflow's own client: its parent runs, and its trials' runs in order."""

    def read(uri):
        from mlflow import MlflowClient

        client = MlflowClient(uri)
        runs = client.search_runs([found.experiment_id for found in client.search_experiments()])
        children = [run for run in runs if "trial" in run.data.tags]
        parents = [run for run in runs if "mlflow.parentRunId" not in run.data.tags]
        return client, parents, sorted(children, key=lambda run: int(run.data.tags["trial"]))

    return read

"""`tcup sweep` with the real Ray, Optuna and MLflow."""

import json
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import optuna
import psutil
import pytest
from mlflow import MlflowClient

import tcup
from tcup.cluster import backend, tune
from tcup.execution.capacity import Node
from tcup.storage.locations import open_store
from tcup.storage.sweep import SweepStorage

pytestmark = pytest.mark.ray


def mlflow_runs(uri):
    client = MlflowClient(uri)
    runs = client.search_runs([experiment.experiment_id for experiment in client.search_experiments()])
    runs = [run for run in runs if "tcup.point" not in run.data.tags]
    return {run.data.tags.get("trial"): run for run in runs}, len(runs)


def test_faults_stay_local_and_the_folder_optuna_and_mlflow_agree(tcup_cli, toy, tmp_path):
    outcomes = {
        "none": None,
        "nan": "success is NaN",
        "die_once": None,
        "evicted": None,
        "omit": "did not report 'success'",
        "silent": "without reporting",
        "hang": "timed out",
        "die": "its worker died 2 times",
    }
    settings = [
        *("sampler=grid", "retries=1", "time_limit=15", "sl.latent={kind: gaussian}", "rl={}"),
        "resources.pack=1",
        f"rl={{epochs: 3, fault: {{choice: [{', '.join(outcomes)}]}}}}",
        f"start=[{', '.join(f'{{rl.fault: {fault}}}' for fault in outcomes)}]",
    ]
    done = tcup_cli(
        "sweep", toy, "--out", tmp_path, "--trials=8", "--json", *(f"--set={each}" for each in settings)
    )
    assert done.returncode == 0, done.stderr
    # Ray itself prints a line for each worker that dies, and has no switch for that.
    lines = [line for line in done.stderr.splitlines()[1:] if "A worker died" not in line]
    assert all(
        line.split()[1] == "trial" or "trials finished" in line or "MLflow" in line for line in lines
    ), done.stderr
    status = json.loads(done.stdout)
    runs, count = mlflow_runs(status["tracking_uri"])
    assert count == len(outcomes) + 1
    storage = tcup.sync(tmp_path, optuna=tmp_path / "study.db")["optuna_storage"]
    study = optuna.load_study(study_name=None, storage=storage)
    for trial, told, (fault, cause) in zip(status["trials"], study.trials, outcomes.items(), strict=True):
        seen = (
            trial["params"]["rl.fault"],
            trial["state"],
            told.state.name,
            runs[str(trial["id"])].info.status,
        )
        assert seen == (
            (fault, "failed", "FAIL", "FAILED") if cause else (fault, "complete", "COMPLETE", "FINISHED")
        )
        assert cause in trial["error"] if cause else trial["error"] is None
    assert {point["trial"] for point in status["front"]} <= {0, 2, 3}


def steps_done(folder):
    storage = SweepStorage.find(open_store(folder))
    return sum(len(run.reports) for run in storage.read().stages.values()) if storage else 0


def test_signals_end_a_sweep_with_their_codes_and_it_resumes_after_a_move(tcup_cli, toy, tmp_path):
    folder = tmp_path / "first"
    arguments = ["sweep", toy, "--trials=1", "--set=sl.epochs=10000", "--set=sl.pause=0.2", "--out"]
    # A scheduler that pre-empts a job signals all its processes.
    for number, everyone in ((signal.SIGINT, False), (signal.SIGTERM, True), (signal.SIGUSR1, False)):
        before = steps_done(folder)
        command = [sys.executable, "-m", "tcup", *arguments, folder]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as driver:
            try:
                while driver.poll() is None and steps_done(folder) < before + 2:
                    time.sleep(0.1)
                assert tcup.status(folder)["trials"][0]["state"] == "running"
                second = tcup_cli(*arguments, folder)
                assert second.returncode == 2 and f"process {driver.pid}" in second.stderr
                for process in psutil.Process(driver.pid).children(recursive=True) if everyone else ():
                    with suppress(psutil.NoSuchProcess):
                        process.send_signal(number)
                driver.send_signal(number)
                errors = driver.communicate(timeout=300)[1]
            finally:
                driver.kill()
        assert driver.returncode == 128 + number, errors
        assert "Traceback" not in errors
        folder = folder.rename(tmp_path / f"{number.name}-{everyone}")
        status = tcup.status(folder)
        assert [trial["state"] for trial in status["trials"]] == ["pending"]
    reports = SweepStorage.open(folder).read_stage(status["stages"][0]["key"]).reports
    assert [report.step for report in reports] == list(range(1, len(reports) + 1))
    runs, count = mlflow_runs(status["tracking_uri"])
    assert count == 2 and "RUNNING" not in {run.info.status for run in runs.values()}


def test_a_time_budget_ends_a_sweep_and_stays_spent(toy, tmp_path):
    settings = ["trials=", "time_budget=20", "tracking=off", "sl.epochs=10000", "sl.pause=0.2"]
    said = []
    first = tcup.run_sweep(toy, out=tmp_path, overrides=settings, say=said.append)
    assert {trial["state"] for trial in first["trials"]} == {"pending"}
    assert tcup.run_sweep(toy, out=tmp_path, overrides=settings, say=said.append) == first
    assert ["time_budget of 20 s is spent" in message for message in said] == [True, True]


def test_short_stages_reach_every_worker_and_tune_is_told_their_metrics(tmp_path, monkeypatch):
    def note(searcher, trial_id, result=None, error=False):
        told.append(result["metrics/success"])
        processes.add(result["metrics/process"])
        complete(searcher, trial_id, result, error)
        if len(processes) == 2:
            searcher._scheduler.stop("time_budget")

    told, processes, complete = [], set(), tune.SchedulerSearcher.on_trial_complete
    monkeypatch.setattr(tune.SchedulerSearcher, "on_trial_complete", note)
    monkeypatch.setattr(backend, "this_machine", lambda requests: Node(cpus=2))
    # Each stage is far shorter than an actor's start, so Tune alone would never let a second worker come up.
    settings = ["tracking=false", "resources={pack: 1}", "sl.steps=1", "rl.steps=1", "rl.pause=0.05"]
    tcup.run_sweep(Path(__file__).with_name("relay.yaml"), out=tmp_path, trials=1000, overrides=settings)
    assert len(processes) == 2
    runs = SweepStorage.open(tmp_path).read().stages.values()
    assert set(told) <= {run.reports[-1].metrics["success"] for run in runs if run.reports}

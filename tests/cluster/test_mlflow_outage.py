import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tcup.storage.locations import open_store
from tcup.storage.sweep import SweepStorage

OUTAGE_SECONDS = float(os.environ.get("TCUP_TEST_OUTAGE", 0))
"""On top of the time that the server takes to start again."""


@pytest.mark.ray
def test_training_goes_on_without_the_server_and_every_metric_arrives_once(
    mlflow_server, tmp_path, wait_until
):
    from mlflow import MlflowClient

    client, out, steps = MlflowClient(mlflow_server.uri), tmp_path / "sweep", 20 + 4 * int(OUTAGE_SECONDS)

    def runs():
        experiment = client.get_experiment_by_name("outage")
        return client.search_runs([experiment.experiment_id]) if experiment else []

    def reports():
        return sum(len(run.reports) for run in SweepStorage.find(open_store(out)).read().stages.values())

    settings = ["resources.sl={workers: 1, gpus: 0}", "concurrency=1", "tracking.experiment=outage"]
    settings += [f"rl.steps={steps}", "rl.pause=0.25"]
    command = [sys.executable, "-m", "tcup", "sweep", Path(__file__).with_name("relay.yaml"), "--out", out]
    secret = {"MLFLOW_TRACKING_URI": mlflow_server.uri.replace("//", "//ada:hunter2@")}
    with subprocess.Popen(
        command + [f"--set={setting}" for setting in settings],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=os.environ | secret,
    ) as driver:
        try:
            wait_until(lambda: any("rl/total" in run.data.metrics for run in runs()) or driver.poll())
            assert driver.poll() is None, driver.stdout.read()
            mlflow_server.kill()
            try:
                before = reports()
                time.sleep(OUTAGE_SECONDS)
                wait_until(lambda: reports() >= before + 12)
            finally:
                mlflow_server.start().wait()
            output = driver.communicate(timeout=600)[0]
        finally:
            driver.kill()

    assert driver.returncode == 0, output
    # Unless the outage began during a call, which MLflow's client then repeats without a word.
    assert ("cannot be written" in output) == ("has caught up" in output)
    assert "is behind" not in output
    assert [run.info.status for run in runs() if "tcup.point" not in run.data.tags] == ["FINISHED"] * 4
    for run in (run for run in runs() if "trial" in run.data.tags):
        for name, count in (("sl/total", 4), ("rl/total", steps)):
            logged = sorted(point.step for point in client.get_metric_history(run.info.run_id, name))
            assert logged == list(range(1, count + 1))
    assert "hunter2" not in output
    assert not [path for path in out.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]

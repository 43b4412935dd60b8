import json
import shlex
from collections import Counter
from pathlib import Path

import psutil
import pytest

from tcup.storage.locations import open_store
from tcup.storage.sweep import SweepStorage

pytestmark = pytest.mark.ray


@pytest.fixture
def jobs(nodes):
    from ray._raylet import AuthenticationTokenLoader
    from ray.job_submission import JobSubmissionClient

    nodes.start(0).wait()
    AuthenticationTokenLoader.instance().reset_cache()
    yield JobSubmissionClient(nodes.job_server)
    AuthenticationTokenLoader.instance().reset_cache()


@pytest.mark.timeout(900)
def test_a_packed_sweep_on_nodes_that_share_no_folder_outlives_them_and_its_driver(
    mlflow_server, s3, nodes, jobs, wait_until, tcup_cli, tmp_path
):
    from mlflow import MlflowClient

    def submit(*options):
        command = shlex.join(["python", "-m", "tcup", "sweep", "relay.yaml", *options])
        environment = {"MLFLOW_TRACKING_URI": mlflow_server.uri}
        files = {"working_dir": str(Path(__file__).parent), "excludes": ["test_*", "__pycache__"]}
        try:
            return jobs.submit_job(entrypoint=command, runtime_env=files | {"env_vars": environment})
        except RuntimeError as error:
            if "No available agent" not in str(error):  # the head is still starting
                raise

    def ended(job):
        return jobs.get_job_status(job).is_terminal()

    def while_running(job, condition):
        wait_until(lambda: condition() or ended(job))
        assert not ended(job), jobs.get_job_logs(job)

    def steps(stage):
        stages = SweepStorage.find(open_store(out)).read().stages.values()
        return sorted(len(run.reports) for run in stages if run.name == stage)

    out = f"{s3}/sweeps/relay"
    settings = [
        "trials=4",
        "sl.stall_at=3",
        "rl={stall_at: 2, stall_on: 1000, pause: 1, rate: {uniform: [0, 1]}}",
    ]
    options = ["--out", out, *(f"--set={each}" for each in [*settings, "resources.rl.gpus=auto"])]
    job = wait_until(lambda: submit(*options))
    while_running(job, lambda: "needs 2 workers with 1 CPU and 1 GPU each" in jobs.get_job_logs(job))
    _, second = (node.wait() for node in (nodes.start(1), nodes.start(2)))
    while_running(job, lambda: steps("sl") == [2])

    second.kill()
    third = nodes.start(3).wait()
    while_running(job, lambda: steps("rl") == [1] * 4)

    psutil.Process(open_store(out).read_json("driver.json")["pid"]).kill()
    wait_until(lambda: ended(job))
    job = submit(*options)
    while_running(job, lambda: steps("rl") == [3, 3, 4, 4])

    third.kill()
    wait_until(lambda: ended(job))
    assert jobs.get_job_status(job) == "SUCCEEDED", jobs.get_job_logs(job)

    assert "has left the cluster" in jobs.get_job_logs(job)

    state = SweepStorage.open(out).read()
    assert [state.status(trial) for trial in state.trials.values()] == ["complete"] * 4
    sl, *rl = state.stages.values()
    # Two ranks add 2 and 4 in each step. Node n counts as 10**n.
    seen = [(r.step, r.metrics["total"], r.metrics["first_step"], r.metrics["nodes"]) for r in sl.reports]
    assert seen == [(1, 6, 1, 110), (2, 12, 1, 110), (3, 18, 3, 1010), (4, 24, 3, 1010)]
    assert sorted(Counter(run.pack for run in rl).values()) == [2, 2]
    assert {tuple(r.metrics["total"] for r in run.reports) for run in rl} == {(26, 28, 30, 32)}
    legs = {tuple((r.metrics["first_step"], r.metrics["nodes"]) for r in run.reports[1:]) for run in rl}
    assert legs == {((2, 10), (2, 10), (2, 10)), ((2, 1000), (2, 1000), (4, 10))}

    client = MlflowClient(mlflow_server.uri)
    runs = client.search_runs([client.get_experiment_by_name("relay").experiment_id])
    runs = [run for run in runs if "trial" in run.data.tags]
    assert sorted(run.data.tags["trial"] for run in runs) == ["0", "1", "2", "3"]
    assert [run.info.status for run in runs] == ["FINISHED"] * 4
    for run in runs:
        history = client.get_metric_history(run.info.run_id, "sl/total")
        assert sorted(point.value for point in history) == [6, 12, 18, 24]

    options = ["--best", "success", "--trainable", "relay:Relay", "--to", tmp_path / "best", "--json"]
    picked = tcup_cli("pick", out, *options, cwd=Path(__file__).parent)
    assert picked.returncode == 0, picked.stderr
    best_rate = max(trial.params["rl.rate"] for trial in state.trials.values())
    assert json.loads(picked.stdout)["test"]["success"] == pytest.approx(32 * best_rate)

    refused = submit("--out", str(nodes.disk / "on-the-head"), "--set=resources.sl.workers=1")
    wait_until(lambda: ended(refused))
    assert jobs.get_job_info(refused).driver_exit_code == 2
    assert "does not see a file that the driver has just written" in jobs.get_job_logs(refused)

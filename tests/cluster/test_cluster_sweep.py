import json
import shlex
from pathlib import Path

import pytest

from tcup.record.locations import open_store
from tcup.record.record import Record

pytestmark = pytest.mark.ray


@pytest.fixture
def jobs(nodes):
    from ray._raylet import AuthenticationTokenLoader
    from ray.job_submission import JobSubmissionClient

    nodes.start(0).wait()
    AuthenticationTokenLoader.instance().reset_cache()
    yield JobSubmissionClient(nodes.job_server)
    AuthenticationTokenLoader.instance().reset_cache()


def test_a_job_on_nodes_that_share_no_folder_outlives_one_of_them(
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

    def first_stage_steps():
        record = Record.find(open_store(out))
        return [len(run.reports) for run in record.snapshot().stages.values()][:1]

    out = f"{s3}/sweeps/relay"
    job = wait_until(lambda: submit("--out", out, "--set", "sl.stall_at=3", "--set", "rl.pause=1"))
    while_running(job, lambda: "needs 2 workers with 1 CPU and 1 GPU each" in jobs.get_job_logs(job))
    _, second = (node.wait() for node in (nodes.start(1), nodes.start(2)))
    while_running(job, lambda: first_stage_steps() == [2])

    second.kill()
    nodes.start(3).wait()
    wait_until(lambda: ended(job))
    assert jobs.get_job_status(job) == "SUCCEEDED", jobs.get_job_logs(job)

    snapshot = Record.open(out).snapshot()
    assert [snapshot.state(trial) for trial in snapshot.trials.values()] == ["complete"] * 3
    sl, *rl = snapshot.stages.values()
    # Two ranks add 2 and 4 in each step. Node n counts as 10**n.
    seen = [(r.step, r.metrics["total"], r.metrics["first_step"], r.metrics["nodes"]) for r in sl.reports]
    assert seen == [(1, 6, 1, 110), (2, 12, 1, 110), (3, 18, 3, 1010), (4, 24, 3, 1010)]
    assert {run.reports[-1].metrics["nodes"] for run in rl} == {10, 1000}

    client = MlflowClient(mlflow_server.uri)
    runs = client.search_runs(
        [client.get_experiment_by_name("relay").experiment_id], "tags.state = 'complete'"
    )
    assert [run.info.status for run in runs] == ["FINISHED"] * 3
    for run in runs:
        history = client.get_metric_history(run.info.run_id, "sl/total")
        assert sorted(point.value for point in history) == [6, 12, 18, 24]

    options = ["--best", "success", "--trainable", "relay:Relay", "--to", tmp_path / "best", "--json"]
    picked = tcup_cli("pick", out, *options, cwd=Path(__file__).parent)
    assert picked.returncode == 0, picked.stderr
    best_rate = max(trial.params["rl.rate"] for trial in snapshot.trials.values())
    assert json.loads(picked.stdout)["test"]["success"] == pytest.approx(32 * best_rate)

    refused = submit("--out", str(nodes.disk / "on-the-head"))
    wait_until(lambda: ended(refused))
    assert jobs.get_job_info(refused).driver_exit_code == 2
    assert "does not see a file that the driver has just written" in jobs.get_job_logs(refused)

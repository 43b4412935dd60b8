"""The files in examples/. For the Slurm script, every program is a stand-in that notes how it is called."""

import os
import re
import shlex
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
import yaml
from typer.main import get_command

import tcup
from tcup.cli import build_app
from tcup.spec.loading import load_spec

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "examples"
HIDE_CARDS = "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO"

PROGRAMS = {
    "srun": """
        tasks=${2#--ntasks=}
        while [[ $1 == --* ]]; do shift; done
        for ((task = 0; task < tasks; task++)); do TASK=$task "$@" & done
        wait -n
        kill $(jobs -p)
    """,
    "ray": f"""
        if [ "${{TASK-}}" = 1 ]; then eval "$LAST_WORKER"; fi
        echo "ray ${{2%=*}} ${HIDE_CARDS} $RAY_AUTH_TOKEN" >>calls
    """,
    "tcup": """
        echo "tcup $*" >>calls
        for name in USR1 TERM; do
            trap "sleep 0.2; echo checkpoint >>calls; exit $((128 + $(kill -l $name)))" $name
        done
        eval "$SWEEP"
    """,
    "scontrol": 'echo "scontrol $*" >>calls',
}


@pytest.fixture
def slurm_job(tmp_path):
    """Runs the script. Gives its exit code, the calls that it made, and its log."""
    for name, text in PROGRAMS.items():
        (tmp_path / name).write_text(f"#!/usr/bin/env bash\n{text}")
        (tmp_path / name).chmod(0o755)
    (tmp_path / "python").symlink_to(sys.executable)

    def run(nodes=3, **variables):
        environment = {
            "PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}",
            "SLURM_JOB_ID": "7",
            "SLURM_JOB_NUM_NODES": str(nodes),
            "SLURM_CPUS_ON_NODE": "2",
            "SLURMD_NODENAME": "node1",
        }
        with (tmp_path / "log").open("w") as log:
            job = subprocess.Popen(
                ["bash", EXAMPLES / "slurm.sbatch", "demo", "--out", "a b"],
                cwd=tmp_path,
                env=environment | variables,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        try:
            job.wait()
        finally:
            with suppress(ProcessLookupError):  # As Slurm ends what a job leaves behind
                os.killpg(job.pid, signal.SIGKILL)
        return job.returncode, (tmp_path / "calls").read_text().splitlines(), (tmp_path / "log").read_text()

    return run


@pytest.mark.parametrize("nodes", [1, 3])
def test_on_slurm_the_sweep_starts_when_every_worker_has_joined(slurm_job, nodes):
    code, calls, _ = slurm_job(nodes, LAST_WORKER="sleep 0.5")
    token = calls[0].split()[-1]
    assert code == 0 and len(token) == 64
    workers = [f"ray --address 1 {token}"] * (nodes - 1)
    assert calls == [f"ray --head 1 {token}", *workers, "tcup sweep demo --out a b --address auto"]


@pytest.mark.parametrize(
    "fault", [{"LAST_WORKER": "exit 1"}, {"LAST_WORKER": "sleep 3600", "JOIN_SECONDS": "0.5"}], ids=str
)
def test_on_slurm_a_worker_that_does_not_join_fails_the_job(slurm_job, fault):
    code, calls, log = slurm_job(**fault)
    assert code == 1 and re.search("only [01] of 2 workers have joined", log)
    assert not any(call.startswith("tcup") for call in calls)


@pytest.mark.parametrize(("name", "then"), [("USR1", ["scontrol requeue 7"]), ("TERM", [])])
def test_on_slurm_a_signal_reaches_the_sweep_and_only_the_time_limit_requeues(slurm_job, name, then):
    code, calls, _ = slurm_job(nodes=1, SWEEP=f"sleep 0.5; kill -{name} $PPID; while :; do sleep 0.1; done")
    assert code == 128 + signal.Signals[f"SIG{name}"]
    assert calls[2:] == ["checkpoint", *then]


def test_on_slurm_a_failed_sweep_fails_the_job(slurm_job):
    code, calls, _ = slurm_job(SWEEP="exit 2")
    assert code == 2 and calls[-1].startswith("tcup sweep")


def test_slurm_is_asked_to_warn_the_script_and_to_keep_its_log():
    header = (EXAMPLES / "slurm.sbatch").read_text().partition("\nset ")[0]  # Slurm reads no further.
    options = " ".join(re.findall(r"^#SBATCH (.*)", header, re.MULTILINE)).split()
    assert {"--requeue", "--open-mode=append", "--signal=B:USR1@60"} <= set(options)


def test_the_kuberay_job_is_a_sweep_that_fills_its_pods():
    job = yaml.safe_load((EXAMPLES / "kuberay.yaml").read_text())["spec"]
    cluster = job["rayClusterSpec"]
    (group,) = cluster["workerGroupSpecs"]
    program, command, *arguments = shlex.split(job["entrypoint"])
    given = get_command(build_app()).commands[command].make_context(program, arguments).params
    spec = load_spec(given["spec"], given["overrides"])

    assert spec.concurrency == group["maxReplicas"]
    limits = group["template"]["spec"]["containers"][0]["resources"]["limits"]
    for request in spec.stage_resources().values():
        assert request.gpus == limits["nvidia.com/gpu"] and request.cpus_each <= limits["cpu"]
    assert f"\nray=={cluster['rayVersion']}\n" in (ROOT / "constraints.txt").read_text()
    for pods in (cluster["headGroupSpec"], group):
        (container,) = pods["template"]["spec"]["containers"]
        assert {"name": HIDE_CARDS, "value": "1"} in container["env"]
        assert Path(given["out"]).is_relative_to(container["volumeMounts"][0]["mountPath"])


def test_the_aws_cluster_holds_the_multiwoz_sweep():
    result = tcup.check_cluster(EXAMPLES / "cluster.yaml", "multiwoz", ["resources.gpus=1"])
    assert result["warnings"] == [] and {stage["at_once"] for stage in result["stages"]} == {8}
    config = yaml.safe_load((EXAMPLES / "cluster.yaml").read_text())
    for node in ("head", "worker"):
        assert f" {HIDE_CARDS}=1 ray start " in config[f"{node}_start_ray_commands"][-1]


def test_the_aws_stack_makes_what_the_cluster_names():
    text = (EXAMPLES / "aws-stack.yaml").read_text()
    stack = yaml.load(text, yaml.BaseLoader)  # It passes over CloudFormation's tags.
    referred = set(re.findall(r"(?:!Ref |!GetAtt |\$\{)(?!AWS::)(\w+)", text))
    assert referred <= stack["Resources"].keys() | stack["Parameters"].keys()

    made = [each["Properties"] for each in stack["Resources"].values() if each["Type"].endswith("Profile")]
    node_types = yaml.safe_load((EXAMPLES / "cluster.yaml").read_text())["available_node_types"].values()
    named = {each["node_config"]["IamInstanceProfile"]["Name"] for each in node_types}
    assert named == {each["InstanceProfileName"] for each in made}

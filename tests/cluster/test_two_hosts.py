"""A notebook that is connected to a Ray of its user's own, on two hosts."""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import tcup

NOTEBOOK = """
import json, os, sys, time
from pathlib import Path

import psutil, ray, tcup


class Sum(tcup.Settings):
    factor: Path = Path("factor.txt")
    steps: int = 1


def add(settings, parent, context):
    total = int(settings.factor.read_text()) * int((context.data / "points.txt").read_text())
    if context.world_size > 1:
        import torch

        torch.distributed.all_reduce(total := torch.tensor(total))
    for step in range(1, settings.steps + 1):
        context.report(step, {"total": float(total)}, checkpoint=lambda folder: None)
        time.sleep(0.1)


class Adder(tcup.Trainable):
    name = "adder"
    stages = (tcup.Stage("add", Sum, add, "total", distributed=True),)
    objectives = {"total": "max"}

    def prepare(self, source, settings):
        return tcup.Data(source, "points", "points")

    def evaluate(self, checkpoint, data, split, references=None):
        raise NotImplementedError


class AtTheFirstStep:
    def __init__(self, action):
        self.action = action

    def update(self, snapshot, changed):
        if self.action and any(run.reports for run in snapshot.stages.values()):
            action, self.action = self.action, None
            action()

    def close(self, snapshot):
        pass


def sweep(name, *overrides, then=None):
    spec = {"trainable": Adder, "trials": 1, "tracking": False}
    try:
        options = {"overrides": overrides, "listeners": [AtTheFirstStep(then)]}
        seen[name] = tcup.run_sweep(spec, data="data", out=f"data/{name}", **options)["front"][0]["metrics"]
    except (tcup.TcupError, KeyboardInterrupt) as error:
        seen[name] = f"{type(error).__name__}: {error}"


class Unloadable:
    def __reduce__(self):
        return __import__, ("only_on_the_driver",)


def interrupt():
    raise KeyboardInterrupt


def kill_the_gcs():
    children = psutil.Process(int(os.environ["HEAD_PROCESS"])).children()
    next(child for child in children if child.name() == "gcs_server").kill()


seen = {}
ray.init(address="192.0.2.1:6379", _node_ip_address="192.0.2.1")
os.chdir("project")
sweep("too-large", "resources.workers=3")
sweep("both", "resources.workers=2")
Adder.helper = Unloadable()
sweep("unloadable", "retries=0")
del Adder.helper
sweep("interrupted", "add.steps=10000", then=interrupt)
while ray.available_resources().get("CPU") != 2:
    time.sleep(0.2)
sweep("orphaned", "add.steps=10000", then=kill_the_gcs)
print(json.dumps(seen))
"""


@pytest.mark.ray
def test_ranks_meet_across_hosts_and_the_users_ray_is_left_as_it_was(tmp_path, namespaces):
    # With a process namespace, whatever the script starts ends with it.
    unshare = namespaces("--net", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc")
    data = tmp_path / "project/data"
    data.mkdir(parents=True)
    (data / "points.txt").write_text("7")
    (tmp_path / "project/factor.txt").write_text("3")
    settings = {"HOME": str(tmp_path), "RAY_AUTH_TOKEN": os.urandom(16).hex(), "RAY_worker_niceness": "0"}
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        script = ["sh", Path(__file__).with_name("two_hosts.sh"), folder, sys.executable, "-c", NOTEBOOK]
        options = {"cwd": tmp_path, "env": os.environ | settings, "timeout": 900}
        done = subprocess.run([*unshare, *script], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    seen = json.loads(done.stdout.splitlines()[-1])

    assert "InputError" in seen["too-large"] and "connected to has 1 node with 1 CPU" in seen["too-large"]
    assert not (data / "too-large").exists()
    assert seen["both"] == {"total": 2 * 3 * 7}
    assert {file.name for file in (data / "orphaned/data").iterdir()} == {"points.txt", ".checksums.json"}
    assert seen["orphaned"].startswith("TcupError: Ray's GCS server on 192.0.2.1 has died")
    assert re.match(
        "TcupError: a worker on \\w+ cannot start: .*No module named 'only_on_the", seen["unloadable"]
    )
    stages = [tcup.status(data / name)["stages"][0] for name in ("unloadable", "interrupted", "orphaned")]
    assert [(stage["state"], bool(stage["step"])) for stage in stages] == [
        ("pending", False),
        ("pending", True),
        ("pending", True),
    ]

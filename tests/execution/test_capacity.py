from collections import Counter
from pathlib import Path

import pytest

from tcup.execution import capacity
from tcup.execution.capacity import Node, room, stages_at_once
from tcup.scheduler import local
from tcup.spec.options import Resources

HERE = Path(__file__).parent


@pytest.mark.parametrize(
    ("asked", "nodes", "expected"),
    [
        ({}, {Node(2): 1}, 2),
        ({"cpus": 0.1}, {Node(0.3): 1}, 3),
        ({"cpus": 3}, {Node(4): 3}, 3),  # the spare CPUs of three nodes make no fourth worker
        ({"gpus": 0.4}, {Node(16, 2): 1}, 4),  # nor do the spare fifths of two cards
        ({"gpus": 1, "cpus": 4}, {Node(8, 4): 1}, 2),
        ({"gpus": 1, "workers": 4}, {Node(0): 1, Node(8, 1): 3, Node(48, 4): 2}, 2),
        ({"gpus": 2}, {Node(8, 1): 8}, 0),
    ],
)
def test_how_many_stages_fit(asked, nodes, expected):
    assert stages_at_once(Resources(**asked), Counter(nodes)) == expected


def test_each_stage_has_room_for_what_fits_and_at_least_for_one():
    requests = {"sl": Resources(workers=2, gpus=1), "rl": Resources(gpus=0.25)}
    assert room(requests, Counter({Node(8, 1): 2})) == {"sl": 1, "rl": 8}
    assert room(requests, Counter({Node(0): 1})) == {"sl": 1, "rl": 1}


def test_what_this_machine_cannot_give_is_refused_before_anything_is_written(tcup_cli, tmp_path):
    ran = tcup_cli(
        "sweep",
        HERE.parent / "cluster/relay.yaml",
        "--out",
        tmp_path / "out",
        "--set",
        "resources.sl={cpus: 4096, gpus: 0}",
    )
    assert ran.returncode == 2
    assert "4096 CPUs" in ran.stderr
    assert not (tmp_path / "out").exists()


def test_train_takes_every_cpu_unless_it_is_told_otherwise(monkeypatch):
    monkeypatch.setattr(local, "this_machine", lambda requests: Node(cpus=8))
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert local.local_worker(Resources()).threads == 8
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    assert local.local_worker(Resources()).threads == 2
    assert local.local_worker(Resources(cpus=4)).threads == 4


def test_a_slurm_task_takes_only_its_own_cpus(monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: 64)
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "6")
    assert capacity.this_machine({}) == Node(6)


def test_a_card_counts_only_if_a_kernel_runs_on_it(monkeypatch, caplog):
    monkeypatch.setattr("shutil.which", lambda name: name)
    monkeypatch.setattr(capacity, "_TRY_CARDS", "raise RuntimeError('no kernel image is available')")
    assert capacity.working_gpus.__wrapped__() == 0
    assert "cannot use: no kernel image is available" in caplog.text
    monkeypatch.setattr(capacity, "_TRY_CARDS", "print(2)")
    assert capacity.working_gpus.__wrapped__() == 2

from collections import Counter
from pathlib import Path

import pytest

from tcup.execution.capacity import Node, slots, stages_at_once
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


def test_the_default_concurrency_lets_the_smallest_stage_fill_the_nodes():
    requests = {"sl": Resources(workers=2, gpus=1), "rl": Resources(gpus=0.25)}
    assert slots(requests, Counter({Node(8, 1): 2})) == 8
    assert slots(requests, Counter({Node(0): 1})) == 1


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

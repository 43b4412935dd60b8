from collections import Counter
from pathlib import Path

import pytest
import ray
import yaml

from tcup.cluster.admission import Cluster
from tcup.errors import InputError
from tcup.execution.capacity import Node, slots, stages_at_once
from tcup.record.locations import open_store
from tcup.spec.resources import Resources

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
        "sweep", HERE / "relay.yaml", "--out", tmp_path / "out", "--set", "resources.sl={cpus: 4096, gpus: 0}"
    )
    assert ran.returncode == 2
    assert "4096 CPUs" in ran.stderr
    assert not (tmp_path / "out").exists()


@pytest.fixture
def cluster_of(tmp_path, monkeypatch):
    """A Cluster that sees these nodes, the first of them the head."""
    monkeypatch.setenv("HOME", str(tmp_path))

    def make(sizes, **asked):
        nodes = [{"Alive": True, "Resources": {"CPU": cpus, "GPU": gpus}} for cpus, gpus in sizes]
        monkeypatch.setattr(ray, "nodes", lambda: nodes)
        return Cluster({"sl": Resources(**asked)}, tmp_path, print, embedded=False)

    return make


def test_with_an_autoscaler_its_limits_decide(cluster_of, tmp_path):
    config = yaml.safe_load((HERE.parents[1] / "cluster.yaml").read_text())
    (tmp_path / "ray_bootstrap_config.yaml").write_text(yaml.safe_dump(config))
    assert cluster_of([(0, 0)], gpus=0.5).slots() == 16
    with pytest.raises(InputError, match=r"autoscaler can provide at most .*8 nodes with 8 CPUs and 1 GPU"):
        cluster_of([(0, 0)], gpus=2).admit(open_store(tmp_path))


def test_a_cluster_started_by_hand_refuses_a_worker_that_fits_none_of_its_nodes(cluster_of, tmp_path):
    with pytest.raises(InputError, match="no worker of that size"):
        cluster_of([(0, 0), (8, 0)], gpus=1).admit(open_store(tmp_path))

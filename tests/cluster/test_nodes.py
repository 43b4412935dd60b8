import socket
from contextlib import ExitStack, closing
from pathlib import Path
from types import SimpleNamespace

import pytest
import ray
import yaml

from tcup.cluster.nodes import Cluster
from tcup.cluster.ray_internals import HEAD_RESOURCE
from tcup.errors import InputError
from tcup.spec.options import Resources
from tcup.storage.locations import open_store

HERE = Path(__file__).parent


@pytest.fixture
def cluster_of(tmp_path, monkeypatch):
    """A Cluster that sees these nodes, the first of them the head."""
    monkeypatch.setenv("HOME", str(tmp_path))

    def make(sizes, **asked):
        host, port = stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()
        alike = {"NodeManagerAddress": host, "NodeManagerPort": port}
        nodes = [
            alike | {"NodeID": number, "Resources": {"CPU": cpus, "GPU": gpus}}
            for number, (cpus, gpus) in enumerate(sizes)
        ]
        nodes[0]["Resources"][HEAD_RESOURCE] = 1
        context = SimpleNamespace(get_node_id=lambda: 0, gcs_address=f"{host}:{port}")
        monkeypatch.setattr("tcup.cluster.nodes.live_nodes", lambda timeout=None: nodes)
        monkeypatch.setattr(ray, "get_runtime_context", lambda: context)
        cluster = Cluster({"sl": Resources(**asked)}, tmp_path, print, embedded=False)
        return stack.enter_context(closing(cluster))

    with ExitStack() as stack:
        yield make


def test_with_an_autoscaler_its_limits_decide(cluster_of, tmp_path):
    config = yaml.safe_load((HERE.parents[1] / "cluster.yaml").read_text())
    (tmp_path / "ray_bootstrap_config.yaml").write_text(yaml.safe_dump(config))
    assert cluster_of([(0, 0)], gpus=0.5).slots() == 16
    assert cluster_of([(0, 0)]).has_gpu()
    with pytest.raises(InputError, match=r"autoscaler can provide at most .*8 nodes with 8 CPUs and 1 GPU"):
        cluster_of([(0, 0)], gpus=2).admit(open_store(tmp_path))


def test_a_cluster_started_by_hand_refuses_a_worker_that_fits_none_of_its_nodes(cluster_of, tmp_path):
    with pytest.raises(InputError, match="no worker of that size"):
        cluster_of([(0, 0), (8, 0)], gpus=1).admit(open_store(tmp_path))

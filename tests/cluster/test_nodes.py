import socket
from contextlib import ExitStack, closing
from pathlib import Path
from types import SimpleNamespace

import pytest
import ray
import yaml

from tcup.cluster.nodes import Cluster, HealthCheck, RayDied
from tcup.errors import InputError
from tcup.execution.capacity import room
from tcup.spec.options import Resources

HERE = Path(__file__).parent


@pytest.fixture
def cluster_of(tmp_path, monkeypatch):
    """A Cluster that sees these nodes, the first of them the head."""
    monkeypatch.setenv("HOME", str(tmp_path))

    def make(*sizes):
        host, port = stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()
        alike = {"NodeManagerAddress": host, "NodeManagerPort": port, "Alive": True}
        nodes = [
            alike | {"NodeID": n, "NodeManagerHostname": f"host{n}", "Resources": {"CPU": cpus, "GPU": gpus}}
            for n, (cpus, gpus) in enumerate(sizes)
        ]
        context = SimpleNamespace(get_node_id=lambda: 0, gcs_address=f"{host}:{port}")
        monkeypatch.setattr(ray, "nodes", lambda: nodes)
        monkeypatch.setattr(ray, "get_runtime_context", lambda: context)
        return stack.enter_context(closing(Cluster(is_private=False)))

    with ExitStack() as stack:
        yield make


def test_with_an_autoscaler_its_limits_decide(cluster_of, tmp_path):
    config = yaml.safe_load((HERE.parents[1] / "examples" / "cluster.yaml").read_text())
    (tmp_path / "ray_bootstrap_config.yaml").write_text(yaml.safe_dump(config))
    assert room({"sl": Resources(gpus=0.5)}, cluster_of((0, 0)).largest()) == {"sl": 16}
    with pytest.raises(InputError, match=r"autoscaler can provide at most .*8 nodes with 8 CPUs and 1 GPU"):
        cluster_of((0, 0)).refuse_impossible({"sl": Resources(gpus=2)})


def test_a_cluster_started_by_hand_refuses_a_worker_that_fits_none_of_its_nodes(cluster_of, tmp_path):
    with pytest.raises(InputError, match="no worker of that size"):
        cluster_of((0, 0), (8, 0)).refuse_impossible({"sl": Resources(gpus=1)})


def test_a_health_check_tells_a_server_that_hangs_up_from_one_that_is_gone():
    with socket.create_server(("127.0.0.1", 0)) as server:
        health = HealthCheck("raylet", *server.getsockname())
        health.check()
        with server.accept()[0] as connection:
            connection.send(b"hello")
        health.check()
    with pytest.raises(RayDied, match=r"raylet on 127\.0\.0\.1 has died"):
        health.check()

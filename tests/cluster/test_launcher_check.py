import gzip
import json
import socket
from importlib.resources import files
from pathlib import Path

import pytest

from tcup.api.cluster import check_cluster
from tcup.cluster.aws_rules import instance_resources
from tcup.errors import InputError

CONFIG = Path(__file__).parents[2] / "cluster.yaml"
SPEC = Path(__file__).with_name("relay.yaml")


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    def refuse(*arguments):
        pytest.fail(f"the check used the network: {arguments}")

    monkeypatch.setattr(socket.socket, "connect", refuse)
    monkeypatch.setattr(socket, "getaddrinfo", refuse)


def edited(tmp_path, old, new):
    assert old in CONFIG.read_text()
    (tmp_path / "edited.yaml").write_text(CONFIG.read_text().replace(old, new))
    return tmp_path / "edited.yaml"


def test_the_shipped_config_passes_and_counts_what_fits():
    result = check_cluster(CONFIG, SPEC, ["resources.rl={workers: 1, cpus: 2, gpus: 0.3}"])
    assert result["warnings"] == []
    assert [(stage["fits"], stage["at_once"]) for stage in result["stages"]] == [(["gpu"], 4), (["gpu"], 24)]


def test_auto_takes_the_cards_that_the_config_can_provide(toy):
    stages = check_cluster(CONFIG, toy, ["resources.gpus=auto"])["stages"]
    assert [(stage["at_once"], stage["pack"]) for stage in stages] == [(16, 1), (8, 256)]


@pytest.mark.parametrize("request_", ["gpus=2", "cpus=9", "workers=9"])
def test_a_spec_that_fits_no_node_is_refused(request_):
    with pytest.raises(InputError, match=r"stage 'sl' asks for .* 8 nodes with 8 CPUs and 1 GPU"):
        check_cluster(CONFIG, SPEC, [f"resources.sl.{request_}"])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("type: aws", "type: amazon", "provider.type"),
        ("g5.2xlarge", "g5.2xlage", "did you mean 'g5.2xlarge'"),
        ("GPU: 1", "gpu: 1", "resources.gpu: .* write GPU"),
        ("GPU: 1", "GPU: 4", "g5.2xlarge has 1"),
        ("g5.2xlarge", "m5.2xlarge", "m5.2xlarge has 0"),
        ("idle_timeout_minutes", "idle_timeout_minute", "did you mean 'idle_timeout_minutes'"),
        ("region: us-west-2", "region: us-west2", "not an AWS region"),
        ("region: us-west-2", "region: eu-west-1", "'us-west-2a' is not in eu-west-1"),
        ("MarketType: spot", "Market: spot", "Unknown parameter"),
        ("min_workers: 0", "min_workers: 9", "min_workers"),
        ("min_workers: 0", "min_workers: none", "gpu.min_workers"),
        ("head_node_type: head", "head_node_type: haed", "did you mean 'head'"),
        ("--dashboard-host=127.0.0.1", "--dashboard-host=0.0.0.0", "listens on every address"),
        ("--autoscaling-config=~/ray_bootstrap_config.yaml", "", "no worker is ever started"),
        ("GroupName: tcup", "IpPermissions: [{IpRanges: [{CidrIp: 0.0.0.0/0}]}]", "open to the world"),
        ("cluster_name: tcup", "cluster_name: tcup\nmax_workers: 1", "duplicate key"),
    ],
)
def test_a_mistake_is_named(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        check_cluster(edited(tmp_path, old, new))


def test_rays_own_security_group_draws_a_warning(tmp_path):
    result = check_cluster(edited(tmp_path, "  security_group:\n    GroupName: tcup\n", ""))
    assert "opens SSH to the world" in result["warnings"][0]


def test_undeclared_resources_come_from_the_instance_type(tmp_path):
    result = check_cluster(edited(tmp_path, "{CPU: 8, GPU: 1}", "{}"))
    assert result["node_types"][1] == {"name": "gpu", "cpus": 8, "gpus": 1, "max_nodes": 8}


def test_instance_sizes_agree_with_the_ec2_catalogue_in_moto():
    catalogue = json.loads(
        gzip.decompress((files("moto") / "ec2/resources/instance_types.json.gz").read_bytes())
    )
    assert len(catalogue) > 500
    for name, kind in catalogue.items():
        gpus = sum(card["Count"] for card in kind.get("GpuInfo", {}).get("Gpus", []))
        assert (
            instance_resources(name).items() <= {"CPU": kind["VCpuInfo"]["DefaultVCpus"], "GPU": gpus}.items()
        ), name

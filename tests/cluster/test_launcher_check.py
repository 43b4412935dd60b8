import gzip
import json
import socket
import sys
from importlib.resources import files
from pathlib import Path

import pytest
import yaml

from tcup.cluster.check import check_cluster, checked_config, instance_resources
from tcup.cluster.launcher_config import autoscaler_limits
from tcup.errors import InputError, TcupError

CONFIG = Path(__file__).parents[2] / "examples/cluster.yaml"
SPEC = Path(__file__).with_name("relay.yaml")
AWS = "  type: aws\n"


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


def written(tmp_path, **config):
    (tmp_path / "written.yaml").write_text(json.dumps({"cluster_name": "lab"} | config))
    return tmp_path / "written.yaml"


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
        ("--autoscaling-config=~/ray_bootstrap_config.yaml", "", "no worker is ever started"),
        ("  region: us-west-2\n", "", "region is missing"),
        ("head_node_type: head", "", "`head_node_type` must be one of"),
        ("cluster_name: tcup", "", "cluster_name"),
        ("cluster_name: tcup", "cluster_name: tcup\nhead_node: {KeyName: a}", "head_node: .* instead"),
        ("cluster_name: tcup", "cluster_name: tcup\nmax_workers: 1", "duplicate key"),
    ],
)
def test_a_mistake_is_named(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        check_cluster(edited(tmp_path, old, new))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("--dashboard-host=127.0.0.1", "--dashboard-host=0.0.0.0", "listens on every address"),
        (
            AWS,
            AWS + "  security_group: {IpPermissions: [{IpRanges: [{CidrIp: 0.0.0.0/0}]}]}\n",
            "to the world",
        ),
    ],
)
def test_an_open_port_draws_a_warning_and_without_authentication_is_refused(tmp_path, old, new, message):
    file = edited(tmp_path, old, new)
    (warning,) = check_cluster(file)["warnings"]
    assert message in warning
    file.write_text(f"{file.read_text()}auth_mode: disabled\n")
    with pytest.raises(InputError, match=message):
        check_cluster(file)


@pytest.mark.parametrize(
    ("named", "message"),
    [("", "Ray makes a group"), ("  security_group: {GroupName: lab}\n", "'lab' is missing")],
)
def test_a_group_that_ray_may_open_draws_a_warning(tmp_path, named, message):
    file = edited(tmp_path, "      SecurityGroupIds: *groups\n", "")
    file.write_text(file.read_text().replace(AWS, AWS + named))
    (warning,) = check_cluster(file)["warnings"]
    assert message in warning and "opens SSH to the world" in warning


@pytest.mark.parametrize(
    ("old", "new", "warned"),
    [
        ("cluster_name: tcup", "cluster_name: tcup\nmin_workers: 1\nhead_node: {}\nworker_nodes: {}", ""),
        ("    resources: {CPU: 8, GPU: 1}\n", "", ""),
        ("CPU: 8", "CPU: 16", "g5.2xlarge has 8"),
        ("min_workers: 0\n    max_workers: 8", "min_workers: 3\n    max_workers: 2", "above max_workers (2)"),
    ],
)
def test_what_ray_accepts_passes(tmp_path, old, new, warned):
    warnings = check_cluster(edited(tmp_path, old, new), SPEC)["warnings"]
    assert [warned in each for each in warnings] == [True] * bool(warned)


def test_the_configs_that_come_with_ray_pass_if_ray_accepts_them():
    from ray.autoscaler._private.util import prepare_config, validate_config

    accepted = []
    for file in Path(files("ray.autoscaler")).rglob("*.yaml"):
        try:
            validate_config(prepare_config(yaml.safe_load(file.read_text())))
        except Exception:
            with pytest.raises(InputError):
                check_cluster(file)
        else:
            accepted.append(check_cluster(file)["provider"])
    assert set(accepted) >= {"aws", "azure", "gcp"}


def test_the_head_type_may_be_left_to_rays_default_and_the_types_share_max_workers(tmp_path, toy):
    sizes = {"ray.head.default": "m5.large", "small": "m5.xlarge", "large": "m5.2xlarge"}
    kinds = {name: {"node_config": {"InstanceType": size}} for name, size in sizes.items()}
    kinds["large"]["max_workers"] = 1
    provider = {"type": "aws", "region": "us-west-2"}
    result = check_cluster(written(tmp_path, provider=provider, available_node_types=kinds), toy)
    assert [kind["max_nodes"] for kind in result["node_types"]] == [1, 2, 1]
    assert result["stages"][0]["at_once"] == 2 + 4 + 8


def test_on_ones_own_machines_ray_counts_the_resources(tmp_path, monkeypatch, invoke):
    provider = {"type": "local", "head_ip": "127.0.0.1", "worker_ips": ["127.0.0.2", "127.0.0.3"]}
    file = written(tmp_path, provider=provider, min_workers=2, max_workers=5)
    result = json.loads(invoke("cluster", "check", file, SPEC, "--json").stdout)
    assert [(kind["max_nodes"], kind["undeclared"]) for kind in result["node_types"]] == [(3, ["CPU", "GPU"])]
    assert [stage["at_once"] for stage in result["stages"]] == [None, None]
    assert result["warnings"][0].startswith("The value of `max_workers` supplied (5)")
    assert "3 × (? CPU, ? GPU)" in invoke("cluster", "check", file, SPEC).stdout

    # A sweep on that head must not take its workers for empty before they have joined.
    prepared, _ = checked_config(json.loads(file.read_text()), "")
    (tmp_path / "ray_bootstrap_config.yaml").write_text(json.dumps(prepared))
    monkeypatch.setenv("HOME", str(tmp_path))
    assert autoscaler_limits() is None

    with pytest.raises(InputError, match="Please supply a `head_ip`"):
        check_cluster(written(tmp_path, provider={"type": "local"}, min_workers=2))


def test_undeclared_resources_come_from_the_instance_type(tmp_path):
    result = check_cluster(edited(tmp_path, "{CPU: 8, GPU: 1}", "{}"))
    assert result["node_types"][1] == {"name": "gpu", "cpus": 8, "gpus": 1, "max_nodes": 8, "undeclared": []}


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


def test_a_warning_is_logged_and_returned(caplog):
    (warning,) = check_cluster(CONFIG, SPEC, {"resources.sl.gpus": 0, "resources.rl.gpus": 0})["warnings"]
    assert "asks for no GPU" in warning and caplog.messages == [warning]


def test_a_ray_that_has_moved_its_validation_is_not_blamed_on_the_file(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray.autoscaler._private.util", None)
    with pytest.raises(TcupError, match="with the Ray that is installed") as raised:
        check_cluster(CONFIG)
    assert raised.value.exit_code == 1

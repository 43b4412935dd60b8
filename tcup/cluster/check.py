"""Checks a config for Ray's cluster launcher offline, before it starts any machine.

Ray prepares and validates the config, as `ray up` does. It lets through an unknown instance type and a
lower-case `gpu`, so the rules here refuse what could not run a sweep, and only warn of the rest.
"""

import difflib
import io
import logging
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any, TypedDict

import jsonschema
import yaml
from botocore.session import Session
from botocore.validate import ParamValidator

from tcup.cluster import ray_internals
from tcup.cluster.launcher_config import largest_cluster, most_workers, undeclared
from tcup.errors import InputError, TcupError
from tcup.execution import capacity
from tcup.execution.capacity import Node
from tcup.files import read_text
from tcup.patching import patched
from tcup.spec.loading import load_spec
from tcup.spec.messages import dotted, suggestion
from tcup.spec.options import Resources
from tcup.spec.spec import Overrides
from tcup.spec.yaml_text import MAX_BYTES, parse_yaml

logger = logging.getLogger(__name__)

Config = Mapping[str, Any]

_PROVIDERS = ("aws", "gcp", "azure", "aliyun", "vsphere", "local", "external")
_AMPLE = 1 << 20

_ONE_TO_EIGHT = {"12xlarge": 4, "24xlarge": 4, "48xlarge": 8}
_GPUS: dict[str, tuple[int, dict[str, int]]] = {
    "g4dn": (1, {"12xlarge": 4, "metal": 8}),
    "g5": (1, _ONE_TO_EIGHT),
    "g6": (1, _ONE_TO_EIGHT),
    "g6e": (1, _ONE_TO_EIGHT),
    "p4d": (8, {}),
    "p4de": (8, {}),
    "p5": (8, {"4xlarge": 1}),
}
"""For each family of EC2 instances: the GPUs of most of its sizes, and those of the others."""
_IRREGULAR_CPUS = ("c1", "c4", "d2", "hpc", "m1", "m2")


class NodeType(TypedDict):
    name: str
    cpus: float
    gpus: float
    max_nodes: int
    undeclared: list[str]
    """The resources that Ray counts only once a node is up."""


class StageFit(TypedDict):
    name: str
    request: str
    fits: list[str]
    """The node types that can hold one of its workers."""
    at_once: int | None
    """None if it depends on an undeclared resource."""
    pack: int


class ClusterCheck(TypedDict):
    provider: str
    node_types: list[NodeType]
    stages: list[StageFit]
    warnings: list[str]


def check_cluster(
    file: str | os.PathLike[str], spec: str | os.PathLike[str] | None = None, overrides: Overrides = ()
) -> ClusterCheck:
    """Check a config for Ray's cluster launcher offline, and that each stage of `spec` fits on it."""
    if overrides and spec is None:
        raise InputError("--set changes a spec, but none was given")
    name = str(file)
    config, warnings = checked_config(_read(Path(file)), name)
    stages = []
    if spec is not None:
        has_gpu = any(node.gpus for node in largest_cluster(config))
        requests = load_spec(spec, overrides).placed(lambda: has_gpu).stage_resources()
        stages = [_stage_fit(stage, request, config, name) for stage, request in requests.items()]
        if has_gpu and not any(request.gpus for request in requests.values()):
            warnings.append("the spec asks for no GPU, so the GPUs would be idle: set resources.gpus to auto")
    for warning in warnings:
        logger.warning("%s", warning)
    return {
        "provider": config["provider"]["type"],
        "node_types": [_node_type(config, kind) for kind in config["available_node_types"]],
        "stages": stages,
        "warnings": warnings,
    }


def _read(file: Path) -> Any:
    """The values are those that Ray will read. tcup's own parser adds its limits and its messages."""
    text = read_text(file, MAX_BYTES)
    parse_yaml(text, str(file))
    try:
        return yaml.safe_load(text)
    except yaml.YAMLError as error:
        raise InputError(f"{file}: Ray cannot read it: {error}") from None


def _node_type(config: Config, name: str) -> NodeType:
    node = Node.from_ray(config["available_node_types"][name]["resources"])
    return {
        "name": name,
        "cpus": node.cpus,
        "gpus": node.gpus,
        "max_nodes": _most_nodes(config, name),
        "undeclared": undeclared(config, name),
    }


def _most_nodes(config: Config, node_type: str) -> int:
    return most_workers(config, node_type) + (node_type == config["head_node_type"])


def _stage_fit(stage: str, request: Resources, config: Config, file: str) -> StageFit:
    """Refuses a stage that cannot fit. An undeclared resource is taken to be enough."""
    kinds = {
        name: kind | {"resources": kind["resources"] | dict.fromkeys(undeclared(config, name), _AMPLE)}
        for name, kind in config["available_node_types"].items()
    }
    known = largest_cluster(config, request)
    at_best = largest_cluster({**config, "available_node_types": kinds}, request)
    offer = f"{file} provides at most {capacity.describe_nodes(known)}"
    capacity.refuse_misfits({stage: request}, at_best, offer)
    at_once = capacity.stages_at_once(request, known)
    sizes = {name: Node.from_ray(kind["resources"]) for name, kind in kinds.items()}
    return {
        "name": stage,
        "request": capacity.describe(request),
        "fits": [name for name, node in sizes.items() if _most_nodes(config, name) and node.workers(request)],
        "at_once": at_once if at_once == capacity.stages_at_once(request, at_best) else None,
        "pack": request.largest_pack,
    }


def checked_config(written: Any, file: str) -> tuple[dict[str, Any], list[str]]:
    """The config with Ray's defaults and its nodes' resources filled in, and what deserves a warning."""
    config, warnings = _as_ray_prepares(written, file)
    on_aws = config["provider"]["type"] == "aws"
    _refuse(_problems(config), file)
    warnings += _warnings(config, written)
    exposed = list(_exposure(config))
    if on_aws:
        _refuse(_aws_problems(config), file)
        warnings += _aws_warnings(config)
        exposed += _aws_exposure(config)
        for node_type in config["available_node_types"].values():
            if instance_type := node_type["node_config"].get("InstanceType"):
                node_type["resources"] = instance_resources(instance_type) | node_type["resources"]
    if config.get("auth_mode") == "disabled" or "RAY_AUTH_MODE=disabled" in _head_start(config):
        _refuse((f"{each}; and authentication is disabled" for each in exposed), file)
        warnings.append("auth_mode: whoever reaches a node's ports can run code on it")
    return config, warnings + exposed


def _refuse(problems: Iterable[str], file: str) -> None:
    message = "\n".join(f"{file}: {problem}" for problem in problems)
    if message:
        raise InputError(message)


def _as_ray_prepares(written: Any, file: str) -> tuple[dict[str, Any], list[str]]:
    """The config as `ray up` would use it, and what Ray warns of. If Ray refuses it, this finds out why."""
    if not isinstance(written, dict) or not written.keys() >= {"cluster_name", "provider"}:
        raise InputError(f"{file}: expected a launcher config, which has cluster_name and provider")
    printed = io.StringIO()
    try:
        if written["provider"]["type"] == "aws":  # Here `ray up` asks EC2 for what is left out.
            for node_type in written.get("available_node_types", {}).values():
                node_type.setdefault("resources", {})
        muted = patched(
            logging.getLogger("ray.autoscaler"), handlers=[logging.NullHandler()], propagate=False
        )
        with redirect_stdout(printed), muted:
            config = ray_internals.validated_launcher_config(written)
    except ImportError as error:  # No fault of the file's
        raise TcupError(f"cannot check {file} with the Ray that is installed: {error}") from None
    except Exception as error:  # Ray asserts, aborts and raises in half a dozen ways
        _refuse(_schema_problems(written), file)
        _refuse(_unknown_names(written), file)
        cause = f"{error} is missing" if isinstance(error, KeyError) else getattr(error, "message", error)
        raise InputError(f"{file}: {_plain(str(cause))}") from None
    return config, [_plain(line) for line in printed.getvalue().splitlines() if line.strip()]


def _plain(line: str) -> str:
    """Without the colours, or the time and place, that Ray's printer adds."""
    return re.sub(r"\x1b\[[\d;]*m|^\d{4}-.*? -- ", "", line)


def _schema_problems(written: dict[str, Any]) -> Iterator[str]:
    dropped = {"min_workers", *(key for key in ("head_node", "worker_nodes") if not written.get(key))}
    kept = {key: value for key, value in written.items() if key not in dropped}
    schema = ray_internals.launcher_schema()
    for error in jsonschema.validators.validator_for(schema)(schema).iter_errors(kept):
        if error.validator == "additionalProperties" and (known := error.schema.get("properties")):
            for key in error.instance.keys() - known:
                legacy = key in ("head_node", "worker_nodes")
                hint = "; Ray 2 has available_node_types instead" if legacy else suggestion(str(key), known)
                yield f"{dotted(*error.absolute_path, key)}: unknown key{hint}"
        else:
            yield f"{dotted(*error.absolute_path)}: {error.message:.200}".removeprefix(": ")


def _unknown_names(written: Config) -> Iterator[str]:
    provider, head = written["provider"]["type"], written.get("head_node_type")
    if provider not in _PROVIDERS:
        hint = suggestion(provider, _PROVIDERS)
        yield f"provider.type: `ray up` knows {', '.join(_PROVIDERS)}, but not {provider!r}{hint}"
    node_types = written.get("available_node_types", [head])
    if head and head not in node_types:
        yield f"head_node_type: {head!r} is not among available_node_types{suggestion(head, node_types)}"


def _problems(config: Config) -> Iterator[str]:
    node_types = config["available_node_types"]
    for name, node_type in node_types.items():
        where = f"available_node_types.{name}"
        for key in map(str, node_type["resources"]):
            meant = key.upper().removeprefix("NUM_").removesuffix("S")
            if meant in ("CPU", "GPU") and key != meant:
                yield f"{where}.resources.{key}: Ray would take this for a custom resource; write {meant}"
    start, has_workers = _head_start(config), any(most_workers(config, name) for name in node_types)
    if has_workers and "ray start" in start and "--autoscaling-config" not in start:
        yield "head_start_ray_commands: without `ray start --autoscaling-config` no worker is ever started"


def _warnings(config: Config, written: Config) -> Iterator[str]:
    for name, node_type in config["available_node_types"].items():
        most = most_workers(config, name)
        if node_type.get("min_workers", 0) > most:
            yield f"available_node_types.{name}: min_workers is above max_workers ({most})"
    if not config.get("docker") and not any("install" in line for line in written.get("setup_commands", [])):
        yield "setup_commands: nothing is installed, so the nodes must have tcup already"


def _exposure(config: Config) -> Iterator[str]:
    if re.search(r"""host[= ]+["']?(0\.0\.0\.0|::)""", _head_start(config)):
        yield (
            "head_start_ray_commands: a service listens on every address; the dashboard runs the jobs that "
            "it is sent, so keep it on 127.0.0.1 and reach it with `ray dashboard`"
        )


def _head_start(config: Config) -> str:
    return " ".join(config.get("head_start_ray_commands", []))


def _aws_problems(config: Config) -> Iterator[str]:
    session, provider = Session(), config["provider"]
    regions = [
        region
        for partition in session.get_available_partitions()
        for region in session.get_available_regions("ec2", partition)
    ]
    region = provider.get("region")
    if region is None:
        yield "provider.region is missing"
        return
    if region not in regions:
        yield f"provider.region: {region!r} is not an AWS region{_near(region, regions)}"
    for zone in filter(None, map(str.strip, provider.get("availability_zone", "").split(","))):
        if not zone.startswith(region):
            yield f"provider.availability_zone: {zone!r} is not in {region}"

    launch = session.get_service_model("ec2").operation_model("RunInstances").input_shape
    instance_types = launch.members["InstanceType"].enum
    for name, node_type in config["available_node_types"].items():
        where, node = f"available_node_types.{name}", node_type["node_config"]
        # Ray turns SubnetIds into one SubnetId, and adds the counts.
        request = {key: value for key, value in node.items() if key != "SubnetIds"}
        report = ParamValidator().validate(request | {"MinCount": 1, "MaxCount": 1}, launch)
        for line in report.generate_report().splitlines():
            yield f"{where}.node_config: {line.partition(', must be one of')[0]}"
        kind = str(node.get("InstanceType"))
        if kind not in instance_types and ("InstanceType" in node or "LaunchTemplate" not in node):
            hint = _near(kind, instance_types)
            yield f"{where}.node_config.InstanceType: {kind!r} is not an EC2 instance type{hint}"
        elif excess := _excess(node_type, "GPU"):
            yield f"{where}.{excess}"


def _aws_warnings(config: Config) -> Iterator[str]:
    provider = config["provider"]
    named = provider.get("security_group", {}).get("GroupName")
    group = f"if the group {named!r} is missing or has no rules, Ray" if named else "Ray makes a group that"
    for name, node_type in config["available_node_types"].items():
        where, node = f"available_node_types.{name}.node_config", node_type["node_config"]
        if excess := _excess(node_type, "CPU"):
            yield f"available_node_types.{name}.{excess}"
        if "LaunchTemplate" in node:
            continue
        has_group = "SecurityGroupIds" in node or "NetworkInterfaces" in node
        if not has_group and not provider.get("use_internal_ips"):
            yield f"{where}: {group} opens SSH to the world; SecurityGroupIds prevents that"
        if name != config["head_node_type"] and "IamInstanceProfile" not in node:
            yield f"{where}: without an IamInstanceProfile these workers cannot use S3"
        if name == config["head_node_type"] and "InstanceMarketOptions" in node:
            yield f"{where}: a spot head that is reclaimed takes the driver and every stage with it"


def _aws_exposure(config: Config) -> Iterator[str]:
    for rule in config["provider"].get("security_group", {}).get("IpPermissions", []):
        if re.search(r"[.:]\d*/0\b", str(rule)):
            yield f"provider.security_group.IpPermissions: open to the world: {rule}"


def _excess(node_type: Config, resource: str) -> str | None:
    """A message if the node type declares more than its instance has."""
    kind, declared = node_type["node_config"].get("InstanceType"), node_type["resources"].get(resource, 0)
    real = instance_resources(kind).get(resource, declared) if kind else declared
    return f"resources.{resource}: {declared}, but {kind} has {real}" if declared > real else None


def instance_resources(instance_type: str) -> dict[str, int]:
    """The CPUs and GPUs of an instance type, as far as its name tells."""
    family, _, size = instance_type.partition(".")
    resources = {}
    large = re.fullmatch(r"(?:(\d*)(x))?large", size)
    if large and not family.startswith(_IRREGULAR_CPUS):
        resources["CPU"] = 4 * int(large[1] or 1) if large[2] else 2
    if family in _GPUS:
        usual, others = _GPUS[family]
        resources["GPU"] = others.get(size, usual)
    elif not family.startswith(("g", "p", "trn", "dl")):
        resources["GPU"] = 0
    return resources


def _near(word: str, known: list[str]) -> str:
    """Suggests only the nearest name, as there are too many regions and instance types to list."""
    return "".join(f" (did you mean {name!r}?)" for name in difflib.get_close_matches(word, known, n=1))

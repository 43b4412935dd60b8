"""Checks a config for Ray's cluster launcher offline, before it starts any machine.

Ray prepares and validates the config, as `ray up` does. It lets through an unknown instance type and a
lower-case `gpu`, so the rules here refuse what could not run a sweep, and only warn of the rest.
"""

import difflib
import io
import logging
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import redirect_stdout
from functools import cache
from pathlib import Path
from typing import Any

import jsonschema
import yaml

from tcup.cluster import ray_internals
from tcup.cluster.launcher_config import largest_cluster, most_workers, undeclared
from tcup.documents import read_text
from tcup.errors import InputError, TcupError
from tcup.execution import capacity
from tcup.execution.capacity import Node
from tcup.patching import patched
from tcup.spec.loading import load_spec
from tcup.spec.messages import dotted, suggestion
from tcup.spec.options import Resources
from tcup.spec.spec import Spec
from tcup.spec.yaml_text import MAX_BYTES, parse_yaml

_ONE_TO_EIGHT = {"12xlarge": 4, "24xlarge": 4, "48xlarge": 8}
_GPUS: dict[str, tuple[int, dict[str, int]]] = {
    # family: (most sizes, the other sizes)
    "g4dn": (1, {"12xlarge": 4, "metal": 8}),
    "g5": (1, _ONE_TO_EIGHT),
    "g6": (1, _ONE_TO_EIGHT),
    "g6e": (1, _ONE_TO_EIGHT),
    "p4d": (8, {}),
    "p4de": (8, {}),
    "p5": (8, {"4xlarge": 1}),
}
_IRREGULAR_CPUS = ("c1", "c4", "d2", "hpc", "m1", "m2")


def instance_resources(instance_type: str) -> dict[str, int]:
    """The CPUs and GPUs of an instance type, as far as its name tells."""
    family, _, size = instance_type.partition(".")
    resources = {}
    if (large := re.fullmatch(r"(?:(\d*)(x))?large", size)) and not family.startswith(_IRREGULAR_CPUS):
        resources["CPU"] = 4 * int(large[1] or 1) if large[2] else 2
    if family in _GPUS:
        usual, others = _GPUS[family]
        resources["GPU"] = others.get(size, usual)
    elif not family.startswith(("g", "p", "trn", "dl")):
        resources["GPU"] = 0
    return resources


@cache
def _session() -> Any:
    try:
        from botocore.session import Session
    except ImportError:
        raise TcupError("checking an AWS config needs the `cluster` extra, as `ray up` does") from None
    return Session()


def _aws_problems(config: Mapping[str, Any]) -> Iterator[str]:
    session, provider = _session(), config["provider"]
    from botocore.validate import ParamValidator

    regions = [
        region
        for partition in session.get_available_partitions()
        for region in session.get_available_regions("ec2", partition)
    ]
    if (region := provider.get("region")) is None:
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


def _excess(node_type: Mapping[str, Any], resource: str) -> str | None:
    kind, declared = node_type["node_config"].get("InstanceType"), node_type["resources"].get(resource, 0)
    real = instance_resources(kind).get(resource, declared) if kind else declared
    return f"resources.{resource}: {declared}, but {kind} has {real}" if declared > real else None


def _aws_exposure(config: Mapping[str, Any]) -> Iterator[str]:
    for rule in config["provider"].get("security_group", {}).get("IpPermissions", []):
        if re.search(r"[.:]\d*/0\b", str(rule)):
            yield f"provider.security_group.IpPermissions: open to the world: {rule}"


def _aws_warnings(config: Mapping[str, Any]) -> Iterator[str]:
    provider = config["provider"]
    named = provider.get("security_group", {}).get("GroupName")
    group = f"if the group {named!r} is missing or has no rules, Ray" if named else "Ray makes a group that"
    for name, node_type in config["available_node_types"].items():
        where, node = f"available_node_types.{name}.node_config", node_type["node_config"]
        if excess := _excess(node_type, "CPU"):
            yield f"available_node_types.{name}.{excess}"
        if "LaunchTemplate" in node:
            continue
        if not provider.get("use_internal_ips") and not node.keys() & {
            "SecurityGroupIds",
            "NetworkInterfaces",
        }:
            yield f"{where}: {group} opens SSH to the world; SecurityGroupIds prevents that"
        if name != config["head_node_type"] and "IamInstanceProfile" not in node:
            yield f"{where}: without an IamInstanceProfile these workers cannot use S3"
        if name == config["head_node_type"] and "InstanceMarketOptions" in node:
            yield f"{where}: a spot head that is reclaimed takes the driver and every stage with it"


def _near(word: str, known: list[str]) -> str:
    """There are too many regions and instance types to list."""
    return "".join(f" (did you mean {name!r}?)" for name in difflib.get_close_matches(word, known, n=1))


_PROVIDERS = ("aws", "gcp", "azure", "aliyun", "vsphere", "local", "external")
_RESOURCES = ("CPU", "GPU")
_AMPLE = 1 << 20


def check_launcher(file: str | os.PathLike[str], spec: Spec | None) -> dict[str, Any]:
    """The config's node types, where each stage fits, and warnings, as JSON."""
    text = read_text(Path(file), MAX_BYTES)
    parse_yaml(text, str(file))  # for its limits and its messages; the values are those that Ray will read
    try:
        config, warnings = checked_config(yaml.safe_load(text), str(file))
    except yaml.YAMLError as error:
        raise InputError(f"{file}: Ray cannot read it: {error}") from None
    nodes = {name: Node.from_ray(kind["resources"]) for name, kind in config["available_node_types"].items()}
    counts = {name: most_workers(config, name) + (name == config["head_node_type"]) for name in nodes}
    has_gpu = any(node.gpus for node in largest_cluster(config))
    requests = spec.placed(lambda: has_gpu).stage_resources() if spec else {}
    if requests and has_gpu and not any(each.gpus for each in requests.values()):
        warnings.append("the spec asks for no GPU, so the GPUs would stand idle: set resources.gpus to auto")
    return {
        "provider": config["provider"]["type"],
        "node_types": [
            {"name": name, "cpus": node.cpus, "gpus": node.gpus, "max_nodes": counts[name]}
            | {"undeclared": undeclared(config, name)}
            for name, node in nodes.items()
        ],
        "stages": [_place(stage, request, config, counts, str(file)) for stage, request in requests.items()],
        "warnings": warnings,
    }


def _place(
    stage: str, request: Resources, config: Mapping[str, Any], counts: Mapping[str, int], origin: str
) -> dict[str, Any]:
    """What Ray counts only once a node is up is taken to be enough. `at_once` is None if that matters."""
    kinds = {
        name: kind | {"resources": kind["resources"] | dict.fromkeys(undeclared(config, name), _AMPLE)}
        for name, kind in config["available_node_types"].items()
    }
    known = largest_cluster(config, request)
    at_best = largest_cluster({**config, "available_node_types": kinds}, request)
    offer = f"{origin} provides at most {capacity.describe_nodes(known)}"
    capacity.refuse_misfits({stage: request}, at_best, offer)
    at_once = capacity.stages_at_once(request, known)
    return {
        "name": stage,
        "request": capacity.describe(request),
        "fits": [n for n in kinds if counts[n] and Node.from_ray(kinds[n]["resources"]).workers(request)],
        "at_once": at_once if at_once == capacity.stages_at_once(request, at_best) else None,
        "pack": request.largest_pack,
    }


def checked_config(written: Any, origin: str) -> tuple[dict[str, Any], list[str]]:
    """The config with Ray's defaults and its nodes' resources filled in, and what deserves a warning."""
    config, warnings = _as_ray_prepares(written, origin)
    on_aws = config["provider"]["type"] == "aws"
    _refuse(_problems(config), origin)
    warnings += _warnings(config, written)
    exposed = list(_exposure(config))
    if on_aws:
        _refuse(_aws_problems(config), origin)
        warnings += _aws_warnings(config)
        exposed += _aws_exposure(config)
        for node_type in config["available_node_types"].values():
            if instance_type := node_type["node_config"].get("InstanceType"):
                node_type["resources"] = instance_resources(instance_type) | node_type["resources"]
    if config.get("auth_mode") == "disabled" or "RAY_AUTH_MODE=disabled" in _head_start(config):
        _refuse((f"{each}; and authentication is disabled" for each in exposed), origin)
        warnings.append("auth_mode: whoever reaches a node's ports can run code on it")
    return config, warnings + exposed


def _refuse(problems: Iterator[str], origin: str) -> None:
    if found := list(problems):
        raise InputError("\n".join(f"{origin}: {problem}" for problem in found))


def _as_ray_prepares(written: Any, origin: str) -> tuple[dict[str, Any], list[str]]:
    """Ray's verdict stands. Its schema is read here only to say more about a refusal than Ray does."""
    if not isinstance(written, dict) or not written.keys() >= {"cluster_name", "provider"}:
        raise InputError(f"{origin}: expected a launcher config, which has cluster_name and provider")
    printed = io.StringIO()
    try:
        if written["provider"]["type"] == "aws":  # Here `ray up` asks EC2 for what is left out.
            for node_type in written.get("available_node_types", {}).values():
                node_type.setdefault("resources", {})
        logger = logging.getLogger("ray.autoscaler")
        with redirect_stdout(printed), patched(logger, handlers=[logging.NullHandler()], propagate=False):
            config = ray_internals.validated_launcher_config(written)
    except Exception as error:  # Ray asserts, aborts and raises in half a dozen ways
        _refuse(_schema_problems(written), origin)
        _refuse(_unknown_names(written), origin)
        cause = f"{error} is missing" if isinstance(error, KeyError) else getattr(error, "message", error)
        raise InputError(f"{origin}: {_plain(str(cause))}") from None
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


def _unknown_names(written: Mapping[str, Any]) -> Iterator[str]:
    provider, head = written["provider"]["type"], written.get("head_node_type")
    if provider not in _PROVIDERS:
        hint = suggestion(provider, _PROVIDERS)
        yield f"provider.type: `ray up` knows {', '.join(_PROVIDERS)}, but not {provider!r}{hint}"
    if head and head not in (node_types := written.get("available_node_types", [head])):
        yield f"head_node_type: {head!r} is not among available_node_types{suggestion(head, node_types)}"


def _problems(config: Mapping[str, Any]) -> Iterator[str]:
    node_types = config["available_node_types"]
    for name, node_type in node_types.items():
        where = f"available_node_types.{name}"
        for key in map(str, node_type["resources"]):
            meant = key.upper().removeprefix("NUM_").removesuffix("S")
            if meant in _RESOURCES and key != meant:
                yield f"{where}.resources.{key}: Ray would take this for a custom resource; write {meant}"
    start, has_workers = _head_start(config), any(most_workers(config, name) for name in node_types)
    if has_workers and "ray start" in start and "--autoscaling-config" not in start:
        yield "head_start_ray_commands: without `ray start --autoscaling-config` no worker is ever started"


def _warnings(config: Mapping[str, Any], written: Mapping[str, Any]) -> Iterator[str]:
    for name, node_type in config["available_node_types"].items():
        if node_type.get("min_workers", 0) > (most := most_workers(config, name)):
            yield f"available_node_types.{name}: min_workers is above max_workers ({most})"
    if not config.get("docker") and not any("install" in line for line in written.get("setup_commands", [])):
        yield "setup_commands: nothing is installed, so the nodes must have tcup already"


def _exposure(config: Mapping[str, Any]) -> Iterator[str]:
    if re.search(r"""host[= ]+["']?(0\.0\.0\.0|::)""", _head_start(config)):
        yield (
            "head_start_ray_commands: a service listens on every address; the dashboard runs the jobs that "
            "it is sent, so keep it on 127.0.0.1 and reach it with `ray dashboard`"
        )


def _head_start(config: Mapping[str, Any]) -> str:
    return " ".join(config.get("head_start_ray_commands", []))


def check_cluster(
    file: str | os.PathLike[str], spec: str | os.PathLike[str] | None = None, overrides: Sequence[str] = ()
) -> dict[str, Any]:
    """Check a config for Ray's cluster launcher offline, and that each stage of `spec` fits on it."""
    if overrides and spec is None:
        raise InputError("--set changes a spec, but none was given")
    return check_launcher(file, None if spec is None else load_spec(spec, overrides))

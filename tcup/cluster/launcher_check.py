"""Checks a config for Ray's cluster launcher without calling any cloud.

Ray's own validation lets through an unknown provider, an unknown instance type and a lower-case `gpu`.
"""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jsonschema
import yaml

from tcup.cluster import aws_rules, ray_internals
from tcup.cluster.launcher_config import largest_cluster, most_workers
from tcup.documents import read_text
from tcup.errors import InputError
from tcup.execution import capacity
from tcup.execution.capacity import Node
from tcup.spec.messages import dotted, suggestion
from tcup.spec.spec import Spec
from tcup.spec.yaml_text import MAX_BYTES, parse_yaml

_PROVIDERS = ("aws", "gcp", "azure", "aliyun", "vsphere", "local", "external")
_RESOURCES = ("CPU", "GPU")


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
    largest = largest_cluster(config)
    has_gpu = any(node.gpus for node in largest)
    requests = spec.placed(lambda: has_gpu).stage_resources() if spec else {}
    capacity.refuse_misfits(requests, largest, f"{file} provides at most {capacity.describe_nodes(largest)}")
    if requests and has_gpu and not any(each.gpus for each in requests.values()):
        warnings.append("the spec asks for no GPU, so the GPUs would stand idle: set resources.gpus to auto")
    return {
        "provider": config["provider"]["type"],
        "node_types": [
            {"name": name, "cpus": node.cpus, "gpus": node.gpus, "max_nodes": counts[name]}
            for name, node in nodes.items()
        ],
        "stages": [
            {
                "name": stage,
                "request": capacity.describe(request),
                "fits": [name for name, node in nodes.items() if counts[name] and node.workers(request)],
                "at_once": capacity.stages_at_once(request, largest),
                "pack": request.largest_pack,
            }
            for stage, request in requests.items()
        ],
        "warnings": warnings,
    }


def checked_config(written: Any, origin: str) -> tuple[dict[str, Any], list[str]]:
    """The config with Ray's defaults and its nodes' resources filled in, and what deserves a warning."""
    _refuse(_schema_problems(written), origin)
    _refuse(_provider_problems(written["provider"]["type"]), origin)
    config = _with_defaults(written, origin)
    on_aws = config["provider"]["type"] == "aws"
    _refuse(_problems(config, written), origin)
    warnings = list(_warnings(config, written))
    if on_aws:
        _refuse(aws_rules.problems(config), origin)
        warnings += aws_rules.warnings(config)
        for node_type in config["available_node_types"].values():
            if instance_type := node_type["node_config"].get("InstanceType"):
                node_type["resources"] = aws_rules.instance_resources(instance_type) | node_type["resources"]
    return config, warnings


def _refuse(problems: Iterator[str], origin: str) -> None:
    if found := list(problems):
        raise InputError("\n".join(f"{origin}: {problem}" for problem in found))


def _schema_problems(written: Any) -> Iterator[str]:
    if not isinstance(written, dict):
        yield "expected a launcher config, with keys such as cluster_name and provider"
        return
    schema = ray_internals.launcher_schema()
    for error in jsonschema.validators.validator_for(schema)(schema).iter_errors(written):
        if error.validator == "additionalProperties" and (known := error.schema.get("properties")):
            for key in error.instance.keys() - known:
                yield f"{dotted(*error.absolute_path, key)}: unknown key{suggestion(str(key), known)}"
        else:
            yield f"{dotted(*error.absolute_path)}: {error.message:.200}".removeprefix(": ")


def _provider_problems(provider: str) -> Iterator[str]:
    if provider not in _PROVIDERS:
        hint = suggestion(provider, _PROVIDERS)
        yield f"provider.type: `ray up` knows {', '.join(_PROVIDERS)}, but not {provider!r}{hint}"


def _with_defaults(written: dict[str, Any], origin: str) -> dict[str, Any]:
    if written["provider"]["type"] == "aws" and "region" not in written["provider"]:
        raise InputError(f"{origin}: provider.region is missing")
    head, node_types = written.get("head_node_type"), written.get("available_node_types")
    if node_types is not None and head not in node_types:
        hint = suggestion(str(head), node_types)
        raise InputError(f"{origin}: head_node_type: {head!r} is not among available_node_types{hint}")
    try:
        return ray_internals.validated_launcher_config(written)
    except Exception as error:  # Ray asserts, aborts and raises in half a dozen ways
        raise InputError(f"{origin}: {getattr(error, 'message', error)}") from None


def _problems(config: Mapping[str, Any], written: Mapping[str, Any]) -> Iterator[str]:
    for name, node_type in config["available_node_types"].items():
        where = f"available_node_types.{name}"
        for key in node_type["resources"]:
            meant = key.upper().removeprefix("NUM_").removesuffix("S")
            if meant in _RESOURCES and key != meant:
                yield f"{where}.resources.{key}: Ray would take this for a custom resource; write {meant}"
        if node_type["min_workers"] > node_type["max_workers"]:
            yield f"{where}: min_workers is above max_workers ({node_type['max_workers']})"
    start = " ".join(config["head_start_ray_commands"])
    if "--autoscaling-config" not in start:
        yield "head_start_ray_commands: without `ray start --autoscaling-config` no worker is ever started"
    if _listens_everywhere(written):
        yield (
            "head_start_ray_commands: a service listens on every address; the dashboard runs any job that "
            "it is sent, so keep it on 127.0.0.1 and reach it with `ray dashboard`"
        )


def _warnings(config: Mapping[str, Any], written: Mapping[str, Any]) -> Iterator[str]:
    if _listens_everywhere(config):
        yield "head_start_ray_commands: Ray's default has the dashboard listen on every address"
    if config.get("auth_mode") == "disabled":
        yield "auth_mode: whoever reaches a node's ports can run code on it"
    if not config.get("docker") and not any("install" in line for line in written.get("setup_commands", [])):
        yield "setup_commands: nothing is installed, so the nodes' images must have tcup"


def _listens_everywhere(config: Mapping[str, Any]) -> bool:
    commands = " ".join(config.get("head_start_ray_commands", []))
    return bool(re.search(r"""host[= ]+["']?(0\.0\.0\.0|::)""", commands))

"""Checks a config for Ray's cluster launcher without calling any cloud.

Ray's own validation lets through an unknown provider, an unknown instance type and a lower-case `gpu`.
"""

import copy
import json
import re
from collections.abc import Iterator, Mapping
from importlib.resources import files
from typing import Any

import jsonschema

from tcup.cluster import aws_rules
from tcup.errors import InputError
from tcup.spec.messages import dotted, suggestion

_PROVIDERS = ("aws", "gcp", "azure", "aliyun", "vsphere", "local", "external")
_RESOURCES = ("CPU", "GPU")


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
    schema = json.loads((files("ray.autoscaler") / "ray-schema.json").read_text())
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
    from ray.autoscaler._private.util import prepare_config, validate_config

    if written["provider"]["type"] == "aws" and "region" not in written["provider"]:
        raise InputError(f"{origin}: provider.region is missing")
    head, node_types = written.get("head_node_type"), written.get("available_node_types")
    if node_types is not None and head not in node_types:
        hint = suggestion(str(head), node_types)
        raise InputError(f"{origin}: head_node_type: {head!r} is not among available_node_types{hint}")
    try:
        config = prepare_config(copy.deepcopy(written))
        validate_config(config)
    except Exception as error:  # Ray asserts, aborts and raises in half a dozen ways
        raise InputError(f"{origin}: {getattr(error, 'message', error)}") from None
    return config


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

"""Checking a cluster before it is started."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from tcup.cluster.launcher_check import checked_config
from tcup.cluster.launcher_config import largest_cluster, most_workers
from tcup.documents import read_text
from tcup.errors import InputError
from tcup.execution import capacity
from tcup.execution.capacity import Node
from tcup.spec.spec import load_spec
from tcup.spec.yaml_text import MAX_BYTES, parse_yaml


def check_cluster(
    file: str | os.PathLike[str], spec: str | os.PathLike[str] | None = None, overrides: Sequence[str] = ()
) -> dict[str, Any]:
    """Check a config for Ray's cluster launcher offline, and that each stage of `spec` fits on it."""
    if overrides and spec is None:
        raise InputError("--set changes a spec, but none was given")
    text = read_text(Path(file), MAX_BYTES)
    parse_yaml(text, str(file))  # for its limits and its messages; the values are those that Ray will read
    try:
        config, warnings = checked_config(yaml.safe_load(text), str(file))
    except yaml.YAMLError as error:
        raise InputError(f"{file}: Ray cannot read it: {error}") from None
    nodes = {name: Node.from_ray(kind["resources"]) for name, kind in config["available_node_types"].items()}
    counts = {name: most_workers(config, name) + (name == config["head_node_type"]) for name in nodes}
    requests = {} if spec is None else load_spec(spec, overrides).stage_resources()
    largest = largest_cluster(config)
    capacity.refuse_misfits(requests, largest, f"{file} provides at most {capacity.describe_nodes(largest)}")
    if requests and any(node.gpus for node in largest) and not any(each.gpus for each in requests.values()):
        warnings.append("the spec asks for no GPU, so the GPUs would stand idle: set resources.gpus")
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
            }
            for stage, request in requests.items()
        ],
        "warnings": warnings,
    }

"""Reads the nodes that a config for Ray's cluster launcher can provide."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from tcup.execution.capacity import Node, Nodes

_DEFAULT_MAX_WORKERS = 2  # Ray's


def most_workers(config: Mapping[str, Any], node_type: str) -> int:
    """How many worker nodes of one type the autoscaler may start."""
    overall = config.get("max_workers", _DEFAULT_MAX_WORKERS)
    default = 0 if node_type == config.get("head_node_type") else overall
    return min(overall, config["available_node_types"][node_type].get("max_workers", default))


def largest_cluster(config: Mapping[str, Any]) -> Nodes:
    """The head, and as many workers of each type as there may be."""
    nodes: Nodes = Counter()
    for name, node_type in config["available_node_types"].items():
        head = name == config.get("head_node_type")
        nodes[Node.from_ray(node_type.get("resources", {}))] += head + most_workers(config, name)
    return +nodes


def autoscaler_limits() -> Nodes | None:
    """On a head that `ray up` made, the largest that its cluster can grow. None anywhere else."""
    try:
        return largest_cluster(yaml.safe_load((Path.home() / "ray_bootstrap_config.yaml").read_bytes()))
    except (OSError, KeyError, TypeError, yaml.YAMLError):
        return None

"""Reads the nodes that a config for Ray's cluster launcher can provide."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from tcup.execution.capacity import Node, Nodes
from tcup.spec.options import Resources

_DEFAULT_MAX_WORKERS = 2  # Ray's


def most_workers(config: Mapping[str, Any], node_type: str) -> int:
    """How many worker nodes of one type the autoscaler may start."""
    overall = config.get("max_workers", _DEFAULT_MAX_WORKERS)
    default = 0 if node_type == config.get("head_node_type") else overall
    return min(overall, config["available_node_types"][node_type].get("max_workers", default))


def undeclared(config: Mapping[str, Any], node_type: str) -> list[str]:
    """Which of CPU and GPU the config leaves for Ray to count once the node is up."""
    resources = config["available_node_types"][node_type].get("resources", {})
    # Only on AWS does Ray look up the GPUs of a type that declares its CPUs.
    if "CPU" in resources and not (resources["CPU"] and config.get("provider", {}).get("type") == "aws"):
        return []
    return [name for name in ("CPU", "GPU") if name not in resources]


def largest_cluster(config: Mapping[str, Any], request: Resources | None = None) -> Nodes:
    """The head, and as many workers of each type as there may be.

    With a `request`, the types share the overall `max_workers`, and those that hold most of it go first.
    """
    kinds = config["available_node_types"]
    sizes = {name: Node.from_ray(kind.get("resources", {})) for name, kind in kinds.items()}
    nodes: Nodes = Counter()
    left = config.get("max_workers", _DEFAULT_MAX_WORKERS)
    for name in sorted(sizes, key=lambda name: -sizes[name].workers(request) if request else 0):
        workers = min(left, most_workers(config, name))
        nodes[sizes[name]] += workers + (name == config.get("head_node_type"))
        left -= workers if request else 0
    return +nodes


def autoscaler_limits() -> Nodes | None:
    """On a head that `ray up` made, the largest that its cluster can grow.

    None anywhere else, and where the config does not give its workers' sizes, as for one's own machines.
    """
    try:
        config = yaml.safe_load((Path.home() / "ray_bootstrap_config.yaml").read_bytes())
        workers = [name for name in config["available_node_types"] if most_workers(config, name)]
        if workers and all("CPU" in undeclared(config, name) for name in workers):
            return None
        return largest_cluster(config)
    except (OSError, KeyError, TypeError, yaml.YAMLError):
        return None

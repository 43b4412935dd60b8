"""What fits on which machines. Imports no Ray, so that a request can be refused before Ray starts."""

import math
import os
import shutil
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from tcup.errors import InputError
from tcup.spec.options import Resources

Requests = Mapping[str, Resources]
"""What each stage asks for, by the stage's name."""


@dataclass(frozen=True)
class Node:
    cpus: float
    gpus: float = 0

    @classmethod
    def from_ray(cls, resources: Mapping[str, float]) -> "Node":
        return cls(resources.get("CPU", 0), resources.get("GPU", 0))

    def __str__(self) -> str:
        cpus = _counted(self.cpus, "CPU")
        return f"{cpus} and {_counted(self.gpus, 'GPU')}" if self.gpus else cpus

    def workers(self, request: Resources) -> int:
        """How many of the request's workers fit here at once."""
        by_cpus = _times(request.cpus_each, self.cpus)
        if not request.gpus:
            return by_cpus
        # A fraction of a GPU cannot straddle two cards.
        by_gpus = (
            _times(request.gpus, 1) * int(self.gpus) if request.gpus < 1 else _times(request.gpus, self.gpus)
        )
        return min(by_cpus, by_gpus)


Nodes = Counter[Node]
"""How many there are of each size."""


def _times(part: float, whole: float) -> int:
    return math.floor(whole / part + 1e-9)  # 0.3 / 0.1 is just under 3


def _counted(amount: float, noun: str) -> str:
    return f"{amount:g} {noun}{'' if amount == 1 else 's'}"


def describe(request: Resources) -> str:
    each = " each" if request.workers > 1 else ""
    return f"{_counted(request.workers, 'worker')} with {Node(request.cpus_each, request.gpus)}{each}"


def describe_nodes(nodes: Nodes) -> str:
    return ", ".join(f"{_counted(count, 'node')} with {node}" for node, count in nodes.items())


def stages_at_once(request: Resources, nodes: Nodes) -> int:
    return sum(node.workers(request) * count for node, count in nodes.items()) // request.workers


def room(requests: Requests, nodes: Nodes) -> dict[str, int]:
    """For each stage, how many of its jobs fit at once."""
    return {stage: max(1, stages_at_once(request, nodes)) for stage, request in requests.items()}


def slots(requests: Requests, nodes: Nodes) -> int:
    """The default concurrency: enough for the smallest stage to fill the nodes. Larger ones queue."""
    return max(room(requests, nodes).values())


def refuse_misfits(requests: Requests, nodes: Nodes, offer: str) -> None:
    """Raise an InputError, which ends in `offer`, if a stage can never run on these nodes."""
    for stage, request in requests.items():
        if not stages_at_once(request, nodes):
            raise InputError(f"resources: stage {stage!r} asks for {describe(request)}, but {offer}")


def this_machine(requests: Requests) -> Node:
    """The CPUs that this process may use and, if a stage asks for any, the GPUs that torch sees."""
    if not any(request.gpus for request in requests.values()):
        return Node(_usable_cpus())
    import torch

    return Node(_usable_cpus(), torch.cuda.device_count())


def has_gpu() -> bool:
    """Whether torch can use a card here. Without NVIDIA's driver the answer costs no import of torch."""
    if not (os.path.exists("/dev/nvidiactl") or shutil.which("nvidia-smi")) or not find_spec("torch"):
        return False
    import torch

    return torch.cuda.device_count() > 0


def check_machine(requests: Requests) -> None:
    machine = this_machine(requests)
    lacks_gpu = not machine.gpus and any(request.gpus for request in requests.values())
    offer = f"this machine has {machine}{' and no GPU that torch can use' if lacks_gpu else ''}"
    refuse_misfits(requests, Counter([machine]), f"{offer}; ask for less, or name a cluster with --address")


def _usable_cpus() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    try:
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return max(1, min(cores, int(quota) // int(period)))
    except (OSError, ValueError):  # no container, or its quota is "max"
        return cores

"""What a machine offers, and what fits on it. A request can thus be refused before Ray starts."""

import gc
import logging
import math
import os
import shutil
import socket
import subprocess
import sys
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec

from tcup.errors import InputError
from tcup.spec.options import Resources

logger = logging.getLogger(__name__)

_USABLE_MEMORY = 0.85
"""The rest of a card is for what a pack's trials share, and for the allocator's gaps."""
_TRY_CARDS = (
    "import torch; cards = range(torch.cuda.device_count());"
    "print(sum(int(torch.ones(1, device=card).sum()) for card in cards))"
)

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


def refuse_misfits(requests: Requests, nodes: Nodes, offer: str) -> None:
    """Raise an InputError, which ends in `offer`, if a stage can never run on these nodes."""
    for stage, request in requests.items():
        if not stages_at_once(request, nodes):
            raise InputError(f"resources: stage {stage!r} asks for {describe(request)}, but {offer}")


def this_machine(requests: Requests) -> Node:
    """The CPUs that this process may use and, if a stage asks for any, the GPUs that work."""
    wants_gpus = any(request.gpus for request in requests.values())
    return Node(_usable_cpus(), working_gpus() if wants_gpus else 0)


def check_machine(requests: Requests) -> None:
    machine = this_machine(requests)
    lacks_gpu = not machine.gpus and any(request.gpus for request in requests.values())
    offer = f"this machine has {machine}{' and no GPU that torch can use' if lacks_gpu else ''}"
    refuse_misfits(requests, Counter([machine]), f"{offer}; ask for less, or name a cluster with --address")


def _usable_cpus() -> int:
    """joblib follows the affinity mask and a container's quota.

    Slurm need not enforce its share by either.
    """
    from joblib import cpu_count

    given = os.environ.get("SLURM_CPUS_PER_TASK", "")
    return min(cpu_count(), int(given)) if given.isdecimal() else cpu_count()


def has_gpu() -> bool:
    return working_gpus() > 0


@cache
def working_gpus() -> int:
    """How many cards torch sees, if it can run a kernel on each.

    An old driver lists cards that it cannot use. Another process tries them, so that this one holds none of
    their memory.
    """
    if not (os.path.exists("/dev/nvidiactl") or shutil.which("nvidia-smi")) or not find_spec("torch"):
        return 0
    tried = subprocess.run([sys.executable, "-c", _TRY_CARDS], capture_output=True, text=True)
    if tried.returncode:
        cause = tried.stderr.strip().rpartition("Error: ")[2].partition("\n")[0]
        logger.warning("this machine has a GPU that torch cannot use: %s", cause)
        return 0
    return int(tried.stdout.split()[-1])


class UnusableDevice(Exception):
    """A worker was given a card on which torch cannot run."""


@cache
def require_device(device: str) -> str:
    """The same name, once a kernel has run there.

    A stage that was given a GPU never falls back to the CPU.
    """
    if device != "cpu":
        import torch

        try:
            torch.ones(1, device=device).add(1).item()
        except (AssertionError, RuntimeError) as error:  # A CPU build of torch raises the first.
            if isinstance(error, torch.cuda.OutOfMemoryError):
                raise
            cause = str(error).partition("\n")[0]
            raise UnusableDevice(
                f"the stage asks for a GPU, but torch {torch.__version__} cannot use the one on "
                f"{socket.gethostname()}: {cause}"
            ) from None
    return device


def release_memory() -> None:
    """Give back the device memory that an earlier pack held."""
    gc.collect()
    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized():
        torch.cuda.empty_cache()


def memory_budget(device: str, gpus: float) -> int | None:
    """The bytes that a pack may take on a worker that was given `gpus` cards. None on a CPU."""
    if device == "cpu":
        return None
    import torch

    release_memory()
    free, total = torch.cuda.mem_get_info(torch.device(require_device(device)).index)
    return int(_USABLE_MEMORY * min(free, total * (gpus or 1)))

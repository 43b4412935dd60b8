"""How a stage uses its processors: threads, device, precision, data-parallel workers and CUDA graphs."""

import ctypes
import platform
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    dtype: torch.dtype
    """The type of the matrix products. Weights, losses and recurrent states stay in fp32."""

    @classmethod
    def start(cls, device: str = "cpu", threads: int = 1, precision: str = "auto") -> "Runtime":
        """Set this process up for training. `auto` takes bf16 where the hardware has it."""
        torch.set_num_threads(threads)
        # Adam's second moments of rare words decay into denormals, which are many times slower.
        torch.set_flush_denormal(True)
        _keep_freed_memory()
        chosen = torch.device(device)
        return cls(chosen, torch.bfloat16 if settled(precision, device) == "bf16" else torch.float32)

    @property
    def exact(self) -> torch.dtype:
        """The type of weights, rewards and losses: fp32, unless the products are more exact than that."""
        return torch.promote_types(self.dtype, torch.float32)

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.dtype == torch.bfloat16)


def settled(precision: str, device: str) -> str:
    """`fp32` or `bf16`."""
    return precision if precision != "auto" else "bf16" if has_bf16(device) else "fp32"


def has_bf16(device: str) -> bool:
    """Whether bf16 products run in hardware. Emulated, they are slower than fp32."""
    if device.startswith("cuda"):
        return torch.cuda.get_device_capability(device)[0] >= 8
    probe = getattr(torch.cpu, "_is_avx512_bf16_supported", None)
    return bool(probe and probe() and torch.backends.mkldnn.is_available())


@contextmanager
def repeatable() -> Iterator[None]:
    """Compute on one thread and without TF32, so that near-ties fall the same way on any machine."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            yield
    finally:
        torch.set_num_threads(threads)


def round_up(count: int, multiple: int) -> int:
    """oneDNN compiles a kernel for each new shape, in about 3 ms, so products use few shapes."""
    return -(-count // multiple) * multiple


def _keep_freed_memory() -> None:
    """Stop glibc from returning each step's buffers to the system, only to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 256 << 20)


T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True)
class Workers:
    rank: int = 0
    size: int = 1

    def share(self, rows: int) -> slice:
        """This worker's part of a batch, which may be empty."""
        return slice(self.rank * rows // self.size, (self.rank + 1) * rows // self.size)

    def all_reduce(self, values: Tensor) -> Tensor:
        """The sum of every worker's `values`."""
        if self.size > 1:
            values = values.clone()
            distributed.all_reduce(values)
        return values

    def sum_gradients(self, parameters: Sequence[Tensor]) -> None:
        """Add the workers' gradients up, in one message.

        Each worker divides its loss by the size of the global batch, so the sum is the one-worker
        gradient even when shards are uneven or empty, where DDP's mean would not be.
        """
        if self.size == 1:
            return
        flat = torch.cat([(torch.zeros_like(p) if p.grad is None else p.grad).flatten() for p in parameters])
        distributed.all_reduce(flat)
        for parameter, gradient in zip(parameters, flat.split([p.numel() for p in parameters]), strict=True):
            parameter.grad = gradient.view_as(parameter)

    def map(self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """`function` of each item, shared out among the workers. All of them get every result."""
        own = [function(item) for item in items[self.rank :: self.size]]
        if self.size == 1:
            return own
        shares: list[Any] = [None] * self.size
        distributed.all_gather_object(shares, own)
        return [shares[index % self.size][index // self.size] for index in range(len(items))]


_WARM_UP_CALLS = 3


class Graphed:
    """Calls `step`, whose tensors keep their shapes and which never makes the host wait for the device.

    The first calls run as usual, as libraries and optimisers set themselves up in them. A result is
    valid until the next call.
    """

    def __init__(self, step: Callable[..., dict[str, Tensor]]) -> None:
        self.step = step
        self.graph: torch.cuda.CUDAGraph | None = None
        self._calls = 0
        self._inputs: list[Tensor] = []
        self._outputs: dict[str, Tensor] = {}

    def __call__(self, *inputs: Tensor) -> dict[str, Tensor]:
        self._calls += 1
        if self._calls == _WARM_UP_CALLS + 1:
            self._capture(inputs)
        if self.graph is None:
            return self.step(*inputs)
        for captured, given in zip(self._inputs, inputs, strict=True):
            captured.copy_(given)
        self.graph.replay()
        return self._outputs

    def _capture(self, inputs: tuple[Tensor, ...]) -> None:
        """Capturing records the kernels, and runs none of them."""
        self._inputs = [each.clone() for each in inputs]
        try:
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, capture_error_mode="thread_local"):
                self._outputs = self.step(*self._inputs)
        except torch.cuda.OutOfMemoryError:
            raise
        except RuntimeError as error:
            cause = str(error).partition("\n")[0]
            warnings.warn(f"no CUDA graph could be captured, so training is slower ({cause})", stacklevel=1)
        else:
            self.graph = graph

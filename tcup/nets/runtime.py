"""How a stage uses its processors: threads, device, precision, data-parallel workers and CUDA graphs."""

import ctypes
import gc
import logging
import platform
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed

logger = logging.getLogger(__name__)

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    dtype: torch.dtype
    """The type of the matrix products. Weights, losses and recurrent states stay in fp32."""
    int8: bool = False
    """Whether a frozen decoder multiplies in 8 bits."""

    @classmethod
    def start(cls, device: str = "cpu", threads: int = 1, precision: str = "auto") -> "Runtime":
        """Set this process up for training. `auto` takes bf16 and int8 where the hardware has them."""
        torch.set_num_threads(threads)
        # Adam's second moments of rare words decay into denormals, which are many times slower.
        torch.set_flush_denormal(True)
        _keep_freed_memory()
        dtype = torch.bfloat16 if settled(precision, device) == "bf16" else torch.float32
        return cls(torch.device(device), dtype, int8=precision == "auto" and has_avx2(device))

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


def has_avx2(device: str) -> bool:
    """Whether it is an x86 processor with AVX2 or later, which the compiled loops need."""
    return device == "cpu" and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")


@contextmanager
def repeatable() -> Iterator[None]:
    """Compute on one thread and in true fp32, whatever the calling program has set."""
    with ExitStack() as stack:
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)
        for device in ("cpu", "cuda"):
            stack.enter_context(torch.autocast(device, enabled=False))
        backends: Any = torch.backends
        if hasattr(backends, "fp32_precision"):
            for kernels in (backends.cuda.matmul, backends.cudnn.rnn, backends.mkldnn.matmul):
                stack.enter_context(_in_ieee_fp32(kernels))
        else:  # Before torch 2.9.
            stack.enter_context(backends.cudnn.flags(enabled=True, allow_tf32=False))
            stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
            torch.set_float32_matmul_precision("highest")
        yield


@contextmanager
def _in_ieee_fp32(kernels: Any) -> Iterator[None]:
    before, kernels.fp32_precision = kernels.fp32_precision, "ieee"
    try:
        yield
    finally:
        kernels.fp32_precision = "none"  # So it follows the global switch again, if it did before.
        if kernels.fp32_precision != before:
            kernels.fp32_precision = before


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
    """Replays `step` as a CUDA graph. Its tensors must keep their shapes, and it must never wait for the GPU.

    The first calls run as usual, as libraries and optimisers set themselves up in them. A result is
    valid until the next call.
    """

    def __init__(self, step: Callable[..., dict[str, Tensor]]) -> None:
        self.step = step
        self.graph: torch.cuda.CUDAGraph | None = None
        self._calls = 0
        self._inputs: list[Tensor] = []
        self._outputs: dict[str, Tensor] = {}
        has_streams = torch.backends.cuda.is_built() and torch.cuda.is_available()
        self._stream = torch.cuda.Stream() if has_streams else None

    def __call__(self, *inputs: Tensor) -> dict[str, Tensor]:
        self._calls += 1
        if self._calls <= _WARM_UP_CALLS:
            with self._on_side_stream():
                return self.step(*inputs)
        if self._calls == _WARM_UP_CALLS + 1:
            self._capture(inputs)
        if self.graph is None:
            return self.step(*inputs)
        for captured, given in zip(self._inputs, inputs, strict=True):
            captured.copy_(given)
        self.graph.replay()
        return self._outputs

    @contextmanager
    def _on_side_stream(self) -> Iterator[None]:
        """The warm-up needs this. Unlike torch, it also restores the stream after a failed capture."""
        if self._stream is None:
            yield
            return
        main = torch.cuda.current_stream()
        self._stream.wait_stream(main)
        with torch.cuda.stream(self._stream):
            yield
        main.wait_stream(self._stream)

    def _capture(self, inputs: tuple[Tensor, ...]) -> None:
        """Capturing records the kernels, and runs none of them."""
        self._inputs = [each.clone() for each in inputs]
        gc.collect()  # If an earlier trainer's graph were freed during the capture, it would spoil it.
        try:
            graph = torch.cuda.CUDAGraph()
            capturing = torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local")
            with self._on_side_stream(), capturing:
                self._outputs = self.step(*self._inputs)
        except torch.cuda.OutOfMemoryError:
            raise
        except RuntimeError as error:
            cause = str(error).partition("\n")[0]
            logger.warning("no CUDA graph could be captured, so training is slower (%s)", cause)
        else:
            self.graph = graph

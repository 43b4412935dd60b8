"""Replays a training step as one CUDA graph, so that a GPU does not wait for Python between kernels."""

import warnings
from collections.abc import Callable

import torch
from torch import Tensor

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

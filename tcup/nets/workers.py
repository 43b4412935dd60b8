"""The workers of a data-parallel stage. With one worker every method is a no-op."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed

T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True)
class Workers:
    rank: int = 0
    size: int = 1

    def share(self, rows: int) -> slice:
        """This worker's part of a batch, which may be empty."""
        return slice(self.rank * rows // self.size, (self.rank + 1) * rows // self.size)

    def total(self, values: Tensor) -> Tensor:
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

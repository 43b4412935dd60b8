"""Recurrence and attention over padded batches."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from tcup.nets.packing import Packing
from tcup.nets.recurrent import run_gru
from tcup.nets.vocabulary import START


def shifted(targets: Tensor) -> Tensor:
    """A decoder's inputs for [batch, steps] targets."""
    return nn.functional.pad(targets[:, :-1], (1, 0), value=START)


def recur(
    gru: nn.GRU, embed: Callable[[Tensor], Tensor], ids: Tensor, present: Tensor, first: Tensor | None = None
) -> Tensor:
    """The [batch, steps, width] states of a GRU that reads the ids which are present."""
    packing = Packing.of(present.sum(1).cpu().numpy(), ids.device)
    return packing.unpack(
        run_gru(gru, packing, embed(packing.pack(ids)), None if first is None else first[None])
    )


class Memory(NamedTuple):
    states: Tensor
    """[batch, steps, hidden]"""
    bias: Tensor
    """[batch, 1, steps]: zero, or minus infinity at padding."""

    @classmethod
    def of(cls, states: Tensor, present: Tensor) -> "Memory":
        return cls(states, states.new_zeros(present.shape).masked_fill(~present, -torch.inf)[:, None])

    def scores(self, queries: Tensor) -> Tensor:
        """[batch, queries, hidden] -> [batch, queries, steps]"""
        return torch.baddbmm(self.bias, queries, self.states.mT, alpha=self.states.shape[-1] ** -0.5)

    def attend(self, queries: Tensor) -> Tensor:
        """[batch, queries, hidden] -> [batch, queries, hidden]"""
        return self.scores(queries).softmax(-1) @ self.states

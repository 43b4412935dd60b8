"""The time loops of the GRU and the LSTM, with their gradients written out.

Autograd would form a weight gradient at every step; here it is one product after the loop. Products
take the type of the projected inputs, and everything else is fp32. A step's product covers a few
rows too many, which are dropped, so that it has few shapes.
"""

from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from tcup.nets.packing import ROW_MULTIPLE
from tcup.nets.runtime import round_up

_sigmoid_backward = torch.ops.aten.sigmoid_backward.default
_tanh_backward = torch.ops.aten.tanh_backward.default
_ONE, _TWO = torch.tensor(1.0), torch.tensor(2.0)


def tanh(x: Tensor) -> Tensor:
    """Through the sigmoid, which torch computes several times faster on some CPUs."""
    return (x + x).sigmoid_().mul_(_TWO).sub_(_ONE)


def lstm_cell(gates: Tensor, cell: Tensor) -> tuple[Tensor, Tensor, tuple[Tensor, ...]]:
    """The next hidden state and cell, and the activations. Overwrites gates [rows, 4 * hidden]."""
    enter, forget, candidate, leave = gates.chunk(4, dim=1)
    candidate.add_(candidate)
    gates.sigmoid_()
    candidate.mul_(_TWO).sub_(_ONE)
    cell = (forget * cell).addcmul_(enter, candidate)
    squashed = tanh(cell)
    return leave * squashed, cell, (enter, forget, candidate, leave, squashed)


def _spans(sizes: list[int]) -> list[tuple[int, slice, slice]]:
    """For each step: its rows, their slots, and the slots that its product covers."""
    starts = accumulate(sizes[:-1], initial=0)
    return [
        (size, slice(start, start + size), slice(start, start + round_up(size, ROW_MULTIPLE)))
        for size, start in zip(sizes, starts, strict=True)
    ]


class GruSteps(torch.autograd.Function):
    """Runs the directions side by side: the first axis of every tensor is the direction."""

    @staticmethod
    def forward(
        ctx: Any, sizes: list[int], hidden: Tensor, weight: Tensor, bias: Tensor, *inputs: Tensor
    ) -> Tensor:
        projected = torch.stack(inputs)
        width = hidden.shape[2]
        weight, bias = weight.to(projected.dtype), bias[:, None]
        transposed = weight.mT.contiguous()
        before = projected.new_zeros(*projected.shape[:2], width)
        after = torch.zeros_like(before)
        steps = []
        with torch.autocast("cpu", enabled=False):
            for size, slots, covered in _spans(sizes):
                hidden = hidden[:, :size]
                before[:, slots] = hidden
                recurrent = torch.bmm(before[:, covered], transposed)[:, :size].float().add_(bias)
                gates, carried = recurrent.split([2 * width, width], dim=2)
                for_gates, for_candidate = projected[:, slots].float().split([2 * width, width], dim=2)
                reset, update = gates.add_(for_gates).sigmoid_().chunk(2, dim=2)
                candidate = tanh(torch.addcmul(for_candidate, reset, carried))
                change = hidden - candidate
                hidden = torch.addcmul(candidate, update, change)
                after[:, slots] = hidden
                steps.append((reset, update, carried, candidate, change))
        ctx.kept = sizes, weight, before, steps
        return after

    @staticmethod
    def backward(ctx: Any, d_after: Tensor) -> tuple[Tensor | None, ...]:
        sizes, weight, before, steps = ctx.kept
        width = before.shape[2]
        d_recurrent = before.new_zeros(*before.shape[:2], 3 * width)
        d_candidates = torch.zeros_like(before)
        d_hidden = torch.zeros(len(before), sizes[0], width)
        with torch.autocast("cpu", enabled=False):
            for size, slots, covered in reversed(_spans(sizes)):
                reset, update, carried, candidate, change = steps.pop()
                d_own = d_hidden[:, :size].add_(d_after[:, slots])
                d_update = _sigmoid_backward(d_own * change, update)
                d_candidate = _tanh_backward(torch.addcmul(d_own, d_own, update, value=-1), candidate)
                d_reset = _sigmoid_backward(d_candidate * carried, reset)
                d_candidates[:, slots] = d_candidate
                d_recurrent[:, slots] = torch.cat([d_reset, d_update, d_candidate.mul_(reset)], dim=2)
                d_own.mul_(update).add_(torch.bmm(d_recurrent[:, covered], weight)[:, :size])
            d_weight = torch.bmm(d_recurrent.mT, before).float()
            d_inputs = torch.cat([d_recurrent[:, :, : 2 * width], d_candidates], dim=2)
        return None, d_hidden, d_weight, d_recurrent.sum(1).float(), *d_inputs.unbind()


class LstmSteps(torch.autograd.Function):
    """`constant` [rows, 4 * hidden] is added to a row's gates at each of its steps."""

    @staticmethod
    def forward(
        ctx: Any, sizes: list[int], hidden: Tensor, weight: Tensor, projected: Tensor, constant: Tensor
    ) -> Tensor:
        weight = weight.to(projected.dtype)
        before = projected.new_zeros(len(projected), hidden.shape[1])
        after = torch.zeros_like(before)
        cell = torch.zeros_like(hidden)
        steps = []
        with torch.autocast("cpu", enabled=False):
            for size, slots, covered in _spans(sizes):
                before[slots] = hidden[:size]
                gates = torch.addmm(projected[covered], before[covered], weight.T)[:size].float()
                old_cell = cell[:size]
                hidden, cell, activations = lstm_cell(gates.add_(constant[:size]), old_cell)
                after[slots] = hidden
                steps.append((old_cell, *activations))
        ctx.kept = sizes, weight, before, steps
        return after

    @staticmethod
    def backward(ctx: Any, d_after: Tensor) -> tuple[Tensor | None, ...]:
        sizes, weight, before, steps = ctx.kept
        width = before.shape[1]
        d_projected = before.new_zeros(len(before), 4 * width)
        d_constant = torch.zeros(sizes[0], 4 * width)
        d_hidden, d_cell = torch.zeros(sizes[0], width), torch.zeros(sizes[0], width)
        with torch.autocast("cpu", enabled=False):
            for size, slots, covered in reversed(_spans(sizes)):
                old_cell, enter, forget, candidate, leave, squashed = steps.pop()
                d_own = d_hidden[:size].add_(d_after[slots])
                d_own_cell = d_cell[:size].add_(_tanh_backward(d_own * leave, squashed))
                d_gates = torch.cat(
                    [
                        _sigmoid_backward(d_own_cell * candidate, enter),
                        _sigmoid_backward(d_own_cell * old_cell, forget),
                        _tanh_backward(d_own_cell * enter, candidate),
                        _sigmoid_backward(d_own * squashed, leave),
                    ],
                    dim=1,
                )
                d_own_cell.mul_(forget)
                d_constant[:size].add_(d_gates)
                d_projected[slots] = d_gates
                d_own.copy_(torch.mm(d_projected[covered], weight)[:size])
            d_weight = torch.mm(d_projected.T, before).float()
        return None, d_hidden, d_weight, d_projected, d_constant

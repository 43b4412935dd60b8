"""One-layer GRUs and LSTMs over packed sequences, with their gradients written out.

Autograd would form a weight gradient at every step; here it is one product after the loop. Products
take the type of the projected inputs, and everything else is fp32. A step's product covers a few
rows too many, which are dropped, so that it has few shapes.

The weights live in torch's own modules. On a GPU those run, through cuDNN. On a CPU the loops
here do the same sums faster.
"""

from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import PackedSequence

from tcup.nets.packed_sequence import ROW_MULTIPLE, Packing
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
                if any(ctx.needs_input_grad):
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


def run_gru(gru: nn.GRU, packing: Packing, inputs: Tensor, initial: Tensor | None = None) -> Tensor:
    """inputs [slots, in] and initial [directions, rows, hidden] to states [slots, directions * hidden]."""
    if packing.padded and gru.bidirectional:
        return _run_padded_both_ways(gru, packing, inputs, initial)
    if packing.padded or inputs.device.type != "cpu":
        return run_module(
            gru, packing, inputs, None if initial is None else initial[:, packing.order].float()
        )
    directions = gru.all_weights
    sources = [inputs, inputs.index_select(0, packing.mirror)] if gru.bidirectional else [inputs]
    if initial is None:
        initial = torch.zeros(len(directions), len(packing.order), gru.hidden_size)
    states = GruSteps.apply(
        packing.sizes,
        initial[:, packing.order].float(),
        torch.stack([weights[1] for weights in directions]),
        torch.stack([weights[3] for weights in directions]),
        *(functional.linear(source, w[0], w[2]) for source, w in zip(sources, directions, strict=True)),
    ).unbind()
    if not gru.bidirectional:
        return states[0]
    return torch.cat([states[0], states[1].index_select(0, packing.mirror)], dim=1)


def run_lstm(lstm: nn.LSTM, packing: Packing, inputs: Tensor, constant: Tensor, initial: Tensor) -> Tensor:
    """States [slots, hidden] of an LSTM that reads inputs [slots, a] beside each row's constant [rows, b].

    `initial` [rows, hidden] is the first hidden state; the cell starts at zero.
    """
    hidden = initial.index_select(0, packing.order).float()
    if packing.padded or inputs.device.type != "cpu":
        joined = torch.cat([inputs, constant.index_select(0, packing.rows)], dim=1)
        return run_module(lstm, packing, joined, (hidden[None], torch.zeros_like(hidden)[None]))
    from_inputs, from_constant = lstm_projections(lstm, inputs, constant[packing.order])
    return LstmSteps.apply(packing.sizes, hidden, lstm.weight_hh_l0, from_inputs, from_constant.float())


def lstm_projections(lstm: nn.LSTM, inputs: Tensor, constant: Tensor) -> tuple[Tensor, Tensor]:
    """What the two parts of the input add to the gates. The biases go with the constant."""
    weight, _, input_bias, hidden_bias = lstm.all_weights[0]
    for_inputs, for_constant = weight.split([inputs.shape[1], constant.shape[1]], dim=1)
    return functional.linear(inputs, for_inputs), functional.linear(
        constant, for_constant, input_bias + hidden_bias
    )


def run_module(
    module: nn.RNNBase, packing: Packing, inputs: Tensor, initial: Tensor | tuple[Tensor, Tensor] | None
) -> Tensor:
    """Run torch's own layer. `initial` is in the packing's order."""
    # Autocast would run cuDNN's recurrence in fp16, whose gradients underflow without loss scaling.
    with torch.autocast(inputs.device.type, enabled=False):
        if packing.padded:
            return module(inputs.float().unflatten(0, (len(packing.sizes), -1)), initial)[0].flatten(0, 1)
        sequence = PackedSequence(inputs[: packing.tokens].float(), torch.tensor(packing.sizes))
        states = module(sequence, initial)[0].data
    return functional.pad(states, (0, 0, 0, len(inputs) - packing.tokens))


def _run_padded_both_ways(gru: nn.GRU, packing: Packing, inputs: Tensor, initial: Tensor | None) -> Tensor:
    """The backward direction must not start in the padding, so it reads a copy that has its padding first."""
    shape = len(packing.sizes), len(packing.order)
    padding_first = inputs.index_select(0, packing.mirror).unflatten(0, shape).flip(0)
    both = torch.cat([inputs.unflatten(0, shape), padding_first], dim=1).float()
    with torch.autocast(inputs.device.type, enabled=False):
        left, right = gru(both, None if initial is None else initial.float().repeat(1, 2, 1))[0].chunk(2, 1)
    backward = right[..., gru.hidden_size :].flip(0).flatten(0, 1).index_select(0, packing.mirror)
    return torch.cat([left[..., : gru.hidden_size].flatten(0, 1), backward], dim=1)

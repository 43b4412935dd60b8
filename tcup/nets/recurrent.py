"""One-layer GRUs and LSTMs over packed sequences.

The weights live in torch's own modules. On a GPU those run, through cuDNN. On a CPU the loops of
`tcup.nets.cells` do the same sums faster.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import PackedSequence

from tcup.nets.cells import GruSteps, LstmSteps
from tcup.nets.packing import Packing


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

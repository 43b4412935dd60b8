import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from tcup.nets.packed_sequence import Packing
from tcup.nets.recurrent import run_gru, run_lstm, run_module

LENGTHS = st.lists(st.integers(1, 7), min_size=1, max_size=11).map(np.array)
CPU = torch.device("cpu")


def torch_states(module, padded, lengths, initial):
    packed = pack_padded_sequence(padded, torch.tensor(lengths), batch_first=True, enforce_sorted=False)
    return pad_packed_sequence(module(packed, initial)[0], batch_first=True)[0]


def assert_same_values_and_gradients(ours, theirs, leaves, tolerance=1e-5):
    direction = torch.randn_like(theirs)
    torch.testing.assert_close(ours.float(), theirs, atol=tolerance, rtol=tolerance)
    gradients = [torch.autograd.grad((states * direction).sum(), leaves) for states in (ours, theirs)]
    torch.testing.assert_close(*gradients, atol=tolerance, rtol=tolerance)


def gru_case(lengths, directions):
    torch.manual_seed(0)
    gru = nn.GRU(3, 5, bidirectional=directions == 2)
    padded = torch.randn(len(lengths), lengths.max(), 3, requires_grad=True)
    initial = torch.randn(directions, len(lengths), 5, requires_grad=True)
    return gru, padded, initial, Packing.of(lengths, CPU)


@settings(max_examples=25)
@given(LENGTHS, st.sampled_from([1, 2]))
def test_gru_equals_torch(lengths, directions):
    gru, padded, initial, packing = gru_case(lengths, directions)
    ours = packing.unpack(run_gru(gru, packing, packing.pack(padded), initial))
    theirs = torch_states(gru, padded, lengths, initial)
    assert_same_values_and_gradients(ours, theirs, [padded, initial, *gru.parameters()])


def test_the_path_that_gpus_take_equals_torch():
    lengths = np.array([2, 5, 1, 5])
    gru, padded, initial, packing = gru_case(lengths, 2)
    ours = packing.unpack(run_module(gru, packing, packing.pack(padded), initial[:, packing.order]))
    theirs = torch_states(gru, padded, lengths, initial)
    assert_same_values_and_gradients(ours, theirs, [padded, initial, *gru.parameters()])


@pytest.mark.parametrize(("bf16", "tolerance"), [(False, 1e-5), (True, 5e-2)])
@settings(max_examples=15)
@given(LENGTHS)
def test_lstm_equals_torch(bf16, tolerance, lengths):
    torch.manual_seed(0)
    lstm = nn.LSTM(3 + 2, 5)
    padded = torch.randn(len(lengths), lengths.max(), 3, requires_grad=True)
    constant = torch.randn(len(lengths), 2, requires_grad=True)
    initial = torch.randn(len(lengths), 5, requires_grad=True)
    packing = Packing.of(lengths, CPU)
    with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
        ours = packing.unpack(run_lstm(lstm, packing, packing.pack(padded), constant, initial))
    joined = torch.cat([padded, constant[:, None].expand(-1, lengths.max(), -1)], dim=2)
    theirs = torch_states(lstm, joined, lengths, (initial[None], torch.zeros_like(initial)[None]))
    assert_same_values_and_gradients(ours, theirs, [padded, constant, initial, *lstm.parameters()], tolerance)


@settings(max_examples=25)
@given(LENGTHS)
def test_packing_finds_each_rows_end(lengths):
    packing = Packing.of(lengths, CPU)
    assert packing.steps[packing.last].tolist() == (lengths - 1).tolist()
    assert packing.rows[packing.last].tolist() == list(range(len(lengths)))
    assert packing.real.sum() == lengths.sum()

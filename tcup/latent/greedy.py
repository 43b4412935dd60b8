"""Greedy decoding with a frozen decoder: the inner loop of RL and of validation."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from tcup.latent.dataset import MAX_LENGTH
from tcup.latent.model import Decoder
from tcup.nets.recurrent import lstm_cell, lstm_projections
from tcup.nets.runtime import repeatable, round_up
from tcup.nets.vocabulary import PAD, SPECIALS, START

_ROW_MULTIPLE = 16
_ALIGNMENT = 8
"""A GPU's matrix units need sizes that are a multiple of this."""


class _Rows(NamedTuple):
    """What the decoder carries from word to word, for each response that is still being written."""

    hidden: Tensor
    cell: Tensor
    latent: Tensor
    """In the form that the decoder's step takes it."""
    memory: Tensor


class GreedyDecoder:
    """Decodes with torch's operators on a CPU, and drops responses from the batch as they end."""

    check_every = 1
    """Words between two looks at which responses have ended."""

    @torch.no_grad()
    @repeatable()
    def __init__(self, decoder: Decoder, dtype: torch.dtype = torch.float32) -> None:
        self.decoder, self.dtype = decoder, dtype
        self.exact = torch.promote_types(dtype, torch.float32)
        lstm, words = decoder.lstm, decoder.embedding.weight
        no_latent = words.new_zeros(1, lstm.input_size - words.shape[1])
        self.table = lstm_projections(lstm, words, no_latent)[0].to(dtype)
        self.recurrent = lstm.all_weights[0][1].T.to(dtype)
        self.output = decoder.output.weight.T.to(dtype)
        self.bias = decoder.sayable_bias()

    @torch.no_grad()
    def __call__(self, latents: Tensor) -> Tensor:
        """latents [..., width] to tokens [..., length], with PAD in place of END and after it."""
        count, device = latents.shape[:-1].numel(), latents.device
        rows = torch.arange(round_up(count, _ROW_MULTIPLE), device=device)
        word, finished = torch.full_like(rows, START), rows >= count
        tokens = torch.full((len(rows), MAX_LENGTH - 1), PAD, device=device)
        half = self.dtype != self.exact
        with torch.autocast(device.type, self.dtype if half else None, enabled=half):
            state = self.start(latents.flatten(0, -2)[rows.clamp_max(count - 1)])
        with torch.autocast(device.type, enabled=False):
            for step in range(MAX_LENGTH - 1):
                word, state = self.next_word(word, state)
                finished |= word < len(SPECIALS)  # END, or PAD from the NaNs of a trial that has diverged.
                tokens[rows, step] = word.masked_fill(finished, PAD)
                if (step + 1) % self.check_every:
                    continue
                needed = round_up(len(rows) - int(finished.sum()), _ROW_MULTIPLE)
                if needed == 0:
                    break
                if needed < len(rows):
                    kept = finished.byte().argsort(stable=True)[:needed]  # CUDA may not sort bools.
                    rows, word, finished, *parts = (
                        each.index_select(0, kept) for each in (rows, word, finished, *state)
                    )
                    state = _Rows(*parts)
        return tokens[:count, : step + 1].unflatten(0, latents.shape[:-1])

    def start(self, latent: Tensor) -> _Rows:
        decoder = self.decoder
        hidden = decoder.initial(latent).to(self.dtype)
        gates = lstm_projections(decoder.lstm, decoder.embedding.weight[:0], latent)[1].to(self.exact)
        memory = decoder.attention.memory(latent).to(self.exact) if decoder.attention else latent[:, :0]
        return _Rows(hidden, torch.zeros_like(hidden, dtype=self.exact), gates, memory)

    def next_word(self, word: Tensor, rows: _Rows) -> tuple[Tensor, _Rows]:
        gates = self.table.index_select(0, word).addmm_(rows.hidden, self.recurrent)
        state, cell, _ = lstm_cell(gates.to(self.exact).add_(rows.latent), rows.cell)
        hidden, attention = state.to(self.dtype), self.decoder.attention
        read = attention(state[:, None], rows.memory)[:, 0].to(self.dtype) if attention else hidden
        logits = torch.mm(read, self.output).to(self.exact).add_(self.bias)
        # NumPy's argmax is vectorised on a CPU, and torch's is not.
        return torch.from_numpy(logits.numpy().argmax(1)), rows._replace(hidden=hidden, cell=cell)


class FusedGreedyDecoder(GreedyDecoder):
    """For a GPU, where memory traffic sets the cost. Torch's LSTM cell there does all its gates in one pass.

    That cell keeps its state in the type of its products, so half precision is fp16 here: every value is
    small, and fp16 has three more bits than bf16.
    """

    check_every = 4  # Each look makes the host wait for the GPU.

    @torch.no_grad()
    def __init__(self, decoder: Decoder, dtype: torch.dtype = torch.float32) -> None:
        super().__init__(decoder, torch.float16 if dtype == torch.bfloat16 else dtype)
        for_inputs, *others = (each.to(self.dtype) for each in decoder.lstm.all_weights[0])
        self.weights = [_aligned(for_inputs), *others]
        self.words = decoder.embedding.weight.to(self.dtype)
        self.output = _aligned(self.output)
        self.bias = _aligned(self.bias.to(self.dtype), -torch.inf)

    def start(self, latent: Tensor) -> _Rows:
        decoder = self.decoder
        hidden = decoder.initial(latent).to(self.dtype)
        inputs = _aligned(functional.pad(latent.to(self.dtype), (self.words.shape[1], 0)))
        memory = decoder.attention.memory(latent).to(self.dtype) if decoder.attention else latent[:, :0]
        return _Rows(hidden, torch.zeros_like(hidden), inputs, memory)

    def next_word(self, word: Tensor, rows: _Rows) -> tuple[Tensor, _Rows]:
        rows.latent[:, : self.words.shape[1]] = self.words.index_select(0, word)
        hidden, cell = torch.lstm_cell(rows.latent, (rows.hidden, rows.cell), *self.weights)
        attention = self.decoder.attention
        read = attention(hidden[:, None], rows.memory)[:, 0] if attention else hidden
        return torch.addmm(self.bias, read, self.output).argmax(1), rows._replace(hidden=hidden, cell=cell)


def greedy_decoder(decoder: Decoder, dtype: torch.dtype = torch.float32) -> GreedyDecoder:
    return (GreedyDecoder if decoder.output.weight.is_cpu else FusedGreedyDecoder)(decoder, dtype)


def _aligned(tensor: Tensor, filler: float = 0) -> Tensor:
    return functional.pad(tensor, (0, -tensor.shape[-1] % _ALIGNMENT), value=filler).contiguous()

"""Greedy decoding with a frozen decoder: the inner loop of RL and of validation."""

import numpy as np
import torch
from torch import Tensor

from tcup.latent.dataset import MAX_LENGTH
from tcup.latent.decoder import Decoder
from tcup.nets.cells import lstm_cell
from tcup.nets.recurrent import lstm_projections
from tcup.nets.runtime import round_up
from tcup.nets.vocabulary import END, PAD, START, UNKNOWN

NEVER_SAID = [PAD, UNKNOWN, START]
_ROW_MULTIPLE = 16
_STEPS_BETWEEN_SYNCS = 8


class GreedyDecoder:
    """Looks each word's input projection up in a table, and drops rows as they finish."""

    @torch.no_grad()
    def __init__(self, decoder: Decoder, dtype: torch.dtype = torch.float32) -> None:
        self.decoder, self.dtype = decoder, dtype
        lstm, words = decoder.lstm, decoder.embedding.weight
        self.table = lstm_projections(lstm, words, words.new_zeros(1, lstm.input_size - words.shape[1]))[
            0
        ].to(dtype)
        self.recurrent = lstm.all_weights[0][1].T.to(dtype)
        self.output = decoder.output.weight.T.to(dtype)
        self.bias = decoder.output.bias.clone()
        self.bias[NEVER_SAID] = -torch.inf
        # A GPU must stop to tell the host which rows have finished, so it is asked less often.
        self.check_every = 1 if words.device.type == "cpu" else _STEPS_BETWEEN_SYNCS

    @torch.no_grad()
    def __call__(self, latent: Tensor) -> np.ndarray:
        """latent [rows, width] to tokens [rows, MAX_LENGTH], with PAD in place of END and after it."""
        count, device, attention = len(latent), latent.device, self.decoder.attention
        rows = torch.arange(round_up(count, _ROW_MULTIPLE), device=device)
        latent = latent[rows.clamp_max(count - 1)]
        with torch.autocast(device.type, torch.bfloat16, enabled=self.dtype == torch.bfloat16):
            hidden = self.decoder.initial(latent).to(self.dtype)
            constant = lstm_projections(self.decoder.lstm, self.decoder.embedding.weight[:0], latent)[
                1
            ].float()
            memory = attention.memory(latent).float() if attention else latent[:, :0]
        cell = torch.zeros(hidden.shape, device=device)
        word, finished = torch.full_like(rows, START), rows >= count
        tokens = torch.full((len(rows), MAX_LENGTH), END, device=device)
        for step in range(MAX_LENGTH - 1):
            gates = self.table.index_select(0, word).addmm_(hidden, self.recurrent).float().add_(constant)
            state, cell, _ = lstm_cell(gates, cell)
            hidden = state.to(self.dtype)
            read = attention(state[:, None], memory)[:, 0].to(self.dtype) if attention else hidden
            word = _argmax(torch.mm(read, self.output).float().add_(self.bias))
            tokens[rows, step] = word
            finished |= word == END
            if (step + 1) % self.check_every:
                continue
            needed = round_up(len(rows) - int(finished.sum()), _ROW_MULTIPLE)
            if needed == 0:
                break
            if needed < len(rows):
                kept = finished.argsort(stable=True)[:needed]
                rows, word, finished, hidden, cell, constant, memory = (
                    each.index_select(0, kept)
                    for each in (rows, word, finished, hidden, cell, constant, memory)
                )
        said = tokens[:count].cpu().numpy()
        return np.where(np.logical_or.accumulate(said == END, axis=1), PAD, said)


def _argmax(logits: Tensor) -> Tensor:
    """On a CPU NumPy's is vectorised and torch's is not."""
    return torch.from_numpy(logits.numpy().argmax(1)) if logits.device.type == "cpu" else logits.argmax(1)

"""Utterances to vectors."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from tcup.latent.dataset import Dataset, Indices, Text
from tcup.nets.recurrent import run_gru

_SCORE_LIMIT = 10.0


class Encoder(nn.Module):
    """A bidirectional GRU, pooled by attention and by the final state of each direction."""

    def __init__(self, words: int, embedding: int, units: int) -> None:
        super().__init__()
        self.width = 2 * units
        self.embedding = nn.Embedding(words, embedding)
        self.gru = nn.GRU(embedding, units, bidirectional=True)
        self.score = nn.Linear(self.width, 1, bias=False)
        nn.init.normal_(self.embedding.weight, std=0.5)

    def forward(self, text: Text) -> Tensor:
        """[rows, width]"""
        packing = text.packing
        states = run_gru(self.gru, packing, self.embedding(text.tokens)).float()
        # Bounded scores need no maximum taken off, which packed rows would make slow.
        with torch.autocast(states.device.type, enabled=False):
            weights = (_SCORE_LIMIT * (self.score(states) / _SCORE_LIMIT).tanh()).exp() * packing.real[
                :, None
            ]
        rows = len(packing.order)
        weighted = states.new_zeros(rows, self.width).index_add(0, packing.rows, weights * states)
        attended = weighted / states.new_zeros(rows, 1).index_add(0, packing.rows, weights)
        ends = states.index_select(0, torch.cat([packing.last, packing.mirror[packing.last]]))
        units = self.width // 2
        return attended + torch.cat([ends[:rows, :units], ends[rows:, units:]], dim=1)

    def read(self, data: Dataset, utterances: Indices) -> Tensor:
        """utterances [turns, k] to [turns, k * width]. Each distinct one is encoded once, and -1 is zeros."""
        if isinstance(utterances, Tensor):  # Fixed shapes leave no room to skip any.
            vectors = self(data.text(utterances.flatten().clamp_min(0))) * (utterances >= 0).view(-1, 1)
            return vectors.view(len(utterances), -1)
        distinct = np.unique(utterances[utterances >= 0])
        vectors = functional.pad(self(data.text(distinct)), (0, 0, 1, 0))
        places = np.searchsorted(distinct, utterances, side="right")
        return vectors.index_select(0, data.on_device(places.ravel())).view(len(utterances), -1)

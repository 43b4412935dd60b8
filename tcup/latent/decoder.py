"""Latents to words. The context reaches the decoder only through the latent."""

import torch
from torch import Tensor, nn

from tcup.latent.dataset import Text
from tcup.latent.families import Family
from tcup.nets.recurrent import run_lstm
from tcup.nets.vocabulary import START


class Attention(nn.Module):
    """Dot-product attention from the decoder's states to projections of the latent."""

    def __init__(self, family: Family, hidden: int) -> None:
        super().__init__()
        self.memory = family.memory(hidden)

    def forward(self, states: Tensor, memory: Tensor) -> Tensor:
        """states [rows, steps, hidden] plus what each reads from its row's memory [rows, slots, hidden]."""
        weights = (states @ memory.mT / states.shape[-1] ** 0.5).softmax(-1)
        return states + weights @ memory


class Decoder(nn.Module):
    """An LSTM that starts from the latent and reads it again beside every word."""

    def __init__(self, words: int, embedding: int, hidden: int, family: Family, attention: bool) -> None:
        super().__init__()
        self.embedding = nn.Embedding(words, embedding)
        self.initial = nn.Sequential(nn.Linear(family.width, hidden), nn.Tanh())
        self.lstm = nn.LSTM(embedding + family.width, hidden)
        self.attention = Attention(family, hidden) if attention else None
        self.output = nn.Linear(hidden, words)
        nn.init.normal_(self.embedding.weight, std=0.5)

    def forward(self, latent: Tensor, responses: Text, keep_inputs: Tensor, keep_states: Tensor) -> Tensor:
        """Logits [slots, words] for each token, given those before it.

        `keep_inputs` [rows, embedding] and `keep_states` [rows, hidden] are the rows' dropout masks.
        """
        packing = responses.packing
        padded = packing.unpack(responses.tokens)
        previous = packing.pack(torch.cat([torch.full_like(padded[:, :1], START), padded], dim=1))
        inputs = self.embedding(previous) * keep_inputs.index_select(0, packing.rows)
        states = run_lstm(self.lstm, packing, inputs, latent, self.initial(latent))
        if self.attention:
            states = packing.pack(self.attention(packing.unpack(states), self.attention.memory(latent)))
        return self.output(states * keep_states.to(states.dtype).index_select(0, packing.rows))

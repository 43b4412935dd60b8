"""The encoder and the belief-span decoder, which every policy shares (equations 5 and 6).

Unlike the paper's, the attention is bilinear, and the decoder can copy from the context, as the tracker of
Lei et al. (2018) that the paper builds on does.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tcup.gdp.inputs import Lexicon
from tcup.gdp.settings import Architecture
from tcup.nets.packed_sequence import Packing
from tcup.nets.recurrent import run_gru
from tcup.nets.vocabulary import END, PAD, START

LONGEST_SPAN = 80
"""In tokens. The decoder stops there if it has not ended the state."""


def lengths_of(ids: Tensor) -> np.ndarray:
    """The length of each padded row. The host waits for a GPU here."""
    return (ids != PAD).sum(1).cpu().numpy()


def shifted(targets: Tensor) -> Tensor:
    """A decoder's inputs for [batch, steps] targets."""
    return nn.functional.pad(targets[:, :-1], (1, 0), value=START)


def recur(
    gru: nn.GRU,
    embed: Callable[[Tensor], Tensor],
    ids: Tensor,
    lengths: np.ndarray,
    first: Tensor | None = None,
) -> Tensor:
    """The [batch, steps, width] states of a GRU that reads each row's first `lengths` ids."""
    packing = Packing.of(lengths, ids.device)
    return packing.unpack(
        run_gru(gru, packing, embed(packing.pack(ids)), None if first is None else first[None])
    )


class Memory(NamedTuple):
    """A sequence's states, for a decoder to attend to."""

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


class Encoding(NamedTuple):
    """The encoded contexts of some turns."""

    ids: Tensor
    """[batch, words]"""
    memory: Memory
    summary: Tensor
    """[batch, hidden]"""


class Reading(NamedTuple):
    """What a policy decides from."""

    context: Memory
    belief: Memory
    summary: Tensor
    """[batch, 2 * hidden]: the last states of the encoder and of the tracker."""
    cues: Tensor
    """[batch, cues]: the result count (the paper's k), and the other facts."""


class Tracker(nn.Module):
    """Encodes a context, and writes the new state as a span of tokens."""

    def __init__(self, lexicon: Lexicon, sizes: Architecture) -> None:
        super().__init__()
        self.embedding = nn.Embedding(len(lexicon), sizes.embedding)
        self.dropout = nn.Dropout(sizes.dropout)
        self.encoder = nn.GRU(sizes.embedding, sizes.hidden, batch_first=True, bidirectional=True)
        self.decoder = nn.GRU(sizes.embedding, sizes.hidden, batch_first=True)
        self.query = nn.Linear(sizes.hidden, sizes.hidden, bias=False)
        self.mix = nn.Linear(2 * sizes.hidden, sizes.hidden)
        self.generate = nn.Linear(sizes.hidden, lexicon.writable)
        self.copy = nn.Linear(sizes.hidden, sizes.hidden, bias=False)

    def _embed(self, ids: Tensor) -> Tensor:
        return self.dropout(self.embedding(ids))

    def encode(self, ids: Tensor) -> Encoding:
        present = ids != PAD
        forward, backward = recur(self.encoder, self._embed, ids, lengths_of(ids)).chunk(2, -1)
        return Encoding(ids, Memory.of(forward + backward, present), _last(forward, present) + backward[:, 0])

    def follow(self, encoding: Encoding, span: Tensor) -> Tensor:
        """The decoder's [batch, steps, hidden] states along a known span."""
        return recur(self.decoder, self._embed, shifted(span), lengths_of(span), encoding.summary)

    def _choices(self, encoding: Encoding, states: Tensor) -> tuple[Tensor, Tensor]:
        """The [batch, steps, choices] logits of generating each word or copying each, and their ids."""
        context = encoding.memory.attend(self.query(states))
        features = self.dropout(self.mix(torch.cat([states, context], -1)).tanh())
        logits = torch.cat([self.generate(features), encoding.memory.scores(self.copy(features))], -1)
        writable = torch.arange(self.generate.out_features, device=states.device).expand(len(states), -1)
        return logits, torch.cat([writable, encoding.ids], 1)[:, None]

    def loss(self, encoding: Encoding, states: Tensor, span: Tensor) -> Tensor:
        """The span's negative log-likelihood, summed over tokens, per turn."""
        logits, ids = self._choices(encoding, states)
        right = (logits.softmax(-1) * (ids == span[..., None])).sum(-1)
        return -(right.clamp_min(1e-30).log() * (span != PAD)).sum() / len(span)

    def decode(self, encoding: Encoding) -> Tensor:
        """The greedy [batch, steps] span, with its end."""
        hidden = encoding.summary[None]
        token = encoding.ids.new_full((len(encoding.ids), 1), START)
        ended = torch.zeros_like(token, dtype=torch.bool)
        span: list[Tensor] = []
        while len(span) < LONGEST_SPAN and not ended.all():
            states, hidden = self.decoder(self.embedding(token), hidden)
            logits, ids = self._choices(encoding, states)
            probs = logits.new_zeros(len(token), 1, self.embedding.num_embeddings)
            probs.scatter_add_(2, ids, logits.softmax(-1))
            token = (probs[..., END:].argmax(-1) + END).masked_fill(ended, PAD)
            ended |= token == END
            span.append(token)
        return torch.cat(span, 1)


def _last(states: Tensor, present: Tensor) -> Tensor:
    return states[torch.arange(len(states), device=states.device), present.sum(1) - 1]


def reading_of(encoding: Encoding, states: Tensor, span: Tensor, cues: Tensor) -> Reading:
    present = span != PAD
    last = _last(states, present)
    return Reading(encoding.memory, Memory.of(states, present), torch.cat([encoding.summary, last], -1), cues)

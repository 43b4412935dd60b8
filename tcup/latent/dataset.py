"""A split's turns as tensors, and the order in which training visits them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from tcup.data.corpus import Corpus, Turns
from tcup.nets.packed_sequence import Packing
from tcup.nets.vocabulary import END, PAD, Vocabulary

MAX_LENGTH = 50
"""Tokens of an utterance, END included, as in LaRL."""

Indices = np.ndarray | Tensor


def build_vocabulary(corpus: Corpus, size: int) -> Vocabulary:
    turns = corpus.split("train")
    counts: Counter[str] = Counter()
    for text in (*turns.users, *turns.responses):
        counts.update(text.split())
    return Vocabulary.most_common(counts, size, keep=counts.keys() & corpus.placeholders)


@dataclass(frozen=True)
class Text:
    """Some utterances, packed."""

    packing: Packing
    tokens: Tensor
    """[slots]"""


@dataclass(frozen=True)
class Batch:
    """Some whole dialogues."""

    host_turns: np.ndarray
    dialogues: Tensor
    turns: Tensor
    """Their turns, one dialogue after another."""
    dialogue_of_turn: Tensor
    """[turns] a place in `dialogues`."""


class Dataset:
    """Utterance 2t is the user's of turn t, and 2t + 1 the system's. The tensors stay on the device."""

    def __init__(
        self,
        users: Sequence[str],
        responses: Sequence[str],
        features: np.ndarray,
        offsets: np.ndarray,
        vocabulary: Vocabulary,
        device: torch.device,
    ) -> None:
        self.device = device
        self.offsets = offsets
        self.texts = [text for pair in zip(users, responses, strict=True) for text in pair]
        self.vectors: Tensor | None = None
        """A pretrained encoder's, once it has read them: zeros, and then one for each utterance."""
        self.host_tokens = np.full((2 * len(users), MAX_LENGTH), PAD, np.int32)
        for turn, pair in enumerate(zip(users, responses, strict=True)):
            for speaker, text in enumerate(pair):
                ids = [*vocabulary.encode(text.split()[: MAX_LENGTH - 1]), END]
                self.host_tokens[2 * turn + speaker, : len(ids)] = ids
        self.lengths = (self.host_tokens != PAD).sum(1)
        self.first_turn = np.repeat(offsets[:-1], np.diff(offsets))
        self.tokens = torch.from_numpy(self.host_tokens).to(device)
        self.features = torch.tensor(features, device=device)

    @classmethod
    def of(cls, turns: Turns, vocabulary: Vocabulary, device: torch.device) -> "Dataset":
        return cls(turns.users, turns.responses, turns.features, turns.offsets, vocabulary, device)

    def __len__(self) -> int:
        return len(self.first_turn)

    @property
    def dialogues(self) -> int:
        return len(self.offsets) - 1

    def on_device(self, array: Indices) -> Tensor:
        return torch.as_tensor(array).to(self.device, non_blocking=True)

    def text(self, utterances: Indices) -> Text:
        """Given a tensor, the text is padded, and the host learns nothing of its lengths."""
        tokens = self.tokens[self.on_device(utterances)]
        if isinstance(utterances, Tensor):
            packing = Packing.with_padding((tokens != PAD).sum(1), MAX_LENGTH)
        else:
            packing = Packing.of(self.lengths[utterances], self.device)
        return Text(packing, packing.pack(tokens).long())

    def batch(self, dialogues: np.ndarray) -> Batch:
        turns, owners = (
            self.turns_of(dialogues),
            np.repeat(np.arange(len(dialogues)), self.sizes_of(dialogues)),
        )
        return Batch(turns, *map(self.on_device, (dialogues, turns, owners)))

    def context_utterances(self, turns: np.ndarray, history: int) -> np.ndarray:
        """[turns, 1 + history]: the user's utterance and those before it, with -1 before the first."""
        utterances = 2 * turns[:, None] - np.arange(1 + history)
        return np.where(utterances >= 2 * self.first_turn[turns, None], utterances, -1)

    def turns_of(self, dialogues: np.ndarray) -> np.ndarray:
        """The turns of these dialogues, one dialogue after another."""
        starts, sizes = self.offsets[dialogues], self.sizes_of(dialogues)
        return np.repeat(starts - (np.cumsum(sizes) - sizes), sizes) + np.arange(sizes.sum())

    def sizes_of(self, dialogues: np.ndarray) -> np.ndarray:
        return self.offsets[dialogues + 1] - self.offsets[dialogues]


def chunks(items: np.ndarray, size: int) -> list[np.ndarray]:
    return [items[start : start + size] for start in range(0, len(items), size)]

"""The training turns as tensors."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tcup.data.acts.corpus import Dialogue, turns_of
from tcup.gdp.agent import Agent
from tcup.gdp.inputs import contexts_of, padded, trimmed
from tcup.nets.vocabulary import PAD

# Batches are cut from runs of this many, sorted by length: little padding, yet other batches in each epoch.
_BATCHES_SORTED_TOGETHER = 8


class Examples(NamedTuple):
    """One row per turn."""

    contexts: Tensor
    spans: Tensor
    cues: Tensor
    targets: Tensor

    @classmethod
    def of(cls, agent: Agent, dialogues: Sequence[Dialogue]) -> "Examples":
        turns, contexts = turns_of(dialogues), contexts_of(dialogues, agent.sizes.user_text)
        return cls(
            padded([agent.lexicon.encode_context(context) for context in contexts]),
            padded([agent.lexicon.encode_state(t.state, c) for t, c in zip(turns, contexts, strict=True)]),
            agent.cue_vectors(contexts, [turn.state for turn in turns]),
            agent.policy.targets([agent.policy.view(turn.action) for turn in turns]),
        )

    def batches(self, size: int) -> list[np.ndarray]:
        """The rows of each batch of an epoch, in an order drawn from torch's generator."""
        lengths = (self.contexts != PAD).sum(1)
        runs = torch.randperm(len(lengths)).split(size * _BATCHES_SORTED_TOGETHER)
        groups = [rows for run in runs for rows in run[lengths[run].argsort(stable=True)].split(size)]
        return [groups[index].numpy() for index in torch.randperm(len(groups))]

    def select(self, rows: np.ndarray, device: torch.device) -> "Examples":
        parts = trimmed(self.contexts[rows]), trimmed(self.spans[rows]), self.cues[rows], self.targets[rows]
        return Examples(*(part.to(device) for part in parts))

"""What a decoded response earns for its language, apart from the task.

Tokens are [trials, samples, turns, length], and a reward is [trials, samples, turns].
"""

import math

import torch
from torch import Tensor

from tcup.latent.dataset import Dataset
from tcup.latent.ngrams import NO_NGRAM, ngram_codes, overlap, repeats
from tcup.latent.per_trial import PerTrial
from tcup.latent.user_reward import UserReward
from tcup.nets.vocabulary import END, PAD, Vocabulary
from tcup.nets.workers import Workers
from tcup.scoring.multiwoz import KEY_TAGS, key_bits

_MEMORY_TURNS = 7_000
"""How far back "of late" reaches: about one test split."""
_TRIGRAM_BASE = 2053
"""Stored counts are in the order of these codes. With more words than this, a few trigrams share a count."""


class Novelty:
    """A count-based bonus. Only trigrams that people wrote twice or more earn it, so nonsense does not."""

    def __init__(self, human: Tensor, trials: int, dtype: torch.dtype) -> None:
        codes, counts = ngram_codes(human, 3, _TRIGRAM_BASE).unique(return_counts=True)
        self.codes = torch.cat([codes[(counts > 1) & (codes != NO_NGRAM)], codes.new_tensor([NO_NGRAM])])
        self.recent = torch.zeros(trials, len(self.codes), dtype=dtype, device=human.device)

    def _look_up(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """[trials, trigrams] where each trigram's count is, and [..., trigrams] whether it has one."""
        codes = ngram_codes(tokens, 3, _TRIGRAM_BASE)
        places = torch.searchsorted(self.codes, codes)
        return places.flatten(1), (self.codes[places] == codes) & (codes != NO_NGRAM)

    def __call__(self, tokens: Tensor) -> Tensor:
        """The mean over a response's trigrams of exp(-recent uses): the chance that each is new."""
        places, known = self._look_up(tokens)
        new = (-self.recent).exp().gather(1, places).view_as(known)
        return (new * known).sum(-1) / ((tokens != PAD).sum(-1) - 2).clamp_min(1)

    def remember(self, tokens: Tensor, responses: int, workers: Workers) -> None:
        """`responses` is how many each trial gave, over all workers."""
        places, known = self._look_up(tokens)
        uses = torch.zeros_like(self.recent).scatter_add_(1, places, known.flatten(1).to(self.recent.dtype))
        self.recent = workers.total(uses).add_(self.recent, alpha=math.exp(-responses / _MEMORY_TURNS))


class Rewards:
    def __init__(
        self, settings: PerTrial, data: Dataset, vocabulary: Vocabulary, users_own: UserReward | None
    ) -> None:
        self.settings, self.vocabulary, self.users_own = settings, vocabulary, users_own
        self.words = len(vocabulary)
        weights = settings["variety_weight"]
        self.human = data.tokens[1::2].long().masked_fill(data.tokens[1::2] == END, PAD)
        rewarded = self.human if settings.uses("variety_weight") else self.human[:0]
        self.novelty = Novelty(rewarded, len(weights), weights.dtype)
        # A byte for each key tag and one for any of them, so that one sum over a response counts them all.
        tags = range(len(KEY_TAGS))
        counters = [
            sum((bits >> tag & 1) << 8 * tag for tag in tags) + (bool(bits) << 8 * len(tags))
            for bits in map(key_bits, vocabulary.words)
        ]
        self._counters = torch.tensor(counters, device=data.device)
        self._bytes = 8 * torch.arange(len(tags) + 1, device=data.device)
        self._bits = 1 << torch.arange(len(tags), device=data.device)

    def _placeholders(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """[..., tags] whether a response has each key tag, and [...] how many key placeholders it has."""
        counts = self._counters[tokens].sum(-1, keepdim=True) >> self._bytes & 255
        return counts[..., :-1] > 0, counts[..., -1]

    def bits(self, tokens: Tensor) -> Tensor:
        """The key placeholders of each response: all that Success depends on."""
        return (self._placeholders(tokens)[0] * self._bits).sum(-1, dtype=torch.uint8)

    def language(self, tokens: Tensor, turns: Tensor) -> Tensor:
        """The weighted sum of the language rewards, for responses to these turns."""
        settings, human = self.settings, self.human[turns]
        reward = -settings["length_cost"] * ((tokens != PAD).sum(-1) - (human != PAD).sum(-1)).abs()
        tags, placeholders = self._placeholders(tokens)
        if settings.uses("overlap_weight"):
            reward += settings["overlap_weight"] * overlap(tokens, human, self.words, reward.dtype)
        if settings.uses("variety_weight"):
            reward += settings["variety_weight"] * self.novelty(tokens)
        if settings.uses("placeholder_cost"):
            reward -= settings["placeholder_cost"] * (tags & ~self._placeholders(human)[0]).sum(-1)
        if settings.uses("repetition_cost"):
            said_again = repeats(tokens, 3, self.words) + placeholders - tags.sum(-1)
            reward -= settings["repetition_cost"] * said_again
        if self.users_own:
            responses = [" ".join(self.vocabulary.decode(row)) for row in tokens.flatten(0, -2).tolist()]
            given = self.users_own(responses, turns.expand_as(reward).flatten().tolist())
            reward += settings["reward_weight"] * torch.from_numpy(given).to(reward).view_as(reward)
        return reward

"""What a decoded response earns for its language, apart from the task.

Tokens are [trials, samples, turns, length], and a reward is [trials, samples, turns].
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tcup.latent.dataset import Dataset
from tcup.latent.settings import ReinforceSettings
from tcup.latent.user_reward import UserReward
from tcup.nets.runtime import Runtime, Workers, round_up
from tcup.nets.vocabulary import END, PAD, Vocabulary
from tcup.scoring.rules import Rules


class PerTrial:
    """The numeric settings of a pack's trials, as tensors on the device."""

    def __init__(self, settings: Sequence[ReinforceSettings], runtime: Runtime) -> None:
        rows = [each.model_dump() | {"kl_to_supervised": each.kl_to == "supervised"} for each in settings]
        numbers = {
            name: [row[name] for row in rows]
            for name, value in rows[0].items()
            if isinstance(value, int | float)
        }
        self._used = {name for name, values in numbers.items() if any(values)}
        self._columns = {
            name: torch.tensor(values, dtype=runtime.exact, device=runtime.device).view(-1, 1, 1)
            for name, values in numbers.items()
        }

    def __getitem__(self, name: str) -> Tensor:
        """[trials, 1, 1], to go with a tensor of [trials, samples, turns]."""
        return self._columns[name]

    def uses(self, name: str) -> bool:
        """Whether it is above zero for any trial. A reward that nobody wants is not computed."""
        return name in self._used

    def keep(self, trials: Sequence[int]) -> None:
        self._columns = {name: column[trials] for name, column in self._columns.items()}


ORDERS = 4
NO_NGRAM = torch.iinfo(torch.int64).max


def ngram_codes(tokens: Tensor, order: int, base: int) -> Tensor:
    """[..., length - order + 1] each n-gram as a number in this base, which is above every token.

    Where an n-gram runs past its row's end, the code is NO_NGRAM.
    """
    last = tokens[..., order - 1 :]
    codes = tokens[..., : last.shape[-1]]
    for offset in range(1, order):
        codes = tokens[..., offset : offset + last.shape[-1]].add(codes, alpha=base)
    return codes.masked_fill(last == PAD, NO_NGRAM)


def ngram_counts(tokens: Tensor) -> Tensor:
    """[..., ORDERS] how many n-grams of each order a row has."""
    lengths = (tokens != PAD).sum(-1, keepdim=True)
    return (lengths - torch.arange(ORDERS, device=tokens.device)).clamp_min(0)


def matches(tokens: Tensor, references: Tensor, base: int) -> Tensor:
    """[..., turns, ORDERS] the n-grams that tokens [..., turns, a] share with references [turns, b].

    As in BLEU, an n-gram counts no more often than the reference has it.
    """
    by_turn = tokens.flatten(0, -3).transpose(0, 1).contiguous()
    references = functional.pad(references, (0, ORDERS))  # So every search ends inside its row.
    shared = []
    for order in range(1, ORDERS + 1):
        ours = ngram_codes(by_turn, order, base)
        theirs = ngram_codes(references, order, base).sort().values
        # Equal n-grams meet at the first place that they have in the sorted reference.
        allowed = torch.zeros_like(theirs, dtype=torch.int32)
        allowed.scatter_add_(1, torch.searchsorted(theirs, theirs), (theirs != NO_NGRAM).int())
        places = torch.searchsorted(theirs, ours.flatten(1))
        found = theirs.gather(1, places).view_as(ours) == ours
        said = allowed.new_zeros(*ours.shape[:2], theirs.shape[1])
        said.scatter_add_(2, places.view_as(ours), found.int())
        shared.append(torch.minimum(said, allowed[:, None]).sum(-1))
    return torch.stack(shared, dim=-1).transpose(0, 1).reshape(*tokens.shape[:-1], ORDERS)


def compiled_matches(tokens: Tensor, references: Tensor) -> Tensor:
    """`matches` for tensors on a CPU, where a loop is much faster than sorting."""
    from tcup.latent.kernels import count_matches  # Here, so that other stages do not load Numba.

    said, used = tokens.flatten(0, -3).contiguous(), references.new_zeros(references.shape[1])
    shared = said.new_zeros(*said.shape[:2], ORDERS)
    count_matches(said.numpy(), references.contiguous().numpy(), used.numpy(), shared.numpy())
    return shared.view(*tokens.shape[:-1], ORDERS)


def overlap(tokens: Tensor, references: Tensor, base: int, dtype: torch.dtype) -> Tensor:
    """[..., turns] the F1 of each row's n-grams against its turn's reference, averaged over n from 1 to 4."""
    both = (ngram_counts(tokens) + ngram_counts(references)).clamp_min(1)
    shared = matches(tokens, references, base) if tokens.is_cuda else compiled_matches(tokens, references)
    return (2 * shared.to(dtype) / both).mean(-1)


def repeats(tokens: Tensor, order: int, base: int) -> Tensor:
    """[...] how many of a row's n-grams it has said before."""
    codes = ngram_codes(tokens, order, base).sort().values
    return ((codes[..., 1:] == codes[..., :-1]) & (codes[..., 1:] != NO_NGRAM)).sum(-1)


_MEMORY_TURNS = 7_000
"""How many responses the counts of recent trigrams reach back: about one test split."""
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
        # In fp32, the sum's last bit could depend on the padding, and so on the pack's other trials.
        total = (new * known).sum(-1, dtype=torch.float64).to(new.dtype)
        return total / ((tokens != PAD).sum(-1) - 2).clamp_min(1)

    def remember(self, tokens: Tensor, responses: int, workers: Workers) -> None:
        """`responses` is how many each trial gave, over all workers."""
        places, known = self._look_up(tokens)
        uses = torch.zeros_like(self.recent).scatter_add_(1, places, known.flatten(1).to(self.recent.dtype))
        self.recent = workers.all_reduce(uses).add_(self.recent, alpha=math.exp(-responses / _MEMORY_TURNS))


class Rewards:
    """Reads decoded responses: their key placeholders, and what their language earns."""

    def __init__(
        self,
        settings: PerTrial,
        data: Dataset,
        vocabulary: Vocabulary,
        rules: Rules,
        user_reward: UserReward | None,
    ) -> None:
        self.settings, self.vocabulary, self.user_reward = settings, vocabulary, user_reward
        self.words = len(vocabulary)
        weights = settings["variety_weight"]
        self.human = data.tokens[1::2].long().masked_fill(data.tokens[1::2] == END, PAD)
        rewarded = self.human if settings.uses("variety_weight") else self.human[:0]
        self.novelty = Novelty(rewarded, len(weights), weights.dtype)
        # A byte for each key tag and one for any of them, so that one sum over a response counts eight.
        tags = range(len(rules.keys))
        counters = np.zeros((self.words, round_up(len(tags) + 1, 8)), np.uint8)
        for word, bits in enumerate(map(rules.key_bits, vocabulary.words)):
            counters[word, : len(tags) + 1] = [*(bits >> tag & 1 for tag in tags), bool(bits)]
        self._counters = torch.from_numpy(counters).view(torch.int64).to(data.device)
        self._bits = 1 << torch.arange(len(tags), device=data.device)

    def _placeholders(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """[..., tags] whether a response has each key tag, and [...] how many key placeholders it has."""
        counts = self._counters[tokens].sum(-2).view(torch.uint8)
        return counts[..., : len(self._bits)] > 0, counts[..., len(self._bits)].long()

    def bits(self, tokens: Tensor) -> Tensor:
        """The key placeholders of each response: all that Success depends on."""
        return (self._placeholders(tokens)[0] * self._bits).sum(-1)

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
        if self.user_reward:
            responses = [" ".join(self.vocabulary.decode(row)) for row in tokens.flatten(0, -2).tolist()]
            given = self.user_reward(responses, turns.expand_as(reward).flatten().tolist())
            reward += settings["reward_weight"] * torch.from_numpy(given).to(reward).view_as(reward)
        return reward

"""What a decoded response earns for its language, apart from the task."""

import numpy as np

from tcup.latent.dataset import Dataset
from tcup.latent.ngrams import ngrams, overlap, repeats
from tcup.latent.settings import ReinforceSettings
from tcup.nets.vocabulary import END, PAD, Vocabulary
from tcup.nets.workers import Workers
from tcup.scoring.multiwoz import key_bits

_MEMORY_TURNS = 7_000
"""How far back "of late" reaches: about one test split."""


class Novelty:
    """A count-based bonus. Only trigrams that people wrote twice or more earn it, so nonsense does not."""

    def __init__(self, human: np.ndarray) -> None:
        codes, counts = np.unique(ngrams(human, 3)[1], return_counts=True)
        self.codes = np.append(codes[counts > 1], np.iinfo(np.int64).max)
        self.recent = np.zeros(len(self.codes), np.float32)

    def _known(self, tokens: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows, codes = ngrams(tokens, 3)
        places = np.searchsorted(self.codes, codes)
        known = self.codes[places] == codes
        return rows[known], places[known]

    def __call__(self, tokens: np.ndarray) -> np.ndarray:
        """[rows] the mean over a row's trigrams of exp(-recent uses): the chance that each is new."""
        rows, places = self._known(tokens)
        trigrams = np.maximum((tokens != PAD).sum(1) - 2, 1)
        return np.bincount(rows, np.exp(-self.recent[places]), len(tokens)) / trigrams

    def remember(self, tokens: np.ndarray, workers: Workers) -> None:
        uses = np.bincount(self._known(tokens)[1], minlength=len(self.codes))
        summed = workers.total(np.append(uses, len(tokens)).astype(np.float32))
        self.recent = self.recent * np.exp(-summed[-1] / _MEMORY_TURNS) + summed[:-1]


class Rewards:
    def __init__(self, settings: ReinforceSettings, data: Dataset, vocabulary: Vocabulary) -> None:
        self.settings = settings
        self.word_bits = np.array([key_bits(word) for word in vocabulary.words], np.uint8)
        responses = data.host_tokens[1::2]
        self.human = np.where(responses == END, PAD, responses)
        self.novelty = Novelty(self.human if settings.variety_weight else self.human[:0])

    def bits(self, tokens: np.ndarray) -> np.ndarray:
        """[rows] the key placeholders of each response: all that Success depends on."""
        return np.bitwise_or.reduce(self.word_bits[tokens], axis=1)

    def language(self, tokens: np.ndarray, turns: np.ndarray) -> np.ndarray:
        """[rows] the weighted sum of the language rewards, for responses to these turns."""
        settings, human = self.settings, self.human[turns]
        reward = -settings.length_cost * np.abs((tokens != PAD).sum(1) - (human != PAD).sum(1))
        if settings.overlap_weight:
            reward += settings.overlap_weight * overlap(tokens, human)
        if settings.variety_weight:
            reward += settings.variety_weight * self.novelty(tokens)
        if settings.placeholder_cost:
            reward -= settings.placeholder_cost * _count(self.bits(tokens) & ~self.bits(human))
        if settings.repetition_cost:
            said_again = (self.word_bits[tokens] > 0).sum(1) - _count(self.bits(tokens))
            reward -= settings.repetition_cost * (repeats(tokens, 3) + said_again)
        return reward


def _count(bits: np.ndarray) -> np.ndarray:
    return np.unpackbits(bits[:, None], axis=1).sum(1, dtype=np.int64)

"""How varied, and how restrained, a set of treated responses is."""

import math
import operator
import re
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from tcup.scoring.multiwoz.normalisation import KEY_TAGS

_MSTTR_WINDOW = 50
_MARKS = re.compile(r"``|['.,?!)(%/\-_:;]")
_SPACES = re.compile(r"\s+")
_KEY_TAG = re.compile("|".join(KEY_TAGS))


class Richness:
    """Reads each distinct response once, and then measures any number of systems that say them."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}
        self._words: list[np.ndarray] = []
        self._key_tags: list[int] = []
        self._repeating: list[bool] = []

    def add(self, response: str) -> int:
        """Gives the number by which `measure` knows the response."""
        # A space at either end leaves an empty word, which the standard evaluator counts.
        words = _SPACES.sub(" ", _MARKS.sub("", response)).lower().split(" ")
        triples = set(zip(words, words[1:], words[2:], strict=False))
        numbers = [self._numbers.setdefault(word, len(self._numbers)) for word in words]
        self._words.append(np.array(numbers, np.int32))
        self._key_tags.append(len(_KEY_TAG.findall(response)))
        self._repeating.append(len(triples) < len(words) - 2 or any(a == b != "" for a, b in pairwise(words)))
        return len(self._words) - 1

    def measure(self, said: np.ndarray) -> dict[str, float]:
        """The standard evaluator's measures, then `key_placeholders` a turn and `repetition`.

        `repetition` is the percentage of responses with a word twice in a row, or a trigram twice.
        """
        text = np.concatenate([self._words[number] for number in said.tolist()])
        unigrams, size = np.bincount(text), len(self._numbers)

        numbers, times = np.unique(said, return_counts=True)
        distinct = numbers.tolist()
        rows = [self._words[number] for number in distinct]
        words = np.concatenate(rows).astype(np.int64)
        owner = np.repeat(np.arange(len(rows)), [len(row) for row in rows])
        pairs, within = words[:-1] * size + words[1:], owner[:-1] == owner[1:]
        bigrams, which = np.unique(pairs[within], return_inverse=True)
        uses = np.bincount(which, times[owner[1:][within]])
        trigrams = np.sort((pairs[:-1] * size + words[2:])[owner[:-2] == owner[2:]])
        return {
            "avg_length": len(text) / len(said),
            "entropy": _information(unigrams[unigrams > 0], len(text)) / len(text),
            "cond_entropy": _information(uses, unigrams[bigrams // size]) / len(text),
            "msttr": _msttr(text),
            "unigrams": int(np.count_nonzero(unigrams)),
            "bigrams": len(bigrams),
            "trigrams": int(np.count_nonzero(np.diff(trigrams, prepend=-1))),
            "key_placeholders": int(times @ [self._key_tags[number] for number in distinct]) / len(said),
            "repetition": 100 * int(times @ [self._repeating[number] for number in distinct]) / len(said),
        }


def richness(responses: Sequence[str]) -> dict[str, float]:
    reader = Richness()
    numbers = {response: reader.add(response) for response in dict.fromkeys(responses)}
    return reader.measure(np.array([numbers[response] for response in responses]))


def _information(counts: np.ndarray, out_of: np.ndarray | int) -> float:
    """In bits. The sum is exact, so it does not depend on how the words were numbered."""
    return math.fsum(map(operator.mul, counts.tolist(), map(math.log2, (out_of / counts).tolist())))


def _msttr(text: np.ndarray) -> float:
    """The mean share of distinct words in consecutive windows."""
    window = min(_MSTTR_WINDOW, len(text))
    windows = np.sort(text[: len(text) // window * window].reshape(-1, window))
    return (int(np.count_nonzero(np.diff(windows))) + len(windows)) / windows.size

"""How varied, and how restrained, a set of treated responses is."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from itertools import chain, pairwise

from tcup.scoring.multiwoz.normalisation import KEY_TAGS

_MSTTR_WINDOW = 50
_MARKS = re.compile(r"``|['.,?!)(%/\-_:;]")
_SPACES = re.compile(r"\s+")
_KEY_TAG = re.compile("|".join(KEY_TAGS))


def richness(responses: Sequence[str]) -> dict[str, float]:
    """The standard evaluator's measures, then `key_placeholders` a turn and `repetition`.

    `repetition` is the percentage of responses with a word twice in a row, or a trigram twice.
    """
    words_of: dict[str, list[str]] = {}
    bigrams: Counter[tuple[str, str]] = Counter()
    trigrams: set[tuple[str, str, str]] = set()
    key_tags = repeating = 0
    for response, times in Counter(responses).items():
        # A space at either end leaves an empty word, which the standard evaluator counts.
        words = words_of[response] = _SPACES.sub(" ", _MARKS.sub("", response)).lower().split(" ")
        pairs = list(pairwise(words))
        bigrams.update(pairs * times)
        triples = set(zip(words, words[1:], words[2:], strict=False))
        trigrams |= triples
        key_tags += times * len(_KEY_TAG.findall(response))
        repeating += times * (len(triples) < len(words) - 2 or any(a == b != "" for a, b in pairs))

    text = list(chain.from_iterable(map(words_of.__getitem__, responses)))
    unigrams = Counter(text)
    return {
        "avg_length": len(text) / len(responses),
        "entropy": math.fsum(n * math.log2(len(text) / n) for n in unigrams.values()) / len(text),
        "cond_entropy": math.fsum(n * math.log2(unigrams[h] / n) for (h, _), n in bigrams.items())
        / len(text),
        "msttr": _msttr(text),
        "unigrams": len(unigrams),
        "bigrams": len(bigrams),
        "trigrams": len(trigrams),
        "key_placeholders": key_tags / len(responses),
        "repetition": 100 * repeating / len(responses),
    }


def _msttr(text: list[str]) -> float:
    """The mean share of distinct words in consecutive windows."""
    window = min(_MSTTR_WINDOW, len(text))
    starts = range(0, len(text) - window + 1, window)
    return sum(len(set(text[start : start + window])) for start in starts) / (window * len(starts))

"""sacreBLEU's corpus score, from counts that add up over turns."""

from collections.abc import Sequence
from itertools import chain

import numpy as np
from sacrebleu.metrics.bleu import BLEU
from sacrebleu.tokenizers.tokenizer_13a import Tokenizer13a

ORDERS = 4
_tokenize = Tokenizer13a()


def bleu_tokens(text: str) -> str:
    """The tokens that BLEU compares, joined by spaces."""
    return _tokenize(text.rstrip())


def bleu_counts(hypotheses: Sequence[str], references: Sequence[str]) -> np.ndarray:
    """[turns, 10]: both lengths, then matches and n-grams of each order. Texts come from `bleu_tokens`."""
    turns = len(hypotheses)
    texts = [*hypotheses, *references]
    vocabulary: dict[str, int] = {}
    encoded = {
        text: [vocabulary.setdefault(word, len(vocabulary)) for word in text.split()] for text in set(texts)
    }
    rows = [encoded[text] for text in texts]
    lengths = np.fromiter(map(len, rows), np.int64, len(rows))
    words = np.fromiter(chain.from_iterable(rows), np.int64, lengths.sum())
    row_of_word = np.repeat(np.arange(len(rows)), lengths)
    ends = np.cumsum(lengths)[row_of_word]

    counts = np.zeros((turns, 2 + 2 * ORDERS), np.int64)
    counts[:, 0], counts[:, 1] = lengths[:turns], lengths[turns:]
    # An n-gram's number stands for its turn and its words. It grows by a word in each round, and only
    # those found on both sides can grow into a longer match.
    starts, grams = np.arange(len(words)), row_of_word % max(turns, 1)
    for order in range(ORDERS):
        fits = starts + order < ends[starts]
        starts = starts[fits]
        distinct, grams = np.unique(
            grams[fits] * len(vocabulary) + words[starts + order], return_inverse=True
        )
        said = row_of_word[starts] < turns
        matches = np.minimum(*(np.bincount(grams[side], minlength=len(distinct)) for side in (said, ~said)))
        turn_of_gram = np.zeros(len(distinct), np.int64)
        turn_of_gram[grams[said]] = row_of_word[starts[said]]
        counts[:, 2 + order] = np.bincount(turn_of_gram, matches, minlength=turns)
        counts[:, 2 + ORDERS + order] = np.maximum(lengths[:turns] - order, 0)
        shared = matches[grams] > 0
        starts, grams = starts[shared], grams[shared]
    return counts


def bleu_score(counts: np.ndarray) -> float:
    """From the sum of any rows of `bleu_counts`."""
    length, reference_length, *grams = map(int, counts)
    return BLEU.compute_bleu(
        grams[:ORDERS], grams[ORDERS:], length, reference_length, smooth_method="exp"
    ).score


def bleu_scores(counts: np.ndarray) -> np.ndarray:
    """`bleu_score` of each row, to within rounding."""
    lengths, reference_lengths, matches, ngrams = np.split(counts, [1, 2, 2 + ORDERS], axis=1)
    if not matches.all():  # Smoothing is left to sacreBLEU.
        return np.array([bleu_score(row) for row in counts])
    brevity = np.minimum(1 - reference_lengths / lengths, 0)[:, 0]
    return 100 * np.exp(brevity + np.log(matches / ngrams).mean(axis=1))

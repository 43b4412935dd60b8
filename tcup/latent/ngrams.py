"""N-gram arithmetic on whole batches of token rows, [rows, length] with PAD after each row's end."""

import numpy as np

from tcup.nets.vocabulary import PAD

ORDERS = 4
_CODE_BITS = 44
_MULTIPLIER = 2053
"""Codes are exact for up to 2,040 words. Beyond that two n-grams share one about once in 2**44."""


def ngrams(tokens: np.ndarray, order: int) -> tuple[np.ndarray, np.ndarray]:
    """The row and the code of each n-gram."""
    rows, starts = np.nonzero(tokens[:, order - 1 :] != PAD)
    codes = np.zeros(len(rows), np.int64)
    for offset in range(order):
        codes = (codes * _MULTIPLIER + tokens[rows, starts + offset]) & ((1 << _CODE_BITS) - 1)
    return rows, codes


def _counted(tokens: np.ndarray, order: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's distinct n-grams, as sorted keys with the row in the high bits, and their counts."""
    rows, codes = ngrams(tokens, order)
    return np.unique(rows << _CODE_BITS | codes, return_counts=True)


def overlap(tokens: np.ndarray, references: np.ndarray) -> np.ndarray:
    """[rows] the F1 of each row's n-grams against its reference's, averaged over n from 1 to 4."""
    total = np.zeros(len(tokens))
    lengths = np.stack([(tokens != PAD).sum(1), (references != PAD).sum(1)])
    for order in range(1, ORDERS + 1):
        (keys, counts), (reference_keys, reference_counts) = (
            _counted(tokens, order),
            _counted(references, order),
        )
        shared, ours, theirs = np.intersect1d(keys, reference_keys, assume_unique=True, return_indices=True)
        matches = np.bincount(
            shared >> _CODE_BITS, np.minimum(counts[ours], reference_counts[theirs]), len(tokens)
        )
        total += 2 * matches / np.maximum((lengths - order + 1).clip(0).sum(0), 1)
    return total / ORDERS


def repeats(tokens: np.ndarray, order: int) -> np.ndarray:
    """[rows] how many of a row's n-grams it has said before."""
    keys, counts = _counted(tokens, order)
    return np.bincount(keys >> _CODE_BITS, counts - 1, len(tokens))

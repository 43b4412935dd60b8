from math import log2

import numpy as np
import pytest

from tcup.scoring import scorer
from tcup.scoring.multiwoz.normalisation import KEY_TAGS


def richness(responses):
    return scorer.richness(responses, KEY_TAGS)


def test_richness_worked_by_hand():
    # The words: name is it | name is it | it it ""
    assert richness(["NAME is it.", "NAME is it.", "it, it -"]) == pytest.approx(
        {
            "avg_length": 3,
            "entropy": (4 * log2(9 / 2) + 4 * log2(9 / 4) + log2(9)) / 9,
            "cond_entropy": 2 * log2(4) / 9,
            "msttr": 4 / 9,
            "unigrams": 4,
            "bigrams": 4,
            "trigrams": 2,
            "key_placeholders": 2 / 3,
            "repetition": 100 / 3,
            "effective_responses": (3 / 2) ** (2 / 3) * 3 ** (1 / 3),
        }
    )


def test_msttr_drops_the_last_partial_window():
    assert richness(["a b"] * 25 + ["c"] * 50 + ["d e f"])["msttr"] == pytest.approx((2 + 1) / 100)


def test_a_response_that_is_added_twice_is_still_one_response():
    reader = scorer.Richness(KEY_TAGS)
    said = np.array([reader.add(text) for text in ("at TIME", "at TIME", "bye", "bye")])
    assert reader.measure(said)["effective_responses"] == pytest.approx(2)


def test_a_loop_counts_as_repetition():
    assert richness(["call PHONE now or call PHONE now", "call PHONE or call PHONE"])["repetition"] == 50

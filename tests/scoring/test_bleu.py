import numpy as np
import pytest
import sacrebleu
from hypothesis import given
from hypothesis import strategies as st

from tcup.scoring.bleu import bleu_counts, bleu_score, bleu_scores, bleu_tokens

TEXTS = st.lists(st.sampled_from(["a", "a", "b", "b.", "1,5", "NAME"]), max_size=9).map(" ".join)


@given(st.lists(st.tuples(TEXTS, TEXTS), min_size=1, max_size=6))
def test_counts_and_score_are_sacrebleus(pairs):
    hypotheses, references = zip(*pairs, strict=True)
    counts = bleu_counts([*map(bleu_tokens, hypotheses)], [*map(bleu_tokens, references)])
    assert bleu_score(counts.sum(axis=0)) == pytest.approx(
        sacrebleu.corpus_bleu(hypotheses, [references]).score
    )
    for row, (hypothesis, reference) in zip(counts.tolist(), pairs, strict=True):
        alone = sacrebleu.corpus_bleu([hypothesis], [[reference]])
        assert row == [alone.sys_len, alone.ref_len, *alone.counts, *alone.totals]


@pytest.mark.parametrize("fewest", [0, 1])
def test_many_scores_at_once_are_sacrebleus(fewest):
    counts = np.array(
        [[90, 100, 60, 30, 9, fewest, 90, 80, 70, 60], [120, 100, 70, 40, 20, 5, 120, 110, 100, 90]]
    )
    assert bleu_scores(counts) == pytest.approx([bleu_score(row) for row in counts], rel=1e-12)

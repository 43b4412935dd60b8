import numpy as np
import pytest
from scipy import stats

from tcup.analysis.statistics import intervals, margin, ties
from tcup.analysis.variants import caveat, summarise
from tcup.protocol.resamples import Resamples, resample
from tcup.protocol.trainable import Breakdown


def test_an_interval_is_cut_at_its_metrics_bounds():
    runs = [{"share": value, "other": value} for value in (90, 99, 96)]
    found, whole = (
        summarise(runs, {"share": (0, 100)}),
        stats.ttest_1samp([90, 99, 96], 0).confidence_interval(),
    )
    assert found["share"] == {
        "mean": 95,
        "low": pytest.approx(whole.low),
        "high": 100,
        "std": pytest.approx(21**0.5),
    }
    assert found["other"]["high"] == pytest.approx(whole.high)
    assert (margin(found["share"]), margin(found["other"])) == (None, pytest.approx(whole.high - 95))


def test_a_metric_that_one_run_lacks_has_no_mean():
    assert summarise([{"a": 1, "b": 1}, {"a": 3, "b": None}, {"a": 2}])["b"]["mean"] is None


def test_two_seeds_get_a_caveat_also_when_only_two_are_paired():
    assert "Two seeds" in caveat([[0, 1, 2], [0, 1]])
    assert "Two seeds" in caveat([[0, 1, 2]], baseline=[1, 2, 3])
    assert not caveat([[0, 1, 2], [0], []], baseline=[0, 1, 2])


def successes(right):
    counts = np.column_stack([np.ones(len(right)), right])
    return resample(Breakdown(counts, lambda totals: {"success": totals[1] / totals[0]}))


def test_an_interval_agrees_with_the_binomial():
    found = intervals(successes(np.arange(1000) < 800))["success"]
    assert [found["low"], found["high"]] == pytest.approx(
        stats.binom.ppf([0.025, 0.975], 1000, 0.8) / 1000, abs=0.004
    )


def test_ties_are_paired_by_dialogue():
    dialogues = np.arange(1000)
    # The last two score alike and their intervals overlap the first's, but only one fails the same dialogues.
    first, nested, shifted = dialogues < 800, dialogues < 785, dialogues >= 215
    found = ties(
        [successes(first), successes(nested), None, successes(shifted), successes(first)], ["success"]
    )
    assert found == [[3, 4], [3], None, [0, 1, 4], [0, 3]]
    assert ties([successes(first)] * 2, ["success", "trigrams"]) == [[1], [0]]
    assert ties([successes(first)] * 2, ["trigrams"]) == [None, None]


def test_ties_agree_with_trying_every_pair():
    generator = np.random.default_rng(0)
    draws = generator.normal(size=(30, 2, 1000)).round(1) + generator.uniform(0, 8, size=(30, 2, 1)).round(1)
    differences = draws[:, None] - draws[None]
    tied = (np.minimum((differences >= 0).sum(-1), (differences <= 0).sum(-1)) > 25).all(-1)
    found = ties([Resamples(metrics={"a": a.tolist(), "b": b.tolist()}) for a, b in draws], "ab")
    assert found == [[j for j in range(30) if tied[i, j] and i != j] for i in range(30)]
    assert 0 < sum(map(len, found)) < 30 * 29

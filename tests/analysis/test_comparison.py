import pytest
from scipy import stats

from tcup.analysis.statistics import margin
from tcup.analysis.variants import caveat, summarise


def test_an_interval_is_cut_at_its_metrics_bounds():
    runs = [{"share": value, "other": value} for value in (90, 99, 96)]
    found, whole = (
        summarise(runs, {"share": (0, 100)}),
        stats.ttest_1samp([90, 99, 96], 0).confidence_interval(),
    )
    assert found["share"] == {"mean": 95, "low": pytest.approx(whole.low), "high": 100}
    assert found["other"]["high"] == pytest.approx(whole.high)
    assert (margin(found["share"]), margin(found["other"])) == (None, pytest.approx(whole.high - 95))


def test_two_seeds_get_a_caveat_also_when_only_two_are_paired():
    assert "Two seeds" in caveat([[0, 1, 2], [0, 1]])
    assert "Two seeds" in caveat([[0, 1, 2]], baseline=[1, 2, 3])
    assert not caveat([[0, 1, 2], [0], []], baseline=[0, 1, 2])

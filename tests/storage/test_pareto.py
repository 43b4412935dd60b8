import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tcup.storage import pareto
from tcup.storage.schema import Report

clouds = st.integers(1, 4).flatmap(lambda k: st.lists(st.tuples(*[st.integers(-1, 4)] * k), max_size=12))


def covers(a, b):
    return all(x >= y for x, y in zip(a, b, strict=True))


@given(clouds)
def test_the_front_is_what_comparing_every_pair_leaves(points):
    expected = {p for p in points if not any(covers(q, p) and q != p for q in points)}
    front = pareto.non_dominated(points)
    assert front == [points.index(point) for point in sorted(expected, reverse=True)]


@given(clouds.filter(bool))
def test_the_hypervolume_is_the_number_of_dominated_unit_cells(points):
    cells = itertools.product(range(1, 5), repeat=len(points[0]))
    expected = sum(any(covers(point, cell) for point in points) for cell in cells)
    assert pareto.hypervolume(points, [0] * len(points[0])) == expected


def test_a_minimised_objective_counts_downwards_and_its_floor_is_a_ceiling():
    objectives = {"success": "max", "cost": "min"}
    metrics = {"success": 80, "cost": 3}
    assert pareto.to_point(metrics, objectives) == (80, -3)
    assert pareto.shortfalls(metrics, {"success": 85, "cost": 4}, objectives) == {"success": 5, "cost": -1}


def test_the_best_go_by_rank_and_then_farthest_first():
    points = [(1, 1), (10, 0), (9, 1.5), (5, 5), (0, 10), (4, 4)]
    assert pareto.best_of(points, 3) == [1, 4, 3]
    assert pareto.best_of(points, 5) == [1, 2, 3, 4, 5]


def test_the_hypervolume_of_a_large_front_over_many_objectives_is_close_to_the_exact_one():
    import moocore
    import numpy as np

    points = np.random.default_rng(0).dirichlet([4] * 8, 50)
    exact = moocore.hypervolume(points, [0] * 8, maximise=True)
    below = [-1] + [9] * 7
    assert pareto.hypervolume([*points.tolist(), below], [0] * 8) == pytest.approx(exact, rel=0.02)


@given(
    st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4), st.booleans()), max_size=12), st.integers(0, 12)
)
def test_the_archive_gives_the_front_of_the_kind_that_violates_least_in_any_batches(scores, split):
    reports = [
        Report(step=step, metrics={"a": a, "cost": -b, "audit_flags": flagged}, time=0, seconds=0)
        for step, (a, b, flagged) in enumerate(scores)
    ]
    archive = pareto.ParetoArchive({"a": "max", "cost": "min"}, {"cost": -2}, reports[:split])
    for report in reports[split:]:
        kept = archive.would_keep(report)
        archive.add([report])
        assert kept == (report in archive.members)
    least = min(((flagged, b < 2) for _, b, flagged in scores), default=None)
    kind = {(a, b) for a, b, flagged in scores if (flagged, b < 2) == least}
    expected = sorted((p for p in kind if not any(covers(q, p) and q != p for q in kind)), reverse=True)
    assert [each.step for each in archive.front()] == [scores.index((*p, least[0])) for p in expected]
    assert (archive.hypervolume({"a": -1, "cost": 1}) > 0) == (least == (False, False))

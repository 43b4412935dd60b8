import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tcup.search.halving import passes, rung_points
from tcup.spec.options import Halving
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


def test_halving_passes_the_better_half_once_there_are_peers():
    halving, peers = Halving(), [(1, 1), (3, 3), (5, 5)]
    assert passes(halving, (4, 4), peers)
    assert passes(halving, (0, 9), peers)
    assert not passes(halving, (2, 2), peers)
    assert passes(halving, (0, 0), peers[:2])


def test_a_rung_is_the_first_report_at_or_past_its_share_of_the_steps():
    reports = [Report(step=step, metrics={"x": step}, time=0, seconds=0) for step in (2, 4, 6, 8)]
    assert rung_points(Halving(), reports, 12, {"x": "max"}) == [(4, (4,)), (6, (6,))]
    assert rung_points(Halving(), reports[:2], 12, {"x": "max"}) == [(4, (4,))]


def test_the_hypervolume_of_a_large_front_over_many_objectives_is_close_to_the_exact_one():
    import moocore
    import numpy as np

    points = np.random.default_rng(0).dirichlet([4] * 8, 50)
    exact = moocore.hypervolume(points, [0] * 8, maximise=True)
    below = [-1] + [9] * 7
    assert pareto.hypervolume([*points.tolist(), below], [0] * 8) == pytest.approx(exact, rel=0.02)

import numpy as np
import pytest

from tcup.search.credit import by_credit

NONE = np.full(2, -np.inf)
POINTS = np.array([[9, 1], [8, 5], [7.9, 5.1], [2, 9], [7, 4], [1, 1]], dtype=float)


def test_the_front_goes_first_by_the_area_that_each_point_alone_adds():
    # From the origin, the four add 1, 0.4, 0.59 and 7.8.
    assert by_credit(POINTS, NONE, np.zeros(2)) == ([3, 0, 2, 1, 4, 5], 4)


def test_what_misses_a_floor_goes_last_and_the_nearest_miss_first():
    floors = np.array([7, 2.0])
    assert by_credit(POINTS, floors, floors) == ([1, 2, 4, 0, 3, 5], 2)


@pytest.mark.parametrize("objectives", [1, 3, 6])
def test_any_number_of_objectives(objectives):
    points = np.random.default_rng(0).random((200, objectives))
    unlimited = np.full(objectives, -np.inf)
    order, size = by_credit(points, unlimited, unlimited)
    front = {index for index, point in enumerate(points) if not (points > point).all(axis=1).any()}
    assert set(order[:size]) == front
    assert sorted(order) == list(range(200))

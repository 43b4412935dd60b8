import random

from tcup.search.history import History, Result


def history(floors=None):
    return History({"success": "max", "bleu": "max"}, floors or {}, {}, random.Random(0))


def test_a_trial_is_observed_at_each_checkpoint_on_the_front_or_else_at_its_best():
    told = history()
    told.add(Result({"n": 0}, [(10, 9), (5, 5), (90, 2)]))
    told.add(Result({"n": 1}, [(8, 7), (9, 8)]))
    assert sorted((each.params["n"], each.point) for each in told.digest(10)) == [
        (0, (10, 9)),
        (0, (90, 2)),
        (1, (9, 8)),
    ]
    assert [each.params["n"] for each in told.digest(10, repeats=False)] == [0, 1]


def test_it_stays_small_and_never_loses_the_front():
    rng, told, points = random.Random(1), history(), []
    for number in range(2000):
        across = rng.random()
        points.append((across, 1 - across - 0.2 * rng.random()))
        told.add(Result({"n": number}, [points[-1]]))
        if number % 100 == 99:
            assert len(told.digest(20)) == 20
    front = {n for n, (x, y) in enumerate(points) if not any(a > x and b > y for a, b in points)}
    assert len(front) > 20
    assert front <= {result.params["n"] for result in told.results}
    assert len(told.results) <= len(front) + 20


def test_a_trial_that_did_not_finish_is_worse_than_one_that_misses_the_floor():
    told = history({"bleu": 12})
    for _ in range(50):
        told.add(Result({"finished": False}, []))
    told.add(Result({"finished": True}, [(40, 3), (50, 2)]))
    best, *rest = told.digest(100)
    assert best == ({"finished": True}, (40, 3))
    assert len(rest) == 4
    assert all(told.shortfalls(each.point)["1"] > told.shortfalls(best.point)["1"] == 9 for each in rest)

import itertools

from tcup.search.stopping import Stagnation


def counts(search, outcomes):
    stagnation, found = Stagnation(), []
    for trial, outcome in zip(search.ask(len(outcomes)), outcomes, strict=True):
        search.finish(trial, *outcome)
        stagnation.tell(trial, search.snapshot)
        found.append(stagnation.trials)
    return found


def test_it_counts_the_trials_since_the_front_last_grew_in_whatever_order_they_end(bench):
    search = bench()
    outcomes = [[[(50, 10)]], [[(50, 10)]], [[(99, 99)], "failed"], [[(9, 11), (1, 1)]], [[(40, 9)]]]
    assert counts(search, outcomes) == [0, 1, 2, 0, 1]
    for order in itertools.permutations(search.snapshot.trials.values()):
        stagnation = Stagnation()
        for trial in order:
            stagnation.tell(trial, search.snapshot)
        assert stagnation.trials == 1


def test_once_a_point_meets_the_floors_only_such_points_count(bench):
    outcomes = [[[(50, 5)]], [[(60, 5)]], [[(10, 12)]], [[(99, 11)]]]
    assert counts(bench("floors={bleu: 12}"), outcomes) == [0, 0, 0, 1]

import itertools

import pytest

import tcup
from tcup.search.stopping import Stagnation


def counts(search, outcomes):
    stagnation, found = Stagnation(search.state.config), []
    for trial, outcome in zip(search.ask(len(outcomes)), outcomes, strict=True):
        search.finish(trial, *outcome)
        stagnation.tell(trial, search.state)
        found.append(stagnation.trials)
    return found


def test_it_counts_the_trials_since_the_front_last_grew_in_whatever_order_they_end(bench):
    search = bench()
    outcomes = [[[(50, 10)]], [[(50, 10)]], [[(99, 99)], "failed"], [[(9, 11), (1, 1)]], [[(40, 9)]]]
    assert counts(search, outcomes) == [0, 1, 2, 0, 1]
    for order in itertools.permutations(search.state.trials.values()):
        stagnation = Stagnation(search.state.config)
        for trial in order:
            stagnation.tell(trial, search.state)
        assert stagnation.trials == 1


def test_once_a_point_meets_the_floors_only_such_points_count(bench):
    outcomes = [[[(50, 5)]], [[(60, 5)]], [[(10, 12)]], [[(99, 11)]]]
    assert counts(bench("floors={bleu: 12}"), outcomes) == [0, 0, 0, 1]


@pytest.fixture
def sweep(toy, tmp_path):
    def run(*overrides, **options):
        settings = ["resources.launcher=local", "tracking=false", "sl.epochs=1", "rl.epochs=1", *overrides]
        status = tcup.run_sweep(toy, out=tmp_path / "sweep", overrides=settings, **options)
        return len(status["trials"]), status["stopped_by"]

    return run


def test_a_sweep_ends_when_the_front_stands_still_and_goes_on_with_more_patience(sweep):
    same = ("rl.script=[[90, 90]]", "trials=null")
    assert sweep(*same, "stop_after=3") == (4, "stop_after")
    assert sweep(*same, "stop_after=3") == (4, "stop_after")
    assert sweep(*same, "stop_after=20") == (21, "stop_after")
    assert sweep(*same, "trials=22") == (22, "trials")
    wider = "rl.replay_fraction={uniform: [0, 1], default: 0.3}"
    assert sweep(*same, "stop_after=3", wider, revise=True) == (25, "stop_after")


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [(["time_budget=1e-9"], "time_budget"), (["rl.kl_weight=0", "rl.replay_fraction=0"], "space")],
)
def test_status_names_the_other_causes(sweep, overrides, cause):
    assert sweep(*overrides)[1] == cause

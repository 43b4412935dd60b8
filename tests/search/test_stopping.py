import itertools

import pytest
from stepping import scripted, statuses

import tcup
from tcup.search.stopping import PlateauStopper, passes, rung_points
from tcup.spec.options import Halving
from tcup.storage.schema import Report


def counts(search, outcomes):
    stopper, found = PlateauStopper(search.state), []
    for trial, outcome in zip(search.ask(len(outcomes)), outcomes, strict=True):
        search.finish(trial, *outcome)
        stopper.tell(trial)
        found.append(stopper.trials_without_progress())
    return found


def test_it_counts_the_trials_since_the_front_last_grew_in_whatever_order_they_end(bench):
    search = bench()
    outcomes = [[[(50, 10)]], [[(50, 10)]], [[(99, 99)], "failed"], [[(9, 11), (1, 1)]], [[(40, 9)]]]
    assert counts(search, outcomes) == [0, 1, 2, 0, 1]
    for order in itertools.permutations(search.state.trials.values()):
        stopper = PlateauStopper(search.state)
        for trial in order:
            stopper.tell(trial)
        assert stopper.trials_without_progress() == 1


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
    same = ("rl.script=[[90, 90]]", "trials=null", "resources.pack=1")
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


def test_a_flagged_checkpoint_is_no_progress(bench):
    assert counts(bench(), [[[(50, 5)]], [[(99, 99, 1)]], [[(51, 5)]]]) == [0, 1, 0]


def test_halving_passes_the_better_half_once_there_are_peers():
    halving, peers = Halving(), [(0, 1, 1), (0, 3, 3), (0, 5, 5)]
    assert passes(halving, (0, 4, 4), peers)
    assert passes(halving, (0, 0, 9), peers)
    assert not passes(halving, (0, 2, 2), peers)
    assert passes(halving, (0, 0, 0), peers[:2])


def test_halving_ranks_a_violated_constraint_below_any_score():
    assert not passes(Halving(), (2, 99, 99), [(0, 1, 1), (0, 3, 3), (0, 5, 5)])
    assert passes(Halving(), (0, 0, 0), [(1, 9, 9), (2, 9, 9), (0, 5, 5)])


def test_a_rung_is_the_first_report_at_or_past_its_share_of_the_steps(bench):
    config = bench("objectives={x: max}", "floors={x: 5}").state.config
    reports = [Report(step=step, metrics={"x": step}, time=0, seconds=0) for step in (2, 4, 6, 8)]
    assert rung_points(Halving(), reports, 12, config) == [(4, (1, 4)), (6, (0, 6))]
    assert rung_points(Halving(), reports[:2], 12, config) == [(4, (1, 4))]


def test_a_stage_that_falls_behind_is_pruned_at_its_rung_and_a_shared_one_never(run_here, sweep_here):
    state = sweep_here("early_stopping=true", *scripted(*([[n, n]] * 4 for n in (50, 60, 70, 10, 80))))
    assert statuses(state) == ["complete", "complete", "complete", "pruned", "complete"]
    assert [len(state.current(trial).reports) for trial in state.trials.values()] == [4, 4, 4, 1, 4]
    jobs = []
    run_here("early_stopping=true", out="fresh", script=lambda each: jobs.append(each.next_job(slots=1)))
    assert jobs[0].halving is None

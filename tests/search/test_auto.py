"""`sampler: auto`: priors, costs, branches, curves and repeats."""

import math
import statistics
from collections import Counter

import pytest
from stepping import run_next, run_the_rest

import tcup
from tcup.errors import InputError
from tcup.search import repeats
from tcup.spec.loading import load_spec

QUICK = ("sl.epochs=1", "rl.epochs=1")


@pytest.fixture
def noisy(toy):
    return toy.with_name("noisy.yaml")


def bowl(rl):
    height = 90 - 5 * (math.log10(rl["kl_weight"]) + 1.5) ** 2 - 50 * (rl["replay_fraction"] - 0.8) ** 2
    return ([(height, height)],)


def test_it_starts_near_the_default_and_leaves_a_bad_one(bench):
    def replays(default):
        runs = [
            bench(f"seed={seed}", f"rl.replay_fraction.default={default}").run(bowl, 24, 1)
            for seed in range(3)
        ]
        return [
            statistics.median(rl["replay_fraction"] for run in runs for rl in run[part])
            for part in (slice(2, 6), slice(16, 24))
        ]

    (early_bad, late_bad), (early_good, _) = replays(0.05), replays(0.8)
    assert early_bad < early_good - 0.2
    assert late_bad == pytest.approx(0.8, abs=0.1)


def test_only_a_default_that_trials_have_beaten_loses_its_pull(bench):
    def trust(replay, kl):
        search = bench(f"rl.replay_fraction.default={replay}", f"rl.kl_weight.default={kl}")
        search.run(bowl, 14, 1)
        return search.search._auto._trust[0]

    assert trust(0.05, 0.001) < 0.1 and trust(0.8, 0.0316) >= 0.5


def test_a_pack_of_256_has_no_two_alike_and_spreads_along_the_front(bench):
    def line(rl):
        return (
            [
                (
                    100 * rl["replay_fraction"] - abs(math.log10(rl["kl_weight"]) + 2),
                    20 - 20 * rl["replay_fraction"],
                )
            ],
        )

    search = bench()
    search.run(line, rounds=1, size=32)
    pack = [trial.settings["rl"] for trial in search.ask(256)]
    counts = Counter(int(rl["replay_fraction"] / 0.9 * 3.999) for rl in pack)
    assert min(counts[quarter] for quarter in range(4)) > 20


def test_a_pruned_trial_teaches_by_its_scores_and_is_no_failure(bench):
    def outcome(rl):
        return [(100 * rl["replay_fraction"], 10)], "pruned"

    assert statistics.median(rl["replay_fraction"] for rl in bench().run(outcome, 16, 1)[8:]) > 0.8


def test_it_does_not_keep_trying_where_trials_are_pruned_before_it_can_learn(bench):
    search, pruned = bench(), []
    for _ in range(40):
        [trial] = search.ask(1)
        pruned.append(trial.settings["rl"]["replay_fraction"] > 0.3)
        scores = [(80 + step, 18 - step / 4) for step in range(8)]
        search.finish(trial, scores[:1] if pruned[-1] else scores, "pruned" if pruned[-1] else "complete", 8)
    assert statistics.fmean(pruned[15:]) < 1 / 3, "half of what random search would waste"


def test_a_losing_branch_gets_a_fair_trial_and_then_few(sweep_here):
    state = sweep_here("trials=19", "sl.latent.categorical.variables=1", "objectives={bleu: max}", *QUICK)
    families = Counter(trial.params["sl.latent"] for trial in state.trials.values())
    assert 3 <= families["categorical"] <= 6


def test_a_costly_parent_is_shared_and_a_new_one_is_trained_when_it_matters(sweep_here, noisy):
    state = sweep_here("a.width={uniform: [0, 5], default: 3}", "a.pause=0.8", "trials=19", spec=noisy)
    widths = {trial.params["a.width"] for trial in state.trials.values()}
    assert state.trials[1].params["a.width"] == 3, "the one worker is busy with the first parent"
    assert 1 < len(widths) <= 9
    assert min(abs(width - 0.5) for width in widths) < 1


@pytest.mark.parametrize("keep", ["stage", "front"])
def test_the_leaders_run_again_on_their_parent_and_pick_is_not_fooled(sweep_here, noisy, tmp_path, keep):
    state = sweep_here("b.noise=0.01", "b.jackpot=0.2", "start=[{b.x: 0.2}]", f"keep={keep}", spec=noisy)
    again = [trial for trial in state.trials.values() if trial.chosen_by == "repeat"]
    assert [trial.id for trial in again] == [36, 37, 38, 39]
    for trial in again:
        first = state.trials[trial.repeats]
        assert (trial.settings, trial.stages[0]) == (first.settings, first.stages[0])
        assert trial.seed != first.seed
        assert trial.stage_seed(1) != first.stage_seed(1)
    assert [state.params(each)["b.x"] for each in state.front()] == [0.2]
    picked = tcup.pick(tmp_path / "sweep", tmp_path / "model", best="score", trainable="noisy:TRAINABLE")
    assert picked["params"]["b.x"] == pytest.approx(0.7, abs=0.15)
    assert picked["over_seeds"]["seeds"] > 1


def test_one_repeat_shows_that_seeds_change_nothing(sweep_here, noisy):
    chosen_by = Counter(trial.chosen_by for trial in sweep_here(spec=noisy).trials.values())
    assert chosen_by["repeat"] == 1
    assert chosen_by["auto"] >= 30


def test_a_search_that_is_cut_off_among_its_repeats_loses_and_doubles_none(run_here, noisy):
    def cut_off(scheduler):
        while len(scheduler.view.trials) < 37:
            run_next(scheduler)
        scheduler.next_job(1)

    before = run_here("b.noise=0.01", spec=noisy, script=cut_off).storage.read()
    after = run_here("b.noise=0.01", spec=noisy, script=run_the_rest).storage.read()
    assert all(after.trials[number] == trial for number, trial in before.trials.items())
    assert (
        len({trial.stages[-1] for trial in after.trials.values() if after.status(trial) == "complete"}) == 40
    )
    assert sum(trial.repeats is not None for trial in after.trials.values()) == 4


def test_repeats_begin_in_the_last_tenth_of_a_time_budget(toy):
    spec = load_spec(toy, ["time_budget=100", "trials=null"])
    assert [repeats.is_due(spec, 50, 50, seconds) for seconds in (85, 95)] == [False, True]
    assert not repeats.is_due(spec, 10, 10, 95)
    assert not repeats.is_due(spec.changed(["sampler=tpe"]), 50, 50, 95)


def test_a_stored_sweep_keeps_its_sampler_unless_the_spec_names_another(sweep_here):
    sweep_here("sampler=tpe", "trials=8", *QUICK)
    assert sweep_here("trials=9", *QUICK).trials[8].chosen_by == "tpe"
    assert sweep_here("trials=10", "rl.epochs=2", "sl.epochs=1", revise=True).config.spec["sampler"] == "tpe"
    with pytest.raises(InputError, match=r'sampler: "tpe" -> "auto"'):
        sweep_here("sampler=auto", "trials=12", "rl.epochs=2", "sl.epochs=1")
    switched = sweep_here("sampler=auto", "trials=12", "rl.epochs=2", "sl.epochs=1", revise=True)
    assert switched.trials[11].chosen_by == "auto"


def test_a_space_that_is_too_wide_for_a_gaussian_process_gets_tpe(bench):
    scripts = ", ".join(f"[[{number}, 1]]" for number in range(70))
    search = bench(f"rl.script={{choice: [{scripts}]}}")
    search.run(bowl, rounds=1, size=8)
    assert search.search.ask(8, lambda _: True)[1] == "tpe"

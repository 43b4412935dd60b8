"""Which trials a sweep tries, with the stages run in this process."""

import json

import pytest
from stepping import statuses

from tcup.search import auto, searcher
from tcup.search.study import SAMPLERS
from tcup.spec.loading import built_in_spaces, load_spec

SMALL_GRID = ("rl.kl_weight={choice: [0.001, 0.01]}", "rl.replay_fraction=0.3")


QUICK = ("sl.epochs=1", "rl.epochs=1")


def configurations(state):
    return [json.dumps(trial.settings) for trial in state.trials.values()]


def test_the_defaults_go_first_then_the_starting_points_then_the_other_branch(sweep_here):
    trials = sweep_here("trials=3", "start=[{rl: {kl_weight: 5}}]").trials.values()
    assert [(t.settings["sl"]["latent"]["kind"], t.settings["rl"]["kl_weight"]) for t in trials] == [
        ("gaussian", 0.003),
        ("gaussian", 5),
        ("categorical", 0.003),
    ]


@pytest.mark.parametrize("sampler", ["auto", "tpe", "gp", "nsga2", "random"])
def test_more_trials_extend_a_finished_sweep_and_repeat_nothing(sweep_here, sampler):
    settings = (f"sampler={sampler}", "start=[{rl.kl_weight: 0.05}]", "floors={bleu: 4}", *QUICK)
    first, total = (17, 20) if sampler == "nsga2" else (6, 10)
    before = sweep_here(f"trials={first}", *settings)
    after = sweep_here(f"trials={total}", *settings)
    assert statuses(after) == ["complete"] * total
    assert len(set(configurations(after))) == total
    assert all(after.trials[number] == trial for number, trial in before.trials.items())
    assert all(after.stages[key] == run for key, run in before.stages.items())


@pytest.mark.parametrize("sampler", ["grid", "tpe", "auto"])
def test_a_finite_space_is_covered_once_and_then_the_sweep_ends(sweep_here, sampler):
    found = configurations(sweep_here(f"sampler={sampler}", "trials=20", *SMALL_GRID, *QUICK))
    assert len(found) == len(set(found)) == 6


def test_the_same_seed_gives_the_same_sweep(sweep_here):
    runs = [sweep_here("trials=10", f"seed={seed}", *QUICK, out=str(n)) for n, seed in enumerate((0, 0, 1))]
    assert configurations(runs[0]) == configurations(runs[1]) != configurations(runs[2])


def test_a_reused_sweep_ends_the_start_up(sweep_here, tmp_path):
    sweep_here("trials=8", *QUICK, out="first")
    taught = sweep_here("trials=4", "sl.epochs=1", "rl.epochs=2", reuse=[tmp_path / "first"])
    assert [trial.chosen_by for trial in taught.trials.values()] == ["default", "start", "auto", "auto"]


def test_a_large_grid_is_covered_once_across_a_resume(bench, monkeypatch):
    monkeypatch.setattr(searcher, "_SMALL_GRID", 10)
    grid = bench(
        "sampler=grid", "rl.kl_weight=0", "rl.replay_fraction=0", "rl.epochs={int_uniform: [1, 100]}"
    )
    grid.ask(250)
    grid.search = searcher.Searcher(grid.spec, grid.state)
    grid.ask(50)
    assert len(set(configurations(grid.state))) == 3 * 100
    assert grid.search.ask(300, lambda each: False) is None


@pytest.mark.parametrize("name", built_in_spaces())
def test_every_shipped_spec_that_searches_has_twice_the_trials_of_its_start_up(name):
    spec = load_spec(name)
    startup = SAMPLERS[spec.sampler].startup if spec.sampler in SAMPLERS else auto.STARTUP
    assert not spec.searches or spec.time_budget or spec.trials >= 2 * startup

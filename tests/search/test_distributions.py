import random

import pytest

from tcup.search.distributions import nearest_point
from tcup.spec.loading import load_spec


@pytest.fixture
def stored(bench):
    old = bench()
    [trial] = old.ask(1)
    old.finish(trial, [(70, 12)])
    return trial, old.state


@pytest.mark.parametrize(
    ("revision", "expected"),
    [
        ("rl.kl_weight={log_uniform: [1e-6, 1]}", {"rl.kl_weight": 0.003}),
        ("rl.kl_weight={log_uniform: [0.01, 1]}", {"rl.kl_weight": 0.01}),
        ("rl.epochs={int_uniform: [1, 9]}", {"rl.epochs": 4}),
        ("rl.fault={choice: [nan, none]}", {"rl.fault": "none"}),
        ("sl.latent={choice: [{kind: categorical}, {kind: gaussian}]}", {"sl.latent": {"kind": "gaussian"}}),
    ],
)
def test_a_trial_takes_the_nearest_point_of_a_revised_space(stored, toy, revision, expected):
    assert expected.items() <= nearest_point(stored[0], load_spec(toy, [revision]), random.Random(0)).items()


def test_a_branch_and_its_ranges_are_read_from_settings_that_were_fixed(bench, toy):
    [trial] = bench("sl.latent={kind: gaussian, size: 16}").ask(1)
    found = nearest_point(trial, load_spec(toy), random.Random(0))
    assert (found["sl.latent"], found["sl.latent.gaussian.size"]) == ("gaussian", 16)


def test_a_setting_that_was_added_since_has_its_default(stored, toy):
    del stored[0].settings["rl"]["pause"]
    assert (
        nearest_point(stored[0], load_spec(toy, ["rl.pause={uniform: [0, 1]}"]), random.Random(0))["rl.pause"]
        == 0
    )


def test_an_option_that_is_gone_favours_none_of_the_others(stored, toy):
    spec, rng = load_spec(toy, ["sl.latent.size={choice: [4, 32]}"]), random.Random(0)
    assert {nearest_point(stored[0], spec, rng)["sl.latent.gaussian.size"] for _ in range(20)} == {4, 32}

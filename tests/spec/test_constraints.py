"""Constraints between settings."""

import pytest

import tcup
from tcup.errors import InputError
from tcup.spec.constraints import Constraint
from tcup.spec.loading import load_spec

SETTINGS = {"sl.head": 6, "sl.hidden": 4, "sl.kind": "gru", "sl.rate": 0.1, "rl.rate": 0.0, "rl.decay": True}


@pytest.mark.parametrize(
    ("text", "holds"),
    [
        ("head <= hidden", False),
        ("sl.head <= 2 * sl.hidden - 2", True),
        ("-1 < rl.rate < sl.rate <= 1e-1", True),
        ("head % hidden == 0", False),
        ("kind == 'lstm' or head > 5", True),
        ("not decay or rl.rate > 0", False),
        ("decay == true and kind != null", True),
        ("sl.rate / rl.rate < 10", False),
        ("size < 0", True),
    ],
)
def test_what_holds(text, holds):
    assert Constraint(text, [*SETTINGS, "sl.latent.size"]).holds(SETTINGS) is holds


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("open('x', 'w') == head", "cannot read"),
        ("head ** 9 ** 9 ** 9 > 1", "cannot read"),
        ("[x for x in kind] == head", "cannot read"),
        ("head.__class__ == 1", "no setting is called"),
        ("head = hidden", "cannot read"),
        ("head + 1", "cannot read"),
        ("1 < 2", "names no setting"),
        ("hed < 3", "did you mean 'head'"),
        ("rate < 3", "could be sl.rate or rl.rate"),
        ("kind == transformer", "text needs quotes"),
        ("kind * 99999999999 == head", "needs numbers"),
        ("kind < 3", "needs numbers"),
        ("(" * 400, "past the limit"),
    ],
)
def test_what_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        Constraint(text, SETTINGS).holds(SETTINGS)


@pytest.mark.parametrize("sampler", ["auto", "tpe", "random"])
def test_a_point_that_breaks_one_costs_no_trial_not_even_the_default(sweep_here, sampler):
    rule = "constraints=[replay_fraction > 200 * kl_weight, size < 10]"
    state = sweep_here(rule, f"sampler={sampler}", "trials=12", "sl.epochs=1", "rl.epochs=1")
    assert len(state.trials) == 12
    for trial in state.trials.values():
        sl, rl = trial.settings.values()
        assert rl["replay_fraction"] > 200 * rl["kl_weight"]
        assert sl["latent"].get("size", 0) < 10
    assert {trial.settings["sl"]["latent"]["kind"] for trial in state.trials.values()} == {
        "gaussian",
        "categorical",
    }


def test_a_grid_leaves_out_the_points_that_break_one(toy):
    grid = ("sampler=grid", "seeds=1", "rl.kl_weight=0", "rl.replay_fraction=0", "constraints=size != 16")
    assert len(list(load_spec(toy, grid).variant_trials())) == 2


def test_settings_that_the_user_names_must_meet_them(toy, tmp_path):
    with pytest.raises(InputError, match=r"start\[0\]: these settings break the constraint 'kl_weight < 1'"):
        load_spec(toy, ["constraints=kl_weight < 1", "start=[{rl.kl_weight: 2}]"])
    with pytest.raises(InputError, match="break the constraint"):
        tcup.train(toy, out=tmp_path, overrides=["constraints=kl_weight < 1", "rl.kl_weight=2"])


def test_a_search_that_no_point_can_meet_stops_and_says_so(toy, tmp_path):
    local = ["resources.launcher=local", "tracking=false", "constraints=kl_weight > 5"]
    with pytest.raises(InputError, match="constraints"):
        tcup.run_sweep(toy, out=tmp_path, overrides=local)

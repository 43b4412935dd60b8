import pytest

import tcup


@pytest.mark.parametrize(
    ("given", "pack", "calls"),
    [
        (["run"], 1, ["run"]),
        (["run_many"], 1, ["run_many"]),
        (["run", "run_many"], 1, ["run"]),
        (["run", "run_many"], 2, ["run_many"]),
    ],
)
def test_a_stage_takes_either_way_to_run(given, pack, calls):
    called = []
    ways = {name: lambda *_, name=name: called.append(name) for name in given}
    tcup.Stage("fit", tcup.Settings, select="fit", **ways).run_pack(
        [tcup.Settings()] * pack, None, [None] * pack
    )
    assert called == calls


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"select": "fit"}, "`run` or `run_many`"),
        ({"run": print}, "`select`"),
        ({"run": print, "select": "fit", "direction": "minimize"}, "'max' or 'min'"),
    ],
)
def test_an_incomplete_stage_is_refused(given, cause):
    with pytest.raises(TypeError, match=cause):
        tcup.Stage("fit", tcup.Settings, **given)


@pytest.mark.parametrize("select", ["loss", "val_loss", "eval/PPL", "word_error_rate", "rmse"])
def test_selecting_by_a_loss_needs_a_direction(spec_with, select):
    stage = tcup.Stage("fit", tcup.Settings, print, select)
    with pytest.raises(tcup.InputError, match=f"select='{select}'.*direction"):
        spec_with(None, stage=stage)
    assert spec_with(None, stage=stage, objectives={select: "min"}).objectives == {select: "min"}
    assert spec_with(None, stage=tcup.Stage("fit", tcup.Settings, print, select, direction="min"))


@pytest.mark.parametrize("name", ["data", "seed", "a.b"])
def test_a_stage_cannot_take_the_name_of_a_key(spec_with, name):
    with pytest.raises(tcup.InputError, match="rename the stage"):
        spec_with(None, stage=tcup.Stage(name, tcup.Settings, print, "answer"))

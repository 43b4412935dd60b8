import pytest

import tcup
from tcup import dry_run

LOCAL = ("sampler=random", "trials=20", "resources.launcher=local", "tracking=false")


def test_a_dry_run_names_the_stages_that_then_run_and_writes_nothing(toy, tmp_path):
    plan = tcup.plan_sweep(toy, out=tmp_path / "sweep", overrides=LOCAL)
    assert not (tmp_path / "sweep").exists()
    done = tcup.run_sweep(toy, out=tmp_path / "sweep", overrides=LOCAL)
    assert [each["key"] for each in plan["stages"]] == [each["key"] for each in done["stages"]]
    again = tcup.plan_sweep(toy, out=tmp_path / "again", overrides=LOCAL, reuse=[tmp_path / "sweep"])
    assert {stage["state"] for stage in again["stages"]} == {"complete"}
    assert again["estimate"]["wall_seconds"] == 0


def test_it_starts_from_a_stored_checkpoint_and_times_only_what_is_left(toy, tmp_path):
    settings, first = ["sl.latent={kind: gaussian}", "tracking=false", "rl.pause=0.05"], tmp_path / "first"
    tcup.train(toy, out=first, until="sl", overrides=settings)
    for where in ({"out": first}, {"out": tmp_path / "second", "reuse": [first]}):
        said = []
        plan = tcup.plan_sweep(toy, trials=3, overrides=settings, say=said.append, **where)
        assert said == ["Timing the first steps of rl."]
        assert (
            plan["estimate"]["stage_seconds"]
            >= sum(each["name"] == "rl" for each in plan["stages"]) * 4 * 0.05
        )


def test_a_stage_that_fails_in_its_first_steps_is_named(toy, tmp_path):
    with pytest.raises(tcup.TcupError, match=r"the first steps of rl failed: .*without reporting"):
        tcup.plan_sweep(toy, out=tmp_path, trials=1, overrides=["rl.fault=silent"])


def test_a_stage_with_no_checkpoint_in_time_has_no_estimate(toy, tmp_path, monkeypatch):
    monkeypatch.setattr(dry_run, "_TIMING_SECONDS", 0.01)
    plan = tcup.plan_sweep(toy, out=tmp_path, trials=1, overrides=["sl.pause=0.02"])
    assert [stage["seconds"] for stage in plan["stages"]] == [None, None]
    assert plan["estimate"]["wall_seconds"] is None


def test_the_command_prints_the_plan(toy, tcup_cli, tmp_path):
    done = tcup_cli("sweep", toy, "--dry-run", "--trials", 500, "--out", tmp_path / "sweep")
    assert done.returncode == 0, done.stderr
    assert "500 trials" in done.stdout and "Disk:" in done.stdout

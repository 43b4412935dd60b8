from collections import defaultdict

import pytest

import tcup
from tcup.execution.probe import Cost, Timing

PACKED = ("sampler=random", "trials=20", "resources={launcher: local, pack: 4}", "tracking=false")


def packs(result):
    found = defaultdict(set)
    for stage in result["stages"]:
        found[stage["pack"]].add(stage["key"])
    return sorted(map(sorted, found.values()))


def test_a_dry_run_names_the_packs_that_then_run_and_writes_nothing(toy, tmp_path):
    plan = tcup.plan_sweep(toy, out=tmp_path / "sweep", overrides=[*PACKED, "rl.fits=4"])
    assert not (tmp_path / "sweep").exists()
    assert max(plan["estimate"]["packs"]) == 4
    assert packs(plan) == packs(tcup.run_sweep(toy, out=tmp_path / "sweep", overrides=[*PACKED, "rl.fits=4"]))
    again = tcup.plan_sweep(toy, out=tmp_path / "again", overrides=PACKED, reuse=[tmp_path / "sweep"])
    assert {stage["state"] for stage in again["stages"]} == {"complete"}
    assert again["estimate"]["wall_seconds"] == 0


def test_the_probe_starts_from_a_stored_checkpoint_and_times_only_what_is_left(toy, tmp_path):
    settings, first = ["sl.latent={kind: gaussian}", "tracking=false"], tmp_path / "first"
    tcup.train(toy, out=first, until="sl", overrides=settings)
    for where in ({"out": first}, {"out": tmp_path / "second", "reuse": [first]}):
        said = []
        plan = tcup.plan_sweep(toy, trials=3, overrides=settings, say=said.append, **where)
        assert said == ["Timing the first steps of rl."]
        assert plan["estimate"]["stage_seconds"] > 0


@pytest.mark.parametrize(("fault", "cause"), [("silent", "without reporting"), ("die", "ended with code -9")])
def test_a_probe_whose_stage_ends_or_dies_says_so(toy, tmp_path, fault, cause):
    with pytest.raises(tcup.TcupError, match=f"the probe of rl failed: .*{cause}"):
        tcup.plan_sweep(toy, out=tmp_path, trials=1, overrides=[f"rl.fault={fault}"])


def test_the_probe_halves_a_pack_that_runs_out_of_memory(toy, tmp_path):
    said = []
    tcup.plan_sweep(toy, out=tmp_path, overrides=[*PACKED, "rl.fits=2"], say=said.append)
    assert said[-2:] == ["Timing a pack of 4.", "Timing a pack of 2."]


@pytest.mark.parametrize(("trials", "seconds"), [(1, 11), (3, 21), (5, 31), (10, 62)])
def test_a_packs_time_lies_on_the_line_through_two_timings(trials, seconds):
    assert Cost(Timing(1, 1, 1), Timing(5, 1, 3), 0).seconds(trials, steps=10) == seconds

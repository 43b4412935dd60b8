import json

import pytest

import tcup


@pytest.mark.ray
def test_the_sweep_commands_need_no_special_case(
    restaurants, small_overrides, trained_gdp, tcup_cli, tmp_path
):
    # With its dropout fixed, every trial shares the supervised stage that is already trained.
    options = [f"--set={override}" for override in [*small_overrides, "tracking=false"]]
    options += ["--data", restaurants, "--reuse", trained_gdp["folder"]]
    done = tcup_cli("sweep", "gdp-dstc2", "--trials=2", "--out", tmp_path / "sweep", "--json", *options)
    assert done.returncode == 0, done.stderr
    assert [trial["state"] for trial in json.loads(done.stdout)["trials"]] == ["complete"] * 2

    front = tcup.pareto(tmp_path / "sweep")
    assert front["reports_on"] == "held-out part of train"
    assert front["front"][0]["metrics"]["apra"] == 100
    picked = tcup.pick(tmp_path / "sweep", to=tmp_path / "best")
    assert (picked["validation"]["apra"], picked["test"]["bpra"]) == (100, 100)
    assert tcup.load(tmp_path / "best").respond("thai food") == "What part of town?"
    tcup.report(tmp_path / "sweep", to=tmp_path / "report.html")
    assert "held-out part of train" in (tmp_path / "report.html").read_text("utf-8")

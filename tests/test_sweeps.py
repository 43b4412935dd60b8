import tcup


def test_train_can_stop_after_a_stage_and_go_on_later(toy, tmp_path):
    [first] = tcup.train(toy, out=tmp_path, until="sl")["stages"]
    assert tcup.train(toy, out=tmp_path)["stages"][0] == first


def test_a_dry_run_lists_what_is_left_and_writes_nothing(toy, sweep_here, tmp_path):
    settings = ["rl.pause=0.05", "rl.epochs=8", "concurrency=2"]
    sweep_here("trials=1", *settings)
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    plan = tcup.plan_sweep(toy, out=tmp_path / "sweep", trials=2, overrides=settings)
    assert before == {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    assert [stage["state"] for stage in plan["stages"]] == ["complete", "complete", "pending", "pending"]
    assert plan["estimate"]["stage_seconds"] >= 8 * 0.05
    assert plan["estimate"]["disk_bytes"] > 0
    assert [stage["key"] for stage in plan["stages"]] == list(sweep_here("trials=2", *settings).stages)


def test_a_spec_of_python_values_resumes(toy, tmp_path):
    overrides = {"rl.epochs": 1, "rl.script": [(80, 15)]}
    assert tcup.train(toy, out=tmp_path, overrides=overrides) == tcup.train(
        toy, out=tmp_path, overrides=overrides
    )

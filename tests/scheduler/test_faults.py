"""Failures, interruptions and resuming, with the stages run in this process."""

import json
from pathlib import Path

import pytest

import tcup
from tcup.execution.job import StageFailure, Worker
from tcup.execution.runner import run_job
from tcup.scheduler.local import run_in_process
from tcup.storage.stores import FolderStore


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("raise", "rl: RuntimeError: the toy"),
        ("memory", "rl: out of memory"),
        ("nan", "rl: success is NaN at step 2"),
        ("omit", "rl: step 2 did not report 'success'"),
        ("silent", "rl: it ended without reporting a checkpoint"),
    ],
)
def test_a_stage_fails_alone_and_the_sampler_agrees(planning, fault, cause):
    with planning("trials=4", f"start=[{{rl.fault: {fault}, rl.kl_weight: 0}}]") as planner:
        run_in_process(planner)
    state = planner.storage.read()
    assert [state.status(trial) for trial in state.trials.values()] == ["complete", "failed"] + [
        "complete"
    ] * 2
    assert state.error(state.trials[1]).startswith(cause)
    assert [not result.points for result in planner.work.proposer.history.results] == [
        False,
        True,
        False,
        False,
    ]
    assert state.trials[1].stages[1] not in {point.stage for point in state.checkpoints()}


def test_a_failed_parent_fails_its_children_without_running_again(sweep_here):
    state = sweep_here("trials=8", "sl.latent={kind: gaussian}", "sl.fault={choice: [none, raise]}")
    broken = [trial for trial in state.trials.values() if trial.params["sl.fault"] == "raise"]
    assert 1 < len(broken) < len(state.trials) == 8
    assert all(state.error(trial).startswith("sl: RuntimeError") for trial in broken)
    assert all(state.stages[trial.stages[1]].started is None for trial in broken)


def test_a_sweep_whose_first_trials_all_fail_is_stopped(planning):
    with planning("trials=50", "rl.fault=raise") as planner:
        run_in_process(planner)
    assert len(planner.state().trials) == 3
    assert "first 3 trials all failed" in planner.trouble


def test_failed_stages_run_again_only_on_request(planning, sweep_here):
    settings = ("trials=2", "start=[{rl.fault: raise}]")
    sweep_here(*settings)
    with planning(*settings) as planner:
        assert not planner.has_work()
    with planning(*settings, retry_failed=True) as planner:
        [settings] = planner.next_job(slots=1).members.values()
        assert settings["rl"]["fault"] == "raise"


def test_a_lost_worker_is_retried_and_each_step_earns_new_retries(planning):
    lost = StageFailure("lost", "gone")
    with planning("trials=1", "retries=1") as planner:
        job = planner.next_job(slots=1)
        planner.finished(job.key, lost)
        assert planner.next_job(slots=1) == job
        planner.storage.set_stop_mark(True)
        run_job(job, Worker())
        planner.finished(job.key, lost)
        assert planner.next_job(slots=1) == job
        planner.finished(job.key, lost)
        assert planner.next_job(slots=1) is None
    assert "its worker died 2 times" in planner.state().stages[job.key].error


def test_a_worker_that_was_given_up_writes_nothing_more(planning, monkeypatch):
    with planning("trials=1") as planner:
        job = planner.next_job(slots=1)

        def give_up(fault, metrics, context):
            planner.finished(job.key, StageFailure("lost", "gone"))
            return metrics

        monkeypatch.setattr("toy.go_wrong", give_up)
        with pytest.raises(StageFailure, match="taken from this worker"):
            run_job(job, Worker())
    run = planner.storage.read_stage(job.key)
    assert (run.state, len(run.reports)) == ("pending", 1)


def curves(state):
    return {
        key: (run.state, run.kept, [(r.step, r.metrics) for r in run.reports])
        for key, run in state.stages.items()
    }


def test_a_stage_stopped_at_every_step_and_moved_ends_with_the_same_weights(planning, sweep_here, tmp_path):
    alone = sweep_here("trials=1", out="alone")
    for step in range(7):
        with planning("trials=1", out=f"moved {step}") as planner:
            job = planner.next_job(slots=1)
            planner.stop()
            run_job(job, Worker())
            planner.finished(job.key)
        assert sum(len(run.reports) for run in planner.state().stages.values()) == step + 1
        (tmp_path / f"moved {step}").rename(tmp_path / f"moved {step + 1}")
    assert curves(planner.state()) == curves(alone)
    weights = Path(alone.chosen(alone.trials[0]).path, "weights.json")
    assert (tmp_path / "moved 7" / weights).read_bytes() == (tmp_path / "alone" / weights).read_bytes()


class Crash(BaseException):
    """Nothing handles this, as nothing handles kill -9."""


def test_a_crash_before_any_one_write_costs_at_most_a_step(sweep_here, tmp_path, monkeypatch):
    settings = ("trials=1", "sl.epochs=2", "rl.epochs=2")
    expected = curves(sweep_here(*settings, out="alone"))
    remaining = -1

    def counted(method):
        def write(store, name, *arguments):
            nonlocal remaining
            if name != "driver.json" and (remaining := remaining - 1) == 0:
                raise Crash
            method(store, name, *arguments)

        return write

    for name in ("write", "put_folder", "delete"):
        monkeypatch.setattr(FolderStore, name, counted(getattr(FolderStore, name)))
    for moment in range(1, 200):
        remaining = moment
        try:
            sweep_here(*settings, out=str(moment))
        except Crash:
            files = (tmp_path / str(moment)).glob("stages/*/stage.json")
            earlier = {r["time"] for file in files for r in json.loads(file.read_text())["reports"]}
            resumed = sweep_here(*settings, out=str(moment))
            assert curves(resumed) == expected
            assert earlier <= {report.time for run in resumed.stages.values() for report in run.reports}
            assert all(
                (tmp_path / str(moment) / point.path / "weights.json").exists() for point in resumed.front()
            )
        else:
            break
    assert 20 < moment < 199


def test_a_full_disk_ends_the_run_but_fails_no_stage(toy, tmp_path):
    with pytest.raises(tcup.TcupError, match="No space left on device"):
        tcup.train(toy, out=tmp_path, overrides=["rl.fault=disk"])
    assert [(s["state"], s["step"]) for s in tcup.status(tmp_path)["stages"]] == [
        ("complete", 3),
        ("pending", 1),
    ]
    tcup.train(toy, out=tmp_path, overrides=["rl.fault=disk"])
    assert tcup.status(tmp_path)["trials"][0]["state"] == "complete"


def test_a_changed_spec_or_corpus_is_refused_with_the_difference(sweep_here, tmp_path):
    sweep_here("trials=1")
    (tmp_path / "corpus").write_text("other")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    with pytest.raises(tcup.InputError, match=r'rl.epochs: 4 -> 5\n  rl.fault: "none" -> "nan"'):
        sweep_here("rl.epochs=5", "rl.fault=nan")
    with pytest.raises(tcup.InputError, match='corpus fingerprint: "generated-10" -> "other"'):
        sweep_here(data=tmp_path / "corpus")
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    assert len(sweep_here("trials=2", "concurrency=5", "time_limit=1h", "resources.cpus=1").trials) == 2


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("sweep.json", '{"format": 2}', "format version 2 by a newer tcup"),
        ("sweep.json", '{"format": 1', "damaged"),
        ("thesis.tex", "", "not a sweep"),
    ],
)
def test_a_folder_that_is_not_this_versions_sweep_is_refused(toy, tmp_path, name, content, cause):
    (tmp_path / name).write_text(content)
    for call in (lambda: tcup.status(tmp_path), lambda: tcup.run_sweep(toy, out=tmp_path)):
        with pytest.raises(tcup.InputError, match=cause):
            call()
    assert [path.name for path in tmp_path.iterdir()] == [name]

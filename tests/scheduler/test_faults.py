"""Failures, interruptions and resuming, with the stages run in this process."""

from pathlib import Path

import pytest
from stepping import curves, run_next, statuses, work

import tcup
from tcup.execution.job import StageFailure
from tcup.storage.stores import FolderStore
from tcup.storage.sweep import SweepStorage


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
def test_a_stage_fails_alone(sweep_here, fault, cause):
    state = sweep_here("trials=4", f"start=[{{rl.fault: {fault}, rl.kl_weight: 0}}]")
    assert statuses(state) == ["complete", "failed", "complete", "complete"]
    assert state.error(state.trials[1]).startswith(cause)
    assert state.trials[1].stages[1] not in {point.stage for point in state.checkpoints()}


def test_a_failed_parent_fails_its_children_without_running_again(sweep_here):
    state = sweep_here(
        "trials=8", "sampler=random", "sl.latent={kind: gaussian}", "sl.fault={choice: [none, raise]}"
    )
    broken = [trial for trial in state.trials.values() if trial.params["sl.fault"] == "raise"]
    assert 1 < len(broken) < len(state.trials) == 8
    assert all(state.error(trial).startswith("sl: RuntimeError") for trial in broken)
    assert all(state.stages[trial.stages[1]].started is None for trial in broken)


def test_a_sweep_whose_first_trials_all_fail_is_stopped(run_here):
    scheduler = run_here("trials=50", "rl.fault=raise", "resources.pack=1")
    assert len(scheduler.view.trials) == 3
    assert "first 3 trials all failed" in str(scheduler.error)


def test_failed_stages_run_again_only_on_request(run_here):
    settings, jobs = ("trials=2", "start=[{rl.fault: raise}]"), []
    run_here(*settings)
    for retry_failed in (False, True):
        run_here(
            *settings, retry_failed=retry_failed, script=lambda each: jobs.append(each.next_job(slots=1))
        )
    [[chain]] = [job.members.values() for job in jobs]
    assert chain["rl"]["fault"] == "raise"


def test_a_lost_worker_is_retried_and_each_step_earns_new_retries(run_here):
    def script(scheduler):
        for steps in (None, 1, 1):
            job = scheduler.next_job(slots=1)
            run = scheduler.view.stages[job.key].changed(state="running", resume_step=steps)
            scheduler.storage.write_stage(run)
            scheduler.job_finished(job.key, StageFailure("lost", "gone"))
        assert scheduler.next_job(slots=1) is None

    state = run_here("trials=1", "retries=1", script=script).view
    assert "its worker died 2 times" in state.error(state.trials[0])


def test_workers_that_are_lost_before_their_stage_begins_stop_the_sweep_and_fail_no_trial(run_here):
    def script(scheduler):
        while job := scheduler.next_job(slots=1):
            scheduler.job_finished(job.key, StageFailure("lost", "gone"))

    scheduler = run_here("trials=1", script=script)
    assert (str(scheduler.error), statuses(scheduler.view)) == ("a worker cannot start: gone", ["pending"])


def test_a_damaged_parent_stops_the_sweep_and_the_same_command_trains_it_again(
    run_here, sweep_here, tmp_path
):
    def script(scheduler):
        run_next(scheduler)
        for weights in tmp_path.glob("sweep/stages/*/checkpoints/*/weights.json"):
            weights.write_text("[0, 0]")
        run_next(scheduler)

    stopped = run_here("trials=1", script=script)
    assert "weights.json is damaged" in str(stopped.error) and statuses(stopped.view) == ["pending"]
    assert curves(sweep_here("trials=1")) == curves(sweep_here("trials=1", out="alone"))


def test_a_worker_that_was_given_up_writes_nothing_more(run_here, monkeypatch):
    def script(scheduler):
        def give_up(fault, metrics, context):
            scheduler.job_finished(job.key, StageFailure("lost", "gone"))
            return metrics

        job = scheduler.next_job(slots=1)
        monkeypatch.setattr("toy.go_wrong", give_up)
        work(scheduler, job)

    run, _ = run_here("trials=1", script=script).storage.read().stages.values()
    assert (run.state, len(run.reports)) == ("pending", 1)


def test_a_stage_stopped_at_every_step_and_moved_ends_with_the_same_weights(run_here, sweep_here, tmp_path):
    def one_step(scheduler):
        job = scheduler.next_job(slots=1)
        scheduler.stop("time_budget")
        work(scheduler, job)
        scheduler.job_finished(job.key)

    alone = sweep_here("trials=1", out="alone")
    for step in range(7):
        state = run_here("trials=1", out=f"moved {step}", script=one_step).view
        assert sum(len(run.reports) for run in state.stages.values()) == step + 1
        (tmp_path / f"moved {step}").rename(tmp_path / f"moved {step + 1}")
    assert curves(state) == curves(alone)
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
            found = SweepStorage.find(FolderStore(tmp_path / str(moment)))
            runs = found.read().stages.values() if found else ()
            earlier = {report.time for run in runs for report in run.reports}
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
        ("sweep.json", '{"format": 99}', "format version 99 by a newer tcup"),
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

"""Packs, run in this process. The reference is the same sweep with each trial alone."""

import dataclasses
import subprocess
import sys
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor

import pytest
from stepping import curves, run_next, run_the_rest, scripted, statuses, work

import tcup
from tcup.execution import capacity
from tcup.execution.job import StageFailure
from tcup.spec.loading import load_spec
from tcup.spec.options import Resources
from tcup.storage.sweep import SweepStorage

ONE_PARENT = ("sampler=random", "sl.latent={kind: gaussian}", "sl.epochs=1")
EIGHT = (*ONE_PARENT, "trials=8")
GPU = {"sl": Resources(gpus=0.5, pack=1), "rl": Resources(gpus=1)}


def packs(state):
    """The trials of each pack of the last stage."""
    found = defaultdict(list)
    for trial in state.trials.values():
        found[state.chain(trial)[-1].pack].append(trial.id)
    return list(found.values())


@pytest.fixture
def replace_rl(toy, monkeypatch):
    method = load_spec(toy).method
    sl, rl = method.stages
    return lambda **changes: monkeypatch.setattr(method, "stages", (sl, dataclasses.replace(rl, **changes)))


def test_a_pack_shares_a_parent_and_a_key_and_changes_no_result(sweep_here):
    settings = ("sampler=random", "trials=30", "rl.epochs={choice: [2, 3, 7]}")
    packed = sweep_here(*settings, "resources.pack=4")
    assert curves(packed) == curves(sweep_here(*settings, out="alone"))
    assert max(map(len, packs(packed))) == 4
    for pack in packs(packed):
        [(_, epochs)] = {(packed.trials[n].stages[0], packed.trials[n].params["rl.epochs"]) for n in pack}
        assert len(pack) == 1 or epochs != 7


@pytest.mark.parametrize("fault", ["nan", "omit", "silent", "raise", "memory"])
def test_only_the_trial_at_fault_fails(sweep_here, fault):
    settings = (*EIGHT, f"start=[{{rl.fault: {fault}}}]")
    packed = sweep_here(*settings, "resources.pack=8")
    assert [packed.status(trial) == "failed" for trial in packed.trials.values()] == [
        n == 1 for n in range(8)
    ]
    assert curves(packed) == curves(sweep_here(*settings, out="alone"))
    assert (len(packs(packed)) == 1) == (fault not in ("raise", "memory"))


def test_out_of_memory_halves_the_pack_and_later_ones_and_loses_no_step(run_here, sweep_here):
    def script(scheduler):
        run_next(scheduler)
        first_steps.update(
            {key: scheduler.view.stages[key].reports[0] for key in run_next(scheduler).members}
        )
        run_the_rest(scheduler)

    settings, first_steps = (*ONE_PARENT, "trials=12", "rl.fits=2"), {}
    state = run_here(*settings, "resources.pack=8", script=script).storage.read()
    assert [len(pack) for pack in packs(state)] == [2] * 6
    assert len(first_steps) == 8
    assert all(state.stages[key].reports[0] == report for key, report in first_steps.items())
    assert curves(state) == curves(sweep_here(*settings, out="alone"))


def test_a_stage_that_runs_out_of_memory_on_a_shared_card_fails_only_on_a_whole_one(run_here):
    def script(scheduler):
        scheduler.requests = GPU
        while job := run_next(scheduler):
            asked.append((job.resources.gpus, statuses(scheduler.view)))

    asked = []
    run_here("trials=1", "sl.fault=memory", script=script)
    assert asked == [(0.5, ["pending"]), (1, ["failed"])]


def test_auto_cuts_a_pack_to_the_memory_of_the_card(run_here, monkeypatch):
    def script(scheduler):
        scheduler.requests = GPU
        run_next(scheduler)
        assert len(run_next(scheduler).members) == 8

    monkeypatch.setattr(capacity, "memory_budget", lambda device, gpus: 3500)
    assert [len(pack) for pack in packs(run_here(*EIGHT, script=script).view)] == [2, 3, 3]


def test_trials_stop_together_and_resume_in_other_packs(run_here, sweep_here, tmp_path, caplog):
    def stop_in_the_pack(scheduler):
        run_next(scheduler)
        jobs.append(scheduler.next_job(slots=1))
        scheduler.stop("time_budget")
        work(scheduler, jobs[0])

    def lose_one_state(scheduler):
        # The worker finds that this one cannot resume with the others.
        next((tmp_path / "sweep/stages" / jobs[0].key / "state").iterdir()).rename(tmp_path / "lost")
        run_the_rest(scheduler)

    jobs = []
    stopped = run_here(*EIGHT, "resources.pack=5", script=stop_in_the_pack).storage
    assert {stopped.read_stage(key).resume_step for key in jobs[0].members} == {1}
    resumed = run_here(*EIGHT, "resources.pack=3", script=lose_one_state).storage.read()
    assert "state/1/0 is missing" in caplog.text and "so its stage starts over" in caplog.text
    assert packs(resumed) == [[0], [1, 2], [3, 4], [5, 6, 7]]
    assert curves(sweep_here(*ONE_PARENT, "trials=5", out="alone")).items() <= curves(resumed).items()


def test_a_pruned_trial_leaves_and_the_rest_go_on(sweep_here):
    scripts = [[[level, level]] * 4 for level in (50, 60, 70, 10, 80)]
    state = sweep_here(*scripted(*scripts), "early_stopping=true", "resources.pack=5")
    assert packs(state) == [[0, 1, 2, 3, 4]]
    ends = [(run.state, len(run.reports)) for run in map(state.current, state.trials.values())]
    assert ends == [("complete", 4)] * 3 + [("pruned", 1), ("complete", 4)]


def test_a_pack_that_keeps_losing_its_worker_is_halved_and_only_a_lone_stage_fails(run_here):
    def script(scheduler):
        run_next(scheduler)
        killer = scheduler.view.trials[0].stages[1]
        while job := scheduler.next_job(slots=1):
            sizes.append(len(job.members))
            if killer in job.members:
                for key in job.members:
                    scheduler.storage.write_stage(scheduler.view.stages[key].changed(state="running"))
            else:
                work(scheduler, job)
            scheduler.job_finished(job.key, StageFailure("lost", "gone") if killer in job.members else None)

    sizes = []
    state = run_here(*ONE_PARENT, "trials=4", "resources.pack=4", "retries=1", script=script).view
    assert sizes == [4, 4, 2, 1, 1, 2]
    assert statuses(state) == ["failed"] + ["complete"] * 3


def test_a_trial_that_was_taken_away_leaves_and_writes_nothing_more(run_here, replace_rl, tmp_path):
    def run_many(pack, parent, contexts):
        SweepStorage.open(tmp_path / "sweep").write_stage(contexts[0].run.changed(attempt="another"))
        scores = {"success": 1, "bleu": 1, "combined": 2}
        answers.extend(context.report(1, scores, lambda folder: None) for context in contexts)

    answers = []
    replace_rl(run_many=run_many)
    scheduler = run_here(
        *ONE_PARENT, "trials=2", "resources.pack=2", script=lambda each: run_next(each) and run_next(each)
    )
    assert answers == [False, True]
    assert [len(run.reports) for run in scheduler.storage.read().stages.values() if run.name == "rl"] == [
        0,
        1,
    ]


def test_reports_from_threads_share_the_seconds_and_skip_the_last_state(sweep_here, replace_rl):
    def run_many(pack, parent, contexts):
        def report(context, step):
            scores = {"success": step, "bleu": 1, "combined": step}
            return context.report(step, scores, lambda folder: None, lambda folder: states.append(step))

        start = time.monotonic()
        with ThreadPoolExecutor(8) as pool:
            for step in (1, 2, 3, 4):
                assert all(pool.map(report, contexts, [step] * 8))
        inside.append(time.monotonic() - start)

    states, inside = [], []
    replace_rl(run_many=run_many)
    start = time.monotonic()
    state = sweep_here(*EIGHT, "resources.pack=8")
    around = time.monotonic() - start
    runs = [run for run in state.stages.values() if run.name == "rl"]
    assert {(run.state, len(run.reports), *run.kept) for run in runs} == {("complete", 4, 4)}
    assert Counter(states) == {1: 8, 2: 8, 3: 8}
    assert inside[0] <= sum(run.seconds for run in runs) <= around


def test_a_time_limit_fails_a_stage_in_this_process_at_its_next_report(sweep_here):
    state = sweep_here("trials=1", "time_limit=0.05", "sl.pause=0.06")
    assert state.error(state.trials[0]) == "sl: timed out: it ran past the time_limit of 0.05 s"


def test_auto_leaves_the_sampler_four_rounds(run_here):
    def script(scheduler):
        scheduler.requests = GPU
        assert [len(run_next(scheduler).members) for _ in range(5)] == [1, 10, 10, 10, 10]

    run_here(*ONE_PARENT, "sampler=nsga2", "trials=40", "rl.epochs=1", script=script)


def test_on_a_cpu_the_sampler_is_asked_for_one_small_pack_at_a_time(run_here):
    def script(scheduler):
        for size in (1, 4, 4):
            open_before = len(scheduler.view.trials)
            assert len(run_next(scheduler).members) == size
            assert len(scheduler.view.trials) <= open_before + 4

    run_here(*ONE_PARENT, "trials=100", "rl.epochs=1", script=script)


def test_each_card_gets_a_pack_and_no_pack_queues_for_one(run_here):
    def script(scheduler):
        scheduler.requests = GPU
        run_next(scheduler)
        jobs = [scheduler.next_job(4, {"sl": 4, "rl": 2}) for _ in range(3)]
        assert [job and len(job.members) for job in jobs] == [4, 4, None]

    run_here(*EIGHT, script=script)


def test_a_pack_with_free_places_waits_a_moment_while_more_trials_may_come(run_here, monkeypatch):
    def script(scheduler):
        scheduler.requests = GPU
        run_next(scheduler)
        assert len(scheduler.next_job(slots=2).members) == 3  # half of a round of five
        assert scheduler.next_job(slots=2) is None
        monkeypatch.setattr("tcup.scheduler.scheduler.FILL_SECONDS", 0)
        assert len(scheduler.next_job(slots=2).members) == 2

    run_here(*ONE_PARENT, "sampler=nsga2", "trials=20", "rl.epochs=1", script=script)


def test_a_local_sweep_needs_neither_ray_nor_mlflow_nor_torch(toy, tmp_path):
    overrides = [*EIGHT, "resources={launcher: local, pack: 4, gpus: auto}", "tracking=false"]
    # SciPy cannot cope with a None in sys.modules, so the finder forgets them instead.
    program = """
from importlib.machinery import PathFinder
find = PathFinder.find_spec
PathFinder.find_spec = lambda name, *more: None if name in ("ray", "mlflow", "torch") else find(name, *more)
from tcup.cli import main
main()
"""
    options = [word for override in overrides for word in ("--set", override)]
    command = [sys.executable, "-c", program, "sweep", toy, "--out", tmp_path, *options]
    subprocess.run(command, check=True, capture_output=True)
    status = tcup.status(tmp_path)
    assert {trial["state"] for trial in status["trials"]} == {"complete"}
    assert sorted(Counter(stage["pack"] for stage in status["stages"]).values()) == [1, 4, 4]
    assert packs(SweepStorage.open(tmp_path).read()) == [[0, 1, 2, 3], [4, 5, 6, 7]]

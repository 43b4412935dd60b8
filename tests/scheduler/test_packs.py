"""Packs, run in this process. The reference is the same sweep with each trial alone."""

import dataclasses
import subprocess
import sys
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor

import pytest

import tcup
from tcup.execution import device_memory
from tcup.execution.job import StageFailure, Worker
from tcup.execution.runner import run_job
from tcup.scheduler.local import run_in_process
from tcup.spec.loading import load_spec
from tcup.spec.options import Resources
from tcup.storage.sweep import SweepStorage

ONE_PARENT = ("sampler=random", "sl.latent={kind: gaussian}", "sl.epochs=1")
EIGHT = (*ONE_PARENT, "trials=8")
GPU = {"sl": Resources(gpus=0.5, pack=1), "rl": Resources(gpus=1)}


def curves(state):
    return {
        key: (run.state, run.error, run.kept, [(r.step, r.metrics) for r in run.reports])
        for key, run in state.stages.items()
    }


def packs(state):
    """The trials of each pack of the last stage."""
    found = defaultdict(list)
    for trial in state.trials.values():
        found[state.chain(trial)[-1].pack].append(trial.id)
    return list(found.values())


def run_next(planner, slots=1):
    job = planner.next_job(slots)
    run_job(job, Worker())
    planner.finished(job.key)
    return job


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
    assert [packed.state(trial) == "failed" for trial in packed.trials.values()] == [n == 1 for n in range(8)]
    assert curves(packed) == curves(sweep_here(*settings, out="alone"))
    assert (len(packs(packed)) == 1) == (fault not in ("raise", "memory"))


def test_out_of_memory_halves_the_pack_and_later_ones_and_loses_no_step(planning, sweep_here):
    settings = (*ONE_PARENT, "trials=12", "rl.fits=2")
    with planning(*settings, "resources.pack=8") as planner:
        run_next(planner)
        job = planner.next_job(slots=1)
        with pytest.raises(StageFailure, match="out of memory") as broke:
            run_job(job, Worker())
        planner.finished(job.key, broke.value)
        first_steps = {key: planner.storage.read_stage(key).reports[0] for key in job.members}
        run_in_process(planner)
    state = planner.storage.read()
    assert [len(pack) for pack in packs(state)] == [2] * 6
    assert all(state.stages[key].reports[0] == report for key, report in first_steps.items())
    assert curves(state) == curves(sweep_here(*settings, out="alone"))


def test_auto_cuts_a_pack_to_the_memory_of_the_card(planning, monkeypatch):
    monkeypatch.setattr(device_memory, "budget", lambda device, gpus: 3500)
    with planning(*EIGHT) as planner:
        planner.requests = GPU
        run_next(planner)
        assert len(run_next(planner).members) == 8
    assert [len(pack) for pack in packs(planner.state())] == [2, 3, 3]


def test_trials_stop_together_and_resume_in_other_packs(planning, sweep_here, tmp_path):
    with planning(*EIGHT, "resources.pack=5") as planner:
        run_next(planner)
        job = planner.next_job(slots=1)
        planner.stop()
        run_job(job, Worker())
    assert {planner.storage.read_stage(key).resume_step for key in job.members} == {1}
    with planning(*EIGHT, "resources.pack=3") as planner:
        # The worker finds that this one cannot resume with the others.
        next((tmp_path / "sweep/stages" / job.key / "state").iterdir()).rename(tmp_path / "lost")
        with pytest.warns(match="state/1/0 is missing, so its stage starts over"):
            run_in_process(planner)
    resumed = planner.storage.read()
    assert packs(resumed) == [[0], [1, 2], [3, 4], [5, 6, 7]]
    assert curves(sweep_here(*ONE_PARENT, "trials=5", out="alone")).items() <= curves(resumed).items()


def test_a_pruned_trial_leaves_and_the_rest_go_on(sweep_here):
    scripts = [[[level, level]] * 4 for level in (50, 60, 70, 10, 80)]
    state = sweep_here(
        *ONE_PARENT,
        "sampler=grid",
        "early_stopping=true",
        "rl.kl_weight=0",
        "rl.replay_fraction=0",
        f"rl.script={{choice: {scripts}}}",
        "resources.pack=5",
    )
    assert packs(state) == [[0, 1, 2, 3, 4]]
    ends = [(run.state, len(run.reports)) for run in map(state.current, state.trials.values())]
    assert ends == [("complete", 4)] * 3 + [("pruned", 1), ("complete", 4)]


def test_a_pack_that_keeps_losing_its_worker_is_halved_and_only_a_lone_stage_fails(planning):
    with planning(*ONE_PARENT, "trials=4", "resources.pack=4", "retries=1") as planner:
        run_next(planner)
        killer, sizes = planner.state().trials[0].stages[1], []
        while job := planner.next_job(slots=1):
            sizes.append(len(job.members))
            if killer not in job.members:
                run_job(job, Worker())
            planner.finished(job.key, StageFailure("lost", "gone") if killer in job.members else None)
    state = planner.state()
    assert sizes == [4, 4, 2, 1, 1, 2]
    assert [state.status(trial) for trial in state.trials.values()] == ["failed"] + ["complete"] * 3


def test_a_trial_that_was_taken_away_leaves_and_writes_nothing_more(planning, replace_rl):
    def run_many(pack, parent, contexts):
        planner.storage.write_stage(planner.storage.read_stage(job.key).changed(attempt="another"))
        scores = {"success": 1, "bleu": 1, "combined": 2}
        answers.extend(context.report(1, scores, lambda folder: None) for context in contexts)

    answers = []
    replace_rl(run_many=run_many)
    with planning(*ONE_PARENT, "trials=2", "resources.pack=2") as planner:
        run_next(planner)
        run_job(job := planner.next_job(slots=1), Worker())
    assert answers == [False, True]
    assert [len(planner.storage.read_stage(key).reports) for key in job.members] == [0, 1]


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


def test_auto_leaves_the_sampler_four_rounds(planning):
    with planning(*ONE_PARENT, "sampler=nsga2", "trials=40", "rl.epochs=1") as planner:
        planner.requests = GPU
        assert [len(run_next(planner).members) for _ in range(5)] == [1, 10, 10, 10, 10]


def test_each_card_gets_a_pack_and_no_pack_queues_for_one(planning):
    with planning(*EIGHT) as planner:
        planner.requests = GPU
        run_next(planner)
        jobs = [planner.next_job(4, {"sl": 4, "rl": 2}) for _ in range(3)]
    assert [job and len(job.members) for job in jobs] == [4, 4, None]


def test_a_pack_with_free_places_waits_a_moment_while_more_trials_may_come(planning, monkeypatch):
    with planning(*ONE_PARENT, "sampler=nsga2", "trials=20", "rl.epochs=1") as planner:
        planner.requests = GPU
        run_next(planner)
        assert len(planner.next_job(slots=2).members) == 3  # half of a round of five
        assert planner.next_job(slots=2) is None
        monkeypatch.setattr("tcup.scheduler.scheduler.FILL_SECONDS", 0)
        assert len(planner.next_job(slots=2).members) == 2


def test_a_local_sweep_needs_neither_ray_nor_mlflow_nor_torch(toy, tmp_path):
    overrides = [*EIGHT, "resources={launcher: local, pack: 4, gpus: auto}", "tracking=false"]
    program = (
        "import sys; sys.modules.update(ray=None, mlflow=None, torch=None); from tcup.cli import main; main()"
    )
    options = [word for override in overrides for word in ("--set", override)]
    command = [sys.executable, "-c", program, "sweep", toy, "--out", tmp_path, *options]
    subprocess.run(command, check=True, capture_output=True)
    status = tcup.status(tmp_path)
    assert {trial["state"] for trial in status["trials"]} == {"complete"}
    assert sorted(Counter(stage["pack"] for stage in status["stages"]).values()) == [1, 4, 4]
    assert packs(SweepStorage.open(tmp_path).read()) == [[0, 1, 2, 3], [4, 5, 6, 7]]

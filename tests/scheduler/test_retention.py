"""`keep: front`, against the same sweep with `keep: stage`."""

import os

import pytest
from stepping import scripted

import tcup
from tcup.execution.retention import StoredFront, thinned
from tcup.storage.schema import Report, StageRun
from tcup.storage.stores import FolderStore
from tcup.storage.sweep import SweepStorage

SEARCH = ("sampler=random", "trials=24", "resources.pack=4", "start=[{rl.fault: nan}]")
LOCAL = ("resources.launcher=local", "tracking=false")


def on_disk(folder):
    return {str(path.relative_to(folder)) for path in folder.glob("stages/*/checkpoints/*")}


def outcome(state):
    def place(checkpoint):
        return checkpoint and (checkpoint.path, checkpoint.metrics)

    chosen = map(state.chosen, state.trials.values())
    return [list(map(place, each)) for each in (chosen, state.checkpoints(), state.front())]


@pytest.mark.parametrize("from_the_start", [True, False])
def test_only_the_front_and_the_parents_keep_weights_and_no_metric_is_lost(
    sweep_here, tmp_path, from_the_start
):
    whole = sweep_here(*SEARCH, out="whole")
    slim = sweep_here(*SEARCH, "keep=front", out="slim" if from_the_start else "whole")
    assert outcome(slim) == outcome(whole)
    parents = {
        f"stages/{run.key}/checkpoints/{run.best().step}" for run in whole.stages.values() if run.name == "sl"
    }
    needed = parents | {checkpoint.path for checkpoint in whole.front()}
    assert on_disk(tmp_path / ("slim" if from_the_start else "whole")) == needed
    assert len(needed) < len(whole.checkpoints()) / 2
    assert not list(tmp_path.glob("slim/stages/*/state/*"))


def test_a_dominated_checkpoint_is_written_only_to_resume_from(sweep_here, monkeypatch):
    written, put_folder = [], FolderStore.put_folder
    monkeypatch.setattr(
        FolderStore,
        "put_folder",
        lambda store, name, *rest, **options: (
            written.append(name),
            put_folder(store, name, *rest, **options),
        ),
    )
    state = sweep_here(
        *scripted([[90, 90], [91, 91]], [[80, 80], [81, 81]]), "keep=front", "resources.pack=1"
    )
    loser = state.trials[1].stages[1]
    assert [name.split("/", 2)[2] for name in written if loser in name] == ["state/1/0", "checkpoints/1"]
    assert state.chosen(state.trials[1]).metrics["success"] == 81


def test_a_stage_that_fails_later_displaces_nothing(sweep_here, tmp_path):
    settings = (*scripted([[90, 90], [91, 91]], [[99, 99], [99, 99]]), "keep=front")
    state = sweep_here(*settings, "trials=2", "start=[{rl: {fault: nan, script: [[99, 99], [99, 99]]}}]")
    [point] = state.front()
    assert point.trial == 0 and point.path in on_disk(tmp_path / "sweep")


def test_a_step_that_reports_a_flag_displaces_no_other(sweep_here):
    state = sweep_here("trials=1")

    def add(run):
        return front.add(state.checkpoints_of(state.trials[0], run))

    def stage(key, *steps):
        metrics = [dict.fromkeys(("success", "bleu", "combined"), s) | {"audit_flags": f} for s, f in steps]
        reports = [Report(step=n, metrics=each, time=0, seconds=0) for n, each in enumerate(metrics)]
        return StageRun(key=key, name="rl", state="complete", reports=reports, kept=list(range(len(steps))))

    assert thinned(stage("a", (1, 0), (2, 0), (3, 1), (4, 1)), state.config).kept == [1, 3]
    front, honest, gamed = StoredFront(state), stage("a", (1, 0)), stage("b", (3, 1))
    assert add(honest) == add(gamed) == set()
    assert front.trimmed(honest).stored == front.trimmed(gamed).stored == [0]
    assert front.points() == [(1, 1)]
    assert add(stage("c", (3, 0))) == {"a", "b"}


def test_whoever_needs_dropped_weights_trains_them_again(toy, sweep_here, tmp_path):
    settings = (*scripted([[80, 80], [81, 81]], [[90, 90], [91, 91]]), "keep=front", "tracking=false")
    state = sweep_here(*settings)
    assert not state.has_weights(state.chosen(state.trials[0]))
    elsewhere = tcup.train(toy, out=tmp_path / "other", overrides=settings, reuse=[tmp_path / "sweep"])
    assert [stage["reused"] for stage in elsewhere["stages"]] == [True, False]
    here = tcup.train(toy, out=tmp_path / "sweep", overrides=settings)
    assert here["validation"]["success"] == elsewhere["validation"]["success"] == 81


def test_an_ablation_keeps_what_it_scores(toy, tmp_path):
    variants = "variants={good: {rl.replay_fraction: 0.4}, bad: {rl.replay_fraction: 1}}"
    overrides = [variants, "keep=front", "resources.pack=2", *LOCAL]
    result = tcup.ablate(toy, out=tmp_path, seeds=1, overrides=overrides)
    assert all(os.path.isdir(run["checkpoint"]) for each in result["variants"] for run in each["runs"])
    assert not any(run.dropped for run in SweepStorage.open(tmp_path).read().stages.values())

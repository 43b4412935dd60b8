"""The planner and the search, with the stages run in this process."""

import json
from collections import Counter

import optuna
import pytest

from tcup.execution.job import Worker
from tcup.execution.runner import run_job
from tcup.search.study import export_study

SMALL_GRID = ("rl.kl_weight={choice: [0.001, 0.01]}", "rl.replay_fraction=0.3")
QUICK = ("sl.epochs=1", "rl.epochs=1")


def configurations(snapshot):
    return [json.dumps(trial.settings) for trial in snapshot.trials.values()]


def states(snapshot):
    return [snapshot.state(trial) for trial in snapshot.trials.values()]


def test_the_defaults_go_first_then_the_starting_points_then_the_other_branch(sweep_here):
    trials = sweep_here("trials=3", "start=[{rl: {kl_weight: 5}}]").trials.values()
    assert [(t.settings["sl"]["latent"]["kind"], t.settings["rl"]["kl_weight"]) for t in trials] == [
        ("gaussian", 0.003),
        ("gaussian", 5),
        ("categorical", 0.003),
    ]


def test_trials_share_supervised_stages_and_sharing_changes_no_result(sweep_here):
    shared = sweep_here("trials=8")
    assert Counter(run.name for run in shared.stages.values()) == {"sl": 3, "rl": 8}
    last = shared.trials[7]
    alone = sweep_here("trials=1", *(f"{name}={value}" for name, value in last.params.items()), out="alone")
    assert alone.chosen(alone.trials[0]).metrics == shared.chosen(last).metrics


def test_a_key_follows_everything_that_can_change_a_result(sweep_here, tmp_path):
    def keys(*overrides, **options):
        return (
            sweep_here("trials=1", *overrides, out=f"keys {overrides} {len(options)}", **options)
            .trials[0]
            .stages
        )

    (tmp_path / "corpus").write_text("other")
    sl, rl = keys()
    assert keys("sl.pause=0.001", "rl.kl_weight=3e-3") == [sl, rl]
    other_rl = keys("rl.epochs=2")
    assert other_rl[0] == sl and other_rl[1] != rl
    for changed in (keys("sl.epochs=2"), keys("seed=1"), keys(data=tmp_path / "corpus")):
        assert not {sl, rl} & set(changed)


def test_a_child_is_parked_until_its_parent_ends_and_the_lookahead_is_bounded(planning):
    with planning("trials=50", "sl.latent={kind: gaussian}") as planner:
        parent = planner.next_job(slots=3)
        assert planner.next_job(slots=3) is None
        assert len(planner.snapshot().trials) == 6
        run_job(parent, Worker())
        planner.finished(parent.key)
        children = [planner.next_job(slots=3) for _ in range(4)]
        assert [job and job.stage for job in children] == ["rl", "rl", "rl", None]
        assert children[0].parent == f"stages/{parent.key}/checkpoints/3"


@pytest.mark.parametrize("sampler", ["tpe", "gp", "nsga2", "random"])
def test_more_trials_extend_a_finished_sweep_and_repeat_nothing(sweep_here, sampler):
    settings = (f"sampler={sampler}", "start=[{rl.kl_weight: 0.05}]", "floors={bleu: 4}", *QUICK)
    first, total = (17, 20) if sampler == "nsga2" else (6, 10)
    before = sweep_here(f"trials={first}", *settings)
    after = sweep_here(f"trials={total}", *settings)
    assert states(after) == ["complete"] * total
    assert len(set(configurations(after))) == total
    assert all(after.trials[number] == trial for number, trial in before.trials.items())
    assert all(after.stages[key] == run for key, run in before.stages.items())


@pytest.mark.parametrize("sampler", ["grid", "tpe"])
def test_a_finite_space_is_covered_once_and_then_the_sweep_ends(sweep_here, sampler):
    found = configurations(sweep_here(f"sampler={sampler}", "trials=20", *SMALL_GRID, *QUICK))
    assert len(found) == len(set(found)) == 6


def test_the_same_seed_gives_the_same_sweep(sweep_here):
    runs = [sweep_here("trials=10", f"seed={seed}", *QUICK, out=str(n)) for n, seed in enumerate((0, 0, 1))]
    assert configurations(runs[0]) == configurations(runs[1]) != configurations(runs[2])


def test_a_floor_steers_the_search(sweep_here):
    def late_shortfall(*overrides):
        settings = ("trials=40", "rl.epochs=1", "sl.latent={kind: gaussian}", *overrides)
        snapshot = sweep_here(*settings, out=str(overrides))
        return sum(max(0, 13.1 - snapshot.chosen(snapshot.trials[n]).metrics["bleu"]) for n in range(20, 40))

    assert late_shortfall("floors={bleu: 13.1}") < late_shortfall() / 2


def test_variants_run_across_seeds_and_share_their_supervised_stages(sweep_here):
    variants = "variants={sl: {until: sl}, plain: , no: {rl.kl_weight: 0}}"
    sweep_here(variants, "seeds=1")
    snapshot = sweep_here(variants, "seeds=2")
    assert [(trial.variant, trial.seed, len(trial.stages)) for trial in snapshot.trials.values()] == [
        (name, seed, stages) for seed in (0, 1) for name, stages in (("sl", 1), ("plain", 2), ("no", 2))
    ]
    assert Counter(run.name for run in snapshot.stages.values()) == {"sl": 2, "rl": 4}
    assert states(snapshot) == ["complete"] * 6


def test_finished_stages_are_copied_from_another_sweep(sweep_here, tmp_path):
    first = sweep_here("trials=1", out="first")
    with_reuse = sweep_here("trials=1", "rl.epochs=2", reuse=[tmp_path / "first"])
    without = sweep_here("trials=1", "rl.epochs=2", out="without")
    sl, rl = with_reuse.chain(with_reuse.trials[0])
    assert (sl.reused, rl.reused, sl.reports) == (True, False, first.stages[sl.key].reports)
    assert rl.reports[-1].metrics == without.stages[rl.key].reports[-1].metrics


def test_optuna_is_told_the_best_checkpoint_and_not_the_last(sweep_here, tmp_path):
    snapshot = sweep_here("trials=1", "rl.epochs=3", "rl.script=[[49, 10], [89, 9], [19, 8]]")
    storage = f"sqlite:///{tmp_path}/study.db"
    [told] = optuna.load_study(study_name=export_study(snapshot, storage), storage=storage).trials
    assert told.values == [89, 9]
    assert told.params == snapshot.trials[0].params
    assert snapshot.chosen(snapshot.trials[0]).step == 2


def test_retention_keeps_a_stages_front_and_its_latest(sweep_here, tmp_path):
    script = "rl.script=[[50, 20], [40, 10], [90, 5], [60, 10], [70, 12], [10, 1]]"
    snapshot = sweep_here("trials=1", "rl.epochs=6", script)
    stage = tmp_path / "sweep" / "stages" / snapshot.trials[0].stages[1]
    assert sorted(path.name for path in (stage / "checkpoints").iterdir()) == ["1", "3", "5", "6"]
    assert not list((stage / "state").iterdir())
    assert [(point.name, point.step) for point in snapshot.front()] == [("rl", 3), ("rl", 5), ("rl", 1)]
    assert snapshot.hypervolume() == 90 * 5 + 70 * (12 - 5) + 50 * (20 - 12)


def test_a_stage_that_falls_behind_is_pruned_at_its_rung_and_a_shared_one_never(planning, sweep_here):
    scripts = [[[level, level]] * 4 for level in (50, 60, 70, 10, 80)]
    settings = (
        "early_stopping=true",
        "sampler=grid",
        "rl.kl_weight=0",
        "rl.replay_fraction=0",
        "sl.latent={kind: gaussian}",
    )
    snapshot = sweep_here(*settings, f"rl.script={{choice: {scripts}}}")
    assert states(snapshot) == ["complete", "complete", "complete", "pruned", "complete"]
    assert [len(snapshot.current(trial).reports) for trial in snapshot.trials.values()] == [4, 4, 4, 1, 4]
    with planning(*settings, f"rl.script={{choice: {scripts}}}") as resumed:
        assert [trial.state.name for trial in resumed.work.proposer.study.trials].count("PRUNED") == 1
    with planning("early_stopping=true", out="fresh") as planner:
        assert planner.next_job(slots=1).halving is None

"""The scheduler, with the stages run in this process."""

from collections import Counter

import pytest
from stepping import scripted, statuses, work

import tcup


def test_trials_share_supervised_stages_and_sharing_changes_no_result(sweep_here):
    shared = sweep_here("trials=8")
    latents = {str(trial.settings["sl"]["latent"]) for trial in shared.trials.values()}
    assert Counter(run.name for run in shared.stages.values()) == {"sl": len(latents), "rl": 8}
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


def test_a_child_waits_for_its_parent_and_the_lookahead_is_bounded(run_here):
    def script(scheduler):
        parent = scheduler.next_job(slots=3)
        assert scheduler.next_job(slots=3) is None
        assert len(scheduler.view.trials) == 6
        work(scheduler, parent)
        scheduler.job_finished(parent.key)
        children = [scheduler.next_job(slots=3) for _ in range(4)]
        assert [job and job.stage for job in children] == ["rl", "rl", "rl", None]
        assert children[0].parent == f"stages/{parent.key}/checkpoints/3"

    run_here("trials=50", "sl.latent={kind: gaussian}", "resources.pack=1", script=script)


@pytest.mark.parametrize("slots", [1, 2, 16, 200])
@pytest.mark.parametrize(("sampler", "startup"), [("tpe", 8), ("auto", 4)])
def test_however_many_workers_are_free_the_model_proposes_half_of_the_trials(
    run_here, slots, sampler, startup
):
    def script(scheduler):
        running = []
        while (job := scheduler.next_job(slots)) or running:
            if job:
                running.append(job)
            else:
                work(scheduler, running[0])
                scheduler.job_finished(running.pop(0).key)

    trials = run_here(
        "trials=19", f"sampler={sampler}", "sl.epochs=1", "rl.epochs=1", script=script
    ).view.trials.values()
    chosen_by = [trial.chosen_by for trial in trials]
    assert chosen_by[:startup] == ["default", "start"] + ["random"] * (startup - 2)
    assert chosen_by[9:] == [sampler] * 10


def test_variants_run_across_seeds_and_share_their_supervised_stages(sweep_here):
    variants = "variants={sl: {until: sl}, plain: , no: {rl.kl_weight: 0}}"
    sweep_here(variants, "seeds=1")
    state = sweep_here(variants, "seeds=2")
    assert [(trial.variant, trial.seed, len(trial.stages)) for trial in state.trials.values()] == [
        (name, seed, stages) for seed in (0, 1) for name, stages in (("sl", 1), ("plain", 2), ("no", 2))
    ]
    assert Counter(run.name for run in state.stages.values()) == {"sl": 2, "rl": 4}
    assert statuses(state) == ["complete"] * 6


def test_finished_stages_are_copied_from_another_sweep(sweep_here, tmp_path):
    first = sweep_here("trials=1", out="first")
    with_reuse = sweep_here("trials=1", "rl.epochs=2", reuse=[tmp_path / "first"])
    without = sweep_here("trials=1", "rl.epochs=2", out="without")
    sl, rl = with_reuse.chain(with_reuse.trials[0])
    assert (sl.reused, rl.reused, sl.reports) == (True, False, first.stages[sl.key].reports)
    assert rl.reports[-1].metrics == without.stages[rl.key].reports[-1].metrics


def test_retention_keeps_a_stages_front_and_its_latest(sweep_here, tmp_path):
    script = "rl.script=[[50, 20], [40, 10], [90, 5], [60, 10], [70, 12], [10, 1]]"
    state = sweep_here("trials=1", "rl.epochs=6", script)
    stage = tmp_path / "sweep" / "stages" / state.trials[0].stages[1]
    assert sorted(path.name for path in (stage / "checkpoints").iterdir()) == ["1", "3", "5", "6"]
    assert not list((stage / "state").iterdir())
    assert [(point.name, point.step) for point in state.front()] == [("rl", 3), ("rl", 5), ("rl", 1)]
    assert state.hypervolume() == 90 * 5 + 70 * (12 - 5) + 50 * (20 - 12)


def test_train_runs_its_own_trial_and_leaves_a_sweeps_unfinished_ones(toy, run_here, tmp_path):
    run_here("trials=4", script=lambda scheduler: scheduler.next_job(slots=2) and scheduler.next_job(slots=2))
    tcup.train(toy, out=tmp_path / "sweep", overrides={"trials": 4, "tracking": False})
    assert [trial["state"] for trial in tcup.status(tmp_path / "sweep")["trials"]] == ["complete", "pending"]


def test_train_chooses_the_best_checkpoint_that_meets_the_floors(toy, tmp_path):
    settings = [*scripted([[50, 20], [90, 5], [60, 15], [40, 30]]), "floors={bleu: 12}"]
    assert tcup.train(toy, out=tmp_path, overrides=settings)["validation"]["success"] == 60

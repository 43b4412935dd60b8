import pytest

import tcup
from tcup.storage.locations import open_store
from tcup.storage.opening import find_storage

QUICK = ("sl.epochs=1", "rl.epochs=2", "sl.latent={kind: gaussian}")


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("change", "holds"),
    [
        ("rl.kl_weight={log_uniform: [1, 9]}", lambda rl: rl["kl_weight"] >= 1),
        ("rl.replay_fraction={uniform: [0.1, 0.2]}", lambda rl: 0.1 <= rl["replay_fraction"] <= 0.2),
        ("rl.epochs={choice: [1, 3]}", lambda rl: rl["epochs"] != 2),
        ("rl.kl_weight=0.5", lambda rl: rl["kl_weight"] == 0.5),
    ],
    ids=["moved", "narrowed", "added", "fixed"],
)
def test_a_revised_sweep_keeps_its_trials_and_goes_on_in_the_new_space(sweep_here, tmp_path, change, holds):
    before = sweep_here("trials=3", *QUICK)
    with pytest.raises(tcup.InputError, match=rf"(?s){change.partition('=')[0]}.*--revise"):
        sweep_here("trials=6", *QUICK, change)
    sweep_here("trials=5", *QUICK, change, revise=True)
    after = sweep_here("trials=6", *QUICK, change)

    assert before.stages.items() <= after.stages.items()
    assert all(holds(after.trials[number].settings["rl"]) for number in (3, 4, 5))
    assert {each.trial for each in after.checkpoints()} == set(range(6))
    assert (after.config.id, after.config.revisions[0].spec) == (before.config.id, before.config.spec)
    [revision] = tcup.status(tmp_path / "sweep")["revisions"]
    assert revision["trials"] == 3 and revision["changes"][0].startswith(change.partition("=")[0])


def test_new_objectives_and_start_points_take_effect(sweep_here):
    sweep_here("trials=2", *QUICK)
    after = sweep_here(
        "trials=3", *QUICK, "objectives={combined: max}", "start=[{rl.kl_weight: 7}]", revise=True
    )
    assert after.trials[2].settings["rl"]["kl_weight"] == 7
    assert [each.metrics["combined"] for each in after.front()] == [
        max(each.metrics["combined"] for each in after.checkpoints())
    ]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("objectives={sucess: max}", "no trial has reported it .did you mean 'success'"),
        ("data.dialogues=11", "--revise cannot change data.dialogues"),
        ("rl.kl_weight={uniform: [-1, 1]}", "rl.kl_weight"),
    ],
)
def test_a_refused_revision_leaves_the_sweep_as_it_was(sweep_here, tmp_path, change, cause):
    sweep_here("trials=1", *QUICK)
    before = files(tmp_path)
    with pytest.raises(tcup.InputError, match=cause):
        sweep_here("trials=2", *QUICK, change, revise=True)
    assert files(tmp_path) == before


def test_a_revision_without_room_for_a_trial_says_so(toy, tmp_path):
    said, overrides = [], ["trials=1", "resources.launcher=local", "tracking=no"]
    tcup.run_sweep(toy, out=tmp_path, overrides=overrides)
    tcup.run_sweep(toy, out=tmp_path, overrides=[*overrides, "rl.epochs=1"], revise=True, say=said.append)
    assert any("Raise --trials" in message for message in said)


def test_an_ablation_compares_its_variants_as_they_now_are(toy, tmp_path):
    def ablate(weight, **options):
        variants = {"a": {}, "b": {"rl.kl_weight": weight}} | options.pop("more", {})
        overrides = {"variants": variants, "tracking": False, "resources.launcher": "local"}
        return tcup.ablate(toy, out=tmp_path, seeds=1, overrides=overrides, **options)["variants"]

    ablate(0.5)
    revised = ablate(0.25, more={"c": {"until": "sl"}}, revise=True)
    assert [[run["trial"] for run in variant["runs"]] for variant in revised] == [[0], [2], [3]]


def test_a_sweep_starts_beside_a_schedulers_logs_and_leaves_them_alone(sweep_here, tmp_path):
    names = ["slurm-1.out", "tune_812_3.err", "job.o123", "job.e123.4", "job.po7", "1.pbs.OU", "stderr.txt"]
    (tmp_path / "sweep").mkdir()
    for name in names:
        (tmp_path / "sweep" / name).write_text(name)
    assert len(sweep_here("trials=1", *QUICK).trials) == 1
    assert [(tmp_path / "sweep" / name).read_text() for name in names] == names


@pytest.mark.parametrize("name", ["thesis.tex", "layout", "catalog.txt", "data", "trials"])
def test_a_sweep_does_not_start_among_other_files(tmp_path, name):
    (tmp_path / name).touch()
    with pytest.raises(tcup.InputError, match=f"not empty .{name}"):
        find_storage(open_store(tmp_path))
